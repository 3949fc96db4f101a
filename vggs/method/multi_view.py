"""L_ncc, our recipe's addition to the paper's losses: each rendered plane must match a neighbour's photo.

It is the anchors' measure of consistency, made a loss as in PGSR. It needs no rendering of the neighbour.
"""

import torch
from torch import Tensor

from vggs.method.consistency import RenderedView, patch_ncc
from vggs.method.pinhole import Pinhole

NCC_STRIDE = 2
"""A step compares one pixel in this many along each axis. Patches overlap, so more would say little more."""
HIDDEN_SHARE = 0.01
"""A point is hidden from the neighbour if its surface is nearer by this share of the depth."""
LEAST_FACING = 0.1
"""A plane must face its ray by this much: one that is edge-on, or a blend of several, has no patch."""


def ncc_loss(
    view: RenderedView,
    weight: Tensor,
    neighbour: Pinhole,
    neighbour_grey: Tensor,
    neighbour_depth: Tensor,
    offset: Tensor,
    radius: int,
    least_ncc: float,
) -> Tensor:
    """The mean of weight * (1 - NCC), over a grid of pixels that starts at `offset` (x, y) modulo its stride.

    A pixel counts as 0 if the neighbour cannot see it, or if its NCC is so low that no match is near.

    Args:
        weight: (H, W).
        neighbour_depth: (H', W') its surface, or 0 where that is unknown.
    """
    camera = view.camera
    x, y = (
        torch.arange(size // NCC_STRIDE, device=weight.device) * NCC_STRIDE + first % NCC_STRIDE
        for size, first in zip((camera.width, camera.height), offset, strict=True)
    )
    pixels = y[:, None] * camera.width + x
    with torch.no_grad():
        rays, distance = camera.rays(x[None] + 0.5, y[:, None] + 0.5), view.distance.take(pixels)
        facing = -(torch.stack([each.take(pixels) for each in view.normal]) * rays).sum(0)
        points = camera.send(rays * distance / facing.clamp(min=LEAST_FACING), neighbour)
        there_x, there_y = neighbour.project(points)
        counts = (
            (distance > 0) & (facing > LEAST_FACING) & (points[2] > 0) & neighbour.contains(there_x, there_y)
        )
        surface = neighbour_depth.take(
            torch.where(counts, there_y.long() * neighbour.width + there_x.long(), 0)
        )
        counts &= (surface == 0) | (surface > (1 - HIDDEN_SHARE) * points[2])
    ncc = patch_ncc(view, neighbour, neighbour_grey, pixels.flatten(), radius).view_as(counts)
    return (weight.take(pixels) * (counts & (ncc > least_ncc)) * (1 - ncc)).mean()
