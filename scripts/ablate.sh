#!/usr/bin/env bash
# The paper's ablation: no prior loss, then L_depth, L_RDC and L_normal added in turn.
#
#   ablate.sh dtu ARGUMENTS OF run_dtu.sh
#   ablate.sh tnt ARGUMENTS OF run_tnt.sh
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 4 && $1 =~ ^(dtu|tnt)$ ]] || usage

script=$root/scripts/run_$1.sh
shift
# The variants go before the user's flags, since --scorer takes the rest of the line.
names=0
for word in "$@"; do [[ $word != -* ]] || break; names=$((names + 1)); done
exec bash "$script" "${@:1:names}" --variants "$root/configs/ablation.yaml" "${@:names+1}"
