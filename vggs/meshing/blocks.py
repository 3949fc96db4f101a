"""Addressing a sparse grid: a cell's three integer coordinates are packed into one sortable key."""

import torch
from torch import Tensor

from vggs.meshing.indexing import pick

BLOCK = 4
"""Voxels along a block's side. Small blocks hug the surface, so few voxels are wasted."""
BLOCK_VOXELS = BLOCK**3
"""In a block, with z fastest."""

_BITS = 21
"""Of each coordinate in a key."""
_MIDDLE = 1 << (_BITS - 1)
"""Added to a coordinate, so that it is positive."""


def pack(cells: Tensor) -> Tensor:
    """(N,) keys of int64 coordinates (3, N)."""
    keys = cells[2].add(cells[1], alpha=1 << _BITS).add_(cells[0], alpha=1 << 2 * _BITS)
    return keys.add_(_MIDDLE * (1 + (1 << _BITS) + (1 << 2 * _BITS)))


def unpack(keys: Tensor) -> Tensor:
    return (torch.stack([keys >> 2 * _BITS, keys >> _BITS, keys]) & (1 << _BITS) - 1) - _MIDDLE


def block_offsets(side: int, device: torch.device) -> Tensor:
    """(3, side ** 3) coordinates of a cube's cells, z fastest."""
    index = torch.arange(side**3, device=device)
    return torch.stack([index // side**2, index // side % side, index % side])


def key_offsets(side: int, device: torch.device) -> Tensor:
    """(side ** 3,) what to add to a key to reach each cell of the cube that starts at it."""
    offsets = block_offsets(side, device)
    return pack(offsets) - pack(offsets[:, :1])


def occupied(points: Tensor, size: float) -> Tensor:
    """Sorted keys of the cells of side `size` that hold any of the points (3, N)."""
    # Neighbouring pixels mostly share a cell, and dropping runs is far cheaper than sorting them.
    return pack((points / size).floor_().long()).unique_consecutive().unique()


def around(points: Tensor, size: float) -> Tensor:
    """Sorted keys of the cells of side `size` that come within half a side of any of the points (3, N)."""
    return (occupied(points - size / 2, size) + key_offsets(2, points.device)[:, None]).unique()


def grown(keys: Tensor) -> Tensor:
    """Sorted keys of the cells and of all that touch them."""
    offsets = key_offsets(3, keys.device)
    return (keys + (offsets - offsets[len(offsets) // 2])[:, None]).unique()


def find(keys: Tensor, wanted: Tensor) -> Tensor:
    """The index of each wanted key in the sorted `keys`, or len(keys) if it is absent."""
    if not len(keys):
        return torch.zeros_like(wanted)
    index = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return index.masked_fill_(pick(keys, index) != wanted, len(keys))
