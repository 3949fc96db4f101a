#!/usr/bin/env bash
# Train, mesh and score Tanks and Temples as the paper does: the named scenes, or all four.
#
#   run_tnt.sh 5|10|20 SET OUT [SCENE ...] [flags of vggs sweep]
#   run_tnt.sh 10 data/tnt_10views output/tnt_10views Barn
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 3 && $1 =~ ^(5|10|20)$ && $2 != -* && $3 != -* ]] || usage

protocol=(-m "$3" --config "$root/configs/tnt_$1views.yaml" --score tnt --max_depth 20 --num_cluster 1)
sweep "$2/" "" "Barn Caterpillar Ignatius Truck" "${@:4}"
