# Shared by the scripts beside this file. PYTHON names the interpreter that has vggs.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Print the comment at the top of the running script, and fail.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

# sweep PREFIX SUFFIX DEFAULTS [NAME ...] [FLAG ...]
# Sweep the folders PREFIX NAME SUFFIX, with the flags in the array `protocol` and then the user's.
# A script's function `fit_protocol`, if it has one, gets the folders first.
sweep() {
    local prefix=$1 suffix=$2 defaults=$3 scenes=() name
    shift 3
    while [[ $# -gt 0 && $1 != -* ]]; do
        scenes+=("$prefix${1#scan}$suffix")
        shift
    done
    if [[ ${#scenes[@]} -eq 0 ]]; then
        for name in $defaults; do scenes+=("$prefix$name$suffix"); done
    fi
    if declare -F fit_protocol > /dev/null; then fit_protocol "${scenes[@]}"; fi
    export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
    exec "${PYTHON:-python3}" -m vggs sweep "${scenes[@]}" "${protocol[@]}" "$@"
}
