"""Marching cubes over a sparse block volume, on its device. Each vertex exists once: no seams."""

from functools import cache
from itertools import product

import torch
from torch import Tensor

from vggs.meshing.blocks import BLOCK, BLOCK_VOXELS, block_offsets, find, key_offsets, unpack
from vggs.meshing.indexing import chunks, pick, pick_columns, true_at

_Edge = tuple[int, int]
"""A cell's edge: its lower corner (bit a set for a step along axis a), and its axis."""

_MOST_TRIANGLES = 5
"""In one cell."""
_UNSEEN = 256
"""The sign of an unseen corner. It puts a cell beyond the last case."""
_APRON = BLOCK + 1
"""Voxels along the side of a block with its next neighbours' first layer."""


def _edge(corner: int, other: int) -> _Edge:
    return min(corner, other), (corner ^ other).bit_length() - 1


def _cell_faces() -> list[list[int]]:
    """Each face's corners, counter-clockwise from outside the cell."""
    faces = []
    for axis, side in product(range(3), range(2)):
        first, second = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        ring = [(side << axis) + step for step in (0, first, first + second, second)]
        faces.append(ring if side else ring[::-1])
    return faces


def _share_a_face(one: _Edge, other: _Edge) -> bool:
    return any(not (one[0] ^ other[0]) >> axis & 1 for axis in {0, 1, 2} - {one[1], other[1]})


def _triangulate(case: int, faces: list[list[int]]) -> list[_Edge]:
    """Three edges a triangle, for the cell whose corners in the bit set `case` are inside.

    On each face the surface cuts off every run of inside corners, so two cells always agree on a face.
    """
    following = {}
    for ring in faces:
        inside = [case >> corner & 1 for corner in ring]
        for start in range(4):
            if inside[start] and not inside[start - 1]:
                end = next(index % 4 for index in range(start, start + 4) if not inside[index % 4])
                following[_edge(ring[start - 1], ring[start])] = _edge(ring[end - 1], ring[end])
    triangles = []
    while following:
        loop = [next(iter(following))]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        # A diagonal that lay in a face could be drawn by the next cell too.
        turns = (loop[start:] + loop[:start] for start in range(len(loop)))
        fan = next(turn for turn in turns if not any(_share_a_face(turn[0], edge) for edge in turn[2:-1]))
        for index in range(1, len(fan) - 1):
            triangles += [fan[0], fan[index], fan[index + 1]]
    return triangles


@cache
def _case_tables() -> tuple[Tensor, Tensor]:
    """Triangles per case (256,), and their edges (256 * 5, 3) as 3 * the corner's apron index + axis."""
    faces, counts, edges = _cell_faces(), [], []
    corners = [((corner & 1) * _APRON + (corner >> 1 & 1)) * _APRON + (corner >> 2) for corner in range(8)]
    for case in range(256):
        found = [3 * corners[corner] + axis for corner, axis in _triangulate(case, faces)]
        counts.append(len(found) // 3)
        edges += found + [0] * (3 * _MOST_TRIANGLES - len(found))
    return torch.tensor(counts), torch.tensor(edges).view(-1, 3)


def _crossed_edges(signs: Tensor, neighbours: Tensor) -> Tensor:
    """(F, 3) edges, as 3 * voxel + axis, of the triangles in the blocks with these neighbours (8, n)."""
    device, blocks = signs.device, neighbours.shape[1]
    counts, case_edges = (table.to(device) for table in _case_tables())
    x, y, z = block_offsets(_APRON, device)
    owner = (x // BLOCK * 2 + y // BLOCK) * 2 + z // BLOCK
    within = (x % BLOCK * BLOCK + y % BLOCK) * BLOCK + z % BLOCK
    # The block is the fastest axis, so that every slice below is long and contiguous.
    voxels = (neighbours * BLOCK_VOXELS).index_select(0, owner).add_(within[:, None])
    cases = pick(signs, voxels).view(_APRON, _APRON, _APRON, blocks)
    cases = cases[:-1].add(cases[1:], alpha=2)
    cases = cases[:, :-1].add(cases[:, 1:], alpha=4)
    cases = cases[:, :, :-1].add(cases[:, :, 1:], alpha=16).flatten()
    cells = true_at((cases > 0) & (cases < 255))
    cases = pick(cases, cells).long()
    triangles = pick(counts, cases)
    cell = torch.repeat_interleave(triangles)
    rows = pick(cases * _MOST_TRIANGLES - triangles.cumsum(0) + triangles, cell)
    rows += torch.arange(len(cell), device=device)
    x, y, z = block_offsets(BLOCK, device)
    first_corner = pick(((x * _APRON + y) * _APRON + z) * blocks, cells // blocks) + cells % blocks
    corners = (case_edges // 3 * blocks).index_select(0, rows).add_(pick(first_corner, cell)[:, None])
    return (case_edges % 3).index_select(0, rows).add_(pick(voxels, corners), alpha=3)


def marching_cubes(keys: Tensor, distances: Tensor, own: int) -> tuple[Tensor, Tensor, Tensor]:
    """The zero level: vertices (3, V) in voxels, faces (F, 3) that face the positive side, and each
    vertex's edge (V,) as 3 * voxel + axis, sorted.

    Args:
        keys: (N,) the blocks, sorted.
        distances: (N + 1, BLOCK_VOXELS), NaN where unseen. The last block, all NaN, stands for absent ones.
        own: only the cells of this many blocks, the first, are marched.
    """
    device = keys.device
    neighbours = find(keys, keys + key_offsets(2, device)[:, None])
    signs = (distances < 0).int().add_(distances.isnan(), alpha=_UNSEEN)
    inside, outside = (signs == 1).any(1), (signs == 0).any(1)
    crossed = neighbours[:, :own]
    crossed = crossed[:, pick(inside, crossed).any(0) & pick(outside, crossed).any(0)]
    parts = [_crossed_edges(signs, crossed[:, part]) for part in chunks(crossed.shape[1], _APRON**3, device)]
    face_edges = torch.cat([*parts, keys.new_empty(0, 3)])
    del signs, parts

    used = torch.zeros(3 * distances.numel(), dtype=torch.bool, device=device)
    edges = true_at(used.index_fill_(0, face_edges.flatten(), True))
    numbers = torch.empty(len(used), dtype=torch.int32, device=device)
    numbers[edges] = torch.arange(len(edges), dtype=torch.int32, device=device)
    return _place_vertices(keys, distances, neighbours, edges), pick(numbers, face_edges), edges


def _place_vertices(keys: Tensor, distances: Tensor, neighbours: Tensor, edges: Tensor) -> Tensor:
    """(3, V) points where the distance is zero along `edges`."""
    start, axis = edges // 3, edges % 3
    block, within = start // BLOCK_VOXELS, start % BLOCK_VOXELS
    position = pick_columns(block_offsets(BLOCK, keys.device), within)
    leaves = pick(block_offsets(BLOCK, keys.device) == BLOCK - 1, axis * BLOCK_VOXELS + within)
    stride = pick(keys.new_tensor([BLOCK * BLOCK, BLOCK, 1]), axis)
    end_block = pick(neighbours, (4 >> axis) * leaves * len(keys) + block)
    end = end_block * BLOCK_VOXELS + within + stride * (1 - BLOCK * leaves)
    here, there = pick(distances, start), pick(distances, end)
    # Staying off the corners keeps vertices distinct where a distance is exactly zero.
    share = (here / (here - there)).clamp_(0.002, 0.998)
    vertices = position.add_(pick_columns(unpack(keys), block), alpha=BLOCK).float()
    return vertices.scatter_add_(0, axis[None], share[None])
