#!/usr/bin/env bash
# Train, mesh and score Tanks and Temples as the paper does: the named scenes, or all four.
#
#   run_tnt.sh 5|10|20 SET OUT [SCENE ...] [flags of vggs sweep]
#   run_tnt.sh 10 data/tnt_10views output/tnt_10views Barn
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
[[ $# -ge 3 && $1 =~ ^(5|10|20)$ && $2 != -* && $3 != -* ]] || usage

protocol=(-m "$3" --config "$root/configs/tnt_$1views.yaml" --score tnt --max_depth 20 --num_cluster 1)

# The authors' voxel is the longest side of a scene's box over 2048, as in the paper preset, or else 0.002.
fit_protocol() {
    local scene boxes=0
    for scene in "$@"; do
        if grep -qs '"aabb_range"' "$scene/transforms.json"; then boxes=$((boxes + 1)); fi
    done
    if [[ $boxes -eq 0 ]]; then
        protocol+=(--voxel_size 0.002)
    elif [[ $boxes -lt $# ]]; then
        echo "error: only $boxes of $# scenes have an aabb_range, which sets the voxel; name them in a separate call" >&2
        exit 1
    fi
}
sweep "$2/" "" "Barn Caterpillar Ignatius Truck" "${@:4}"
