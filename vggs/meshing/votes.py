"""What the views say about each vertex of a fused surface: its colour, and who agrees with it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vggs.meshing.observation import Observation


class Votes(NamedTuple):
    colors: Tensor
    """(3, V) in [0, 1]."""
    confidence: Tensor
    """(V,) views that agree, each counted by its weight and how closely."""
    support: Tensor
    """(V,) the weight of the views whose surface is within the truncation."""
    opposition: Tensor
    """(V,) the weight of the views that see through the vertex."""


def count_votes(views: Sequence[Observation], vertices: Tensor) -> Votes:
    """Ask every view about the vertices (3, V)."""
    colors = torch.zeros_like(vertices)
    confidence, support, opposition, color_weight = vertices.new_zeros(4, vertices.shape[1])
    for view in views:
        local = view.to_camera(vertices)
        distance, weight = view.distance(local)
        near = weight * (distance < view.truncation)
        agreement = (distance / view.voxel).square_().mul_(-0.5).exp_().mul_(near)
        confidence += agreement
        support += near
        opposition += weight - near
        column, row = view.project(local)
        share = agreement.add_(near, alpha=0.01).add_(weight, alpha=1e-4).add_(1e-8)
        pixel = view.pixel_at(column.clamp_(1, view.camera.width - 2), row.clamp_(1, view.camera.height - 2))
        colors.addcmul_(view.cropped(view.source.color).flatten(1).gather(1, pixel.expand(3, -1)), share)
        color_weight += share
    return Votes(colors.div_(color_weight), confidence, support, opposition)
