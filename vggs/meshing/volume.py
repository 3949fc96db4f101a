"""A truncated signed distance field, stored only in small blocks beside the surface, and a slab at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from vggs.meshing.blocks import BLOCK, BLOCK_VOXELS, around, find, grown, key_offsets, pack, unpack
from vggs.meshing.grid import Grid
from vggs.meshing.indexing import pick, true_at
from vggs.meshing.marching import marching_cubes
from vggs.meshing.observation import Observation

_REGION = 4
"""Blocks along the side of a region. A view updates the regions near its surface, and no others."""
_SLAB_BLOCKS = 1 << 16
"""How many blocks are in memory at once, at about 2 kB each."""


def fuse(views: Sequence[Observation], grid: Grid, truncation_voxels: float) -> tuple[Tensor, Tensor]:
    """The zero level of the views' weighted mean distance: world vertices (3, V) and int32 faces (F, 3)."""
    touched = [around(grid.to_lattice(view.surface_points()), BLOCK * grid.voxel) for view in views]
    # Two views meet up to half a truncation from each, and `around` reaches half a block.
    for _ in range(math.ceil((truncation_voxels / BLOCK - 1) / 2)):
        touched = [grown(own) for own in touched]
    keys = torch.cat(touched).unique()
    regions = [around(unpack(own) + 0.5, _REGION) for own in touched]
    last_step = key_offsets(2, keys.device)[-1]

    vertices, faces = [torch.zeros(3, 0, device=keys.device)], [keys.new_zeros(0, 3, dtype=torch.int32)]
    # The edges that later slabs may meet again, as 3 * voxel + axis, and the numbers of their vertices.
    shared, shared_numbers, count = keys[:0], keys[:0], 0
    for start in range(0, len(keys), _SLAB_BLOCKS):
        own = min(_SLAB_BLOCKS, len(keys) - start)
        slab = keys[start : int(torch.searchsorted(keys, keys[start + own - 1] + last_step, right=True))]
        points, triangles, edges = marching_cubes(slab, _distances(views, regions, slab, grid), own)
        edges += 3 * BLOCK_VOXELS * start
        earlier = find(shared, edges)
        is_new = earlier == len(shared)
        numbers = is_new.cumsum(0) + (count - 1)
        numbers[~is_new] = shared_numbers[earlier[~is_new]]
        vertices.append(grid.to_world(points[:, is_new].add_(0.5).mul_(grid.voxel)))
        faces.append(pick(numbers.int(), triangles))
        count += vertices[-1].shape[1]
        shared, shared_numbers = (
            torch.cat([shared, edges[is_new]]),
            torch.cat([shared_numbers, numbers[is_new]]),
        )
        ahead = shared >= 3 * BLOCK_VOXELS * (start + own)
        shared, order = shared[ahead].sort()
        shared_numbers = shared_numbers[ahead][order]
    return torch.cat(vertices, 1), torch.cat(faces)


def _distances(views: Sequence[Observation], regions: Sequence[Tensor], keys: Tensor, grid: Grid) -> Tensor:
    """(N + 1, BLOCK_VOXELS) in the blocks (N,), NaN where unseen."""
    blocks = unpack(keys)
    present, region = pack(blocks // _REGION).unique(return_inverse=True)
    corners = (blocks * BLOCK + 0.5) * grid.voxel
    sums, weights = torch.zeros(2, len(keys) + 1, BLOCK_VOXELS, device=keys.device)
    for view, own in zip(views, regions, strict=True):
        view.integrate(corners, true_at(pick(find(own, present) < len(own), region)), sums, weights)
    return sums / weights
