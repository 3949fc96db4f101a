"""A truncated signed distance field, stored only in small blocks beside the surface."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from vggs.meshing.blocks import BLOCK, BLOCK_VOXELS, around, block_offsets, find, grown, pack, unpack
from vggs.meshing.indexing import chunks, true_at
from vggs.meshing.observation import Observation

_REGION = 4
"""Blocks along the side of a region. A view updates the regions near its surface, and no others."""


def fuse(views: Sequence[Observation], voxel: float, truncation_voxels: float) -> tuple[Tensor, Tensor]:
    """Sorted block keys (N,) and the weighted mean distances (N + 1, BLOCK_VOXELS), NaN where unseen.

    Voxel (i, j, k) has its centre at (i + 0.5, j + 0.5, k + 0.5) * voxel.
    """
    touched = [around(view.surface_points(), BLOCK * voxel) for view in views]
    # Two views meet up to half a truncation from each, and `around` reaches half a block.
    for _ in range(math.ceil((truncation_voxels / BLOCK - 1) / 2)):
        touched = [grown(own) for own in touched]
    keys = torch.cat(touched).unique()
    device, blocks = keys.device, unpack(keys)
    regions = pack(blocks // _REGION)
    corners = (blocks * BLOCK + 0.5) * voxel
    offsets = block_offsets(BLOCK, device) * voxel
    sums = torch.zeros(len(keys) + 1, BLOCK_VOXELS, device=device)
    weights = torch.zeros_like(sums)
    for view, own in zip(views, touched, strict=True):
        if not len(own):
            continue
        own_regions = around(unpack(own) + 0.5, _REGION)
        chosen = true_at(find(own_regions, regions) < len(own_regions))
        local_corners = view.to_camera(corners[:, chosen])
        local_offsets = view.to_camera(offsets)
        local_offsets = local_offsets - local_offsets[:, :1]
        for part in chunks(len(chosen), BLOCK_VOXELS, device):
            distance, weight = view.distance(local_corners[:, part, None] + local_offsets[:, None])
            sums.index_add_(0, chosen[part], distance.mul_(weight))
            weights.index_add_(0, chosen[part], weight)
    return keys, sums.div_(weights)
