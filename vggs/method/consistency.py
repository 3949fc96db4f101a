"""Multi-view consistency: C_m = exp(-r) * (1 + NCC^2) / 2, with r a pixel's round-trip error."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vggs.method.pinhole import Pinhole

_BATCH = 16384
"""Pixels whose patches are compared at once."""


@dataclass(frozen=True)
class RenderedView:
    camera: Pinhole
    depth: Tensor
    """(H, W)."""
    normal: Tensor
    """(3, H, W), blended."""
    distance: Tensor
    """(H, W), blended."""
    grey: Tensor
    """(h, w) photo, at the size at which patches are compared."""


def round_trip_error(view: RenderedView, neighbour: RenderedView) -> Tensor:
    """(H, W) r in pixels: there by the view's depth, and back by the neighbour's. Infinite if it leaves."""
    here, there = view.camera, neighbour.camera
    x, y = here.pixel_centers()
    points = here.send(here.rays(x, y) * view.depth, there)
    there_x, there_y = there.project(points)
    lands = (view.depth > 0) & (points[2] > 0) & there.contains(there_x, there_y)
    depth_there = there.sample(neighbour.depth, there_x, there_y)
    back_x, back_y = here.project(there.send(there.rays(there_x, there_y) * depth_there, here))
    error = ((back_x - x) ** 2 + (back_y - y) ** 2 + 1e-12).sqrt()
    return torch.where(lands & (depth_there > 0) & (error >= 0), error, torch.inf)


def patch_ncc(
    view: RenderedView, there: Pinhole, their_grey: Tensor, pixels: Tensor, radius: int = 3
) -> Tensor:
    """(K,) NCC of the patches at flat indices `pixels`, the neighbour's warped by each pixel's plane."""
    here = view.camera
    steps = torch.arange(-radius, radius + 1, device=pixels.device)
    down, across = (grid.flatten() for grid in torch.meshgrid(steps, steps, indexing="ij"))
    x = (pixels % here.width + 0.5)[:, None] + across * (here.width / view.grey.shape[1])
    y = (pixels // here.width + 0.5)[:, None] + down * (here.height / view.grey.shape[0])
    rays = here.rays(x, y)
    normal, distance = (
        view.normal.flatten(1).index_select(1, pixels),
        view.distance.flatten().index_select(0, pixels),
    )
    depth = distance[:, None] / (-(normal[..., None] * rays).sum(0)).clamp(min=1e-8)
    own = here.sample(view.grey, x, y)
    warped = there.sample(their_grey, *there.project(here.send(rays * depth, there)))
    own, warped = own - own.mean(1, keepdim=True), warped - warped.mean(1, keepdim=True)
    return (own * warped).sum(1) / ((own**2).sum(1) * (warped**2).sum(1) + 1e-8).sqrt()


def consistency(error: Tensor, ncc: Tensor, max_error: float = 1.0) -> Tensor:
    """C_m from round-trip errors and NCCs."""
    return torch.where(error < max_error, (-error).exp() * (1 + ncc**2) / 2, 0)


def most_consistent(
    view: RenderedView,
    neighbour: RenderedView,
    allowed: Tensor,
    count: int,
    max_error: float = 1.0,
    radius: int = 3,
) -> Tensor:
    """Flat indices of the up to `count` `allowed` (H, W) pixels with the highest C_m > 0, best first.

    Exact, though few patches are compared: C_m <= exp(-r), so pixels are tried in order of r until
    none that is left could win.
    """
    errors, order = (
        torch.where(allowed, round_trip_error(view, neighbour), torch.inf).flatten().sort(stable=True)
    )
    candidates = int((errors < max_error).sum())
    best, scores = order[:0], errors[:0]
    for start in range(0, candidates if count else 0, _BATCH):
        batch = slice(start, min(start + _BATCH, candidates))
        if len(best) == count and scores[-1] >= (-errors[start]).exp():
            break
        found = consistency(
            errors[batch], patch_ncc(view, neighbour.camera, neighbour.grey, order[batch], radius), max_error
        )
        scores, ranks = torch.cat([scores, found]).sort(descending=True, stable=True)
        best, scores = torch.cat([best, order[batch]])[ranks[:count]], scores[:count]
    return best
