# Bash completion for gpufarm, gpufarm-report and gpufarm-ctl. Options come from --help.

_gpufarm() {
    local word=$2 previous=$3 words=
    case $previous in
    --stale) words='keep redo' ;;
    --order) words='longest file' ;;
    --logs) words='files packed none' ;;
    --per-gpu) words='auto' ;;
    esac
    if [[ $word == -* ]]; then
        words=$("$1" --help | grep -oE -- '--[a-z][a-z-]+')
    elif [[ $1 == *gpufarm-ctl && $COMP_CWORD == 2 ]]; then
        words='add cancel pause resume drain'
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _gpufarm gpufarm gpufarm-report gpufarm-ctl
