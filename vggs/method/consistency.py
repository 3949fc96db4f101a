"""Multi-view consistency: C_m = exp(-r) * (1 + NCC^2) / 2, with r a pixel's round-trip error."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

_BATCH = 16384


@dataclass(frozen=True)
class RenderedView:
    """A view's rendered geometry. Pixel centres are at index + 0.5, and points are (3, ...)."""

    depth: Tensor
    """(H, W)."""
    normal: Tensor
    """(3, H, W), blended."""
    distance: Tensor
    """(H, W), blended."""
    grey: Tensor
    """(h, w) photo, at the size at which patches are compared."""
    intrinsics: tuple[float, float, float, float]
    """fx, fy, cx, cy at (H, W)."""
    world_to_camera: Tensor
    """(4, 4), on the CPU."""

    def rays(self, x: Tensor, y: Tensor) -> Tensor:
        fx, fy, cx, cy = self.intrinsics
        return torch.stack([(x - cx) / fx, (y - cy) / fy, torch.ones_like(x)])

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        fx, fy, cx, cy = self.intrinsics
        return points[0] / points[2] * fx + cx, points[1] / points[2] * fy + cy

    def send(self, points: Tensor, other: "RenderedView") -> Tensor:
        """From this camera's frame to the other's."""
        motion = (other.world_to_camera @ self.world_to_camera.inverse())[:3].tolist()
        return torch.stack([a * points[0] + b * points[1] + c * points[2] + d for a, b, c, d in motion])

    def sample(self, picture: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Read a picture of any size bilinearly, at 2-D arrays of this view's pixel coordinates."""
        height, width = self.depth.shape
        grid = torch.stack([x * (2 / width) - 1, y * (2 / height) - 1], -1).nan_to_num()
        return grid_sample(picture[None, None], grid[None], padding_mode="border", align_corners=False)[0, 0]


def round_trip_error(view: RenderedView, neighbour: RenderedView) -> Tensor:
    """(H, W) r in pixels: there by the view's depth, and back by the neighbour's. Infinite if it leaves."""
    rows, columns = (torch.arange(size, device=view.depth.device) + 0.5 for size in view.depth.shape)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    points = view.send(view.rays(x, y) * view.depth, neighbour)
    there_x, there_y = neighbour.project(points)
    height, width = neighbour.depth.shape
    lands = (
        (view.depth > 0)
        & (points[2] > 0)
        & (there_x > 0)
        & (there_x < width)
        & (there_y > 0)
        & (there_y < height)
    )
    depth_there = neighbour.sample(neighbour.depth, there_x, there_y)
    back_x, back_y = view.project(neighbour.send(neighbour.rays(there_x, there_y) * depth_there, view))
    error = ((back_x - x) ** 2 + (back_y - y) ** 2).sqrt()
    return torch.where(lands & (depth_there > 0) & (error >= 0), error, torch.inf)


def patch_ncc(view: RenderedView, neighbour: RenderedView, pixels: Tensor, radius: int = 3) -> Tensor:
    """(K,) NCC of the patches at flat indices `pixels`, the neighbour's warped by each pixel's plane."""
    height, width = view.depth.shape
    steps = torch.arange(-radius, radius + 1, device=pixels.device)
    down, across = (grid.flatten() for grid in torch.meshgrid(steps, steps, indexing="ij"))
    x = (pixels % width + 0.5)[:, None] + across * (width / view.grey.shape[1])
    y = (pixels // width + 0.5)[:, None] + down * (height / view.grey.shape[0])
    rays = view.rays(x, y)
    depth = -view.distance.flatten()[pixels, None] / (view.normal.flatten(1)[:, pixels, None] * rays).sum(0)
    own = view.sample(view.grey, x, y)
    warped = neighbour.sample(neighbour.grey, *neighbour.project(view.send(rays * depth, neighbour)))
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
        found = consistency(errors[batch], patch_ncc(view, neighbour, order[batch], radius), max_error)
        scores, ranks = torch.cat([scores, found]).sort(descending=True, stable=True)
        best, scores = torch.cat([best, order[batch]])[ranks[:count]], scores[:count]
    return best
