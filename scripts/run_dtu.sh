#!/usr/bin/env bash
# Train, mesh and score DTU as the paper does: the named scans, or all 15.
#
#   run_dtu.sh SET DTU_EVAL OUT [SCAN ...] [flags of vggs sweep]
#   run_dtu.sh data/DTU/set_22_25_28 data/dtu_eval output/dtu 24 37 --seeds 0 1 2
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 3 && $1 != -* && $2 != -* && $3 != -* ]] || usage

protocol=(
    -m "$3" --config "$root/configs/dtu.yaml" --score dtu --DTU "$2"
    --voxel_size 0.002 --max_depth 5.0 --num_cluster 1
)
sweep "$1/scan" /dense "24 37 40 55 63 65 69 83 97 105 106 110 114 118 122" "${@:4}"
