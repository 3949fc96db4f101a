"""What the views say about each vertex of a fused surface: its colour, and who agrees with it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vggs.meshing.indexing import chunks, pick_columns
from vggs.meshing.observation import Observation


class Votes(NamedTuple):
    colors: Tensor
    """(3, V) in [0, 1]."""
    confidence: Tensor
    """(V,) views that agree, each counted by its weight and by how close its surface is, in voxels."""
    support: Tensor
    """(V,) the weight of the views whose surface is within the truncation."""
    opposition: Tensor
    """(V,) the weight of the views that contradict the vertex.

    Those that put the surface behind it cancel those that put it in front, so the middle sheet survives.
    """


def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """(3, V) unit normals of vertices (3, V), from their faces (F, 3) by area."""
    normals = torch.zeros_like(vertices)
    for part in chunks(len(faces), 3, faces.device):
        corners = faces[part].T.long().contiguous()
        first, second, third = (pick_columns(vertices, corner) for corner in corners)
        u, v = second.sub_(first), third.sub_(first)
        areas = torch.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))])
        for corner in corners:
            normals.scatter_add_(1, corner.expand(3, -1), areas)
    return normals.mul_((normals * normals).sum(0).add_(1e-36).rsqrt_())


def count_votes(views: Sequence[Observation], vertices: Tensor, normals: Tensor) -> Votes:
    """Ask every view about vertices (3, V) with normals (3, V)."""
    grid, tallies = views[0].grid, vertices.new_zeros(7, vertices.shape[1])
    voxels = grid.coarseness(vertices) * grid.voxel
    for view in views:
        view.vote(vertices.contiguous(), normals.contiguous(), voxels, tallies)
    return Votes(tallies[:3].div_(tallies[6].clamp_(min=1e-20)), tallies[3], tallies[4], tallies[5].abs_())
