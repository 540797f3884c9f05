#!/bin/bash
# Usage: mixed_task.sh NAME VERSION KIND SECONDS SHARE [PARENT]...
# A task of test_mixed.py. It notes in "wrong" what must never happen, and writes out/NAME from its
# version and its parents' files. All of its processes hold its locks.
name=$1 version=$2 kind=$3 seconds=$4 share=$5
shift 5

hold() {
    local fd
    exec {fd}>"locks/$2"
    flock -n "$1" "$fd"
}

hold -x "$name" || echo "$name runs twice at once" >>wrong
for card in ${CUDA_VISIBLE_DEVICES//,/ }; do
    if [[ $share == half ]]; then
        hold -s "$card" && { hold -x "$card.1" || hold -x "$card.2"; }
    else
        hold -x "$card"
    fi || echo "$name overbooks $card" >>wrong
done
echo "start $name" >>events

if [[ -e clean ]]; then
    [[ $kind != endless ]] || exit 1
else
    [[ $kind != endless ]] || seconds=600
    if [[ $CUDA_VISIBLE_DEVICES ]]; then gpu-task --seconds "$seconds"; else sleep "$seconds"; fi || exit
    [[ $kind != broken || -e mended ]] || exit 1
    [[ $kind != flaky || -e tried/$name ]] || { : >"tried/$name" && exit 1; }
fi
{ echo "$name $version" && (cd out && { cat /dev/null "$@" 2>/dev/null || true; } | cksum); } >"tried/$name.new"
mv "tried/$name.new" "out/$name"
echo "done $name" >>events
