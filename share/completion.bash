# Bash completion for gpufarm, gpufarm-report and gpufarm-ctl. Options and their choices come from --help.

_gpufarm() {
    local word=$2 previous=$3 words=
    # An argument that --help shows as a|b is a choice. Capitals there stand for a number.
    words=$("$1" --help | awk -v option="$previous" '$1 == option && $2 ~ /[|]/ { print $2 }' |
        tr '|' ' ' | tr -d '[:upper:]')
    if [[ $word == -* ]]; then
        words=$("$1" --help | grep -oE -- '--[a-z][a-z-]+')
    elif [[ $previous == --only || $previous == --redo ]]; then
        words=failed
    elif [[ $1 == *gpufarm-ctl && $COMP_CWORD == 2 ]]; then
        words='add cancel pause resume drain'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _gpufarm gpufarm gpufarm-report gpufarm-ctl
