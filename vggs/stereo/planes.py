"""Maps of planes. Each pixel holds (disparity, its slope in x, its slope in y), as (3, H, W).

Disparity is a view's `unit` / depth, so a plane in space is linear in it, and an error of 1 moves the
pixel by about one pixel in the neighbouring photos.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vggs.scene.camera import Camera

Pairs = Sequence[Tensor]
"""A value for each pair of adjacent pixels: across (H, W - 1) and down (H - 1, W)."""

AXES = (-1, -2)
"""Across, then down."""
STEP_PX = 0.7
"""Adjacent planes that miss each other by this much disparity lie on two surfaces."""


def ends(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Views of the first and the second pixel of each adjacent pair along an axis."""
    length = values.shape[axis] - 1
    return values.narrow(axis, 0, length), values.narrow(axis, 1, length)


def midway(values: Tensor, axis: int) -> Tensor:
    return torch.lerp(*ends(values, axis), 0.5)


def padded(values: Tensor, axis: int, mode: str = "constant") -> Tensor:
    return functional.pad(values, (1, 1, 0, 0) if axis == -1 else (0, 0, 1, 1), mode)


def onto_pixels(values: Tensor, axis: int) -> Tensor:
    """(H, W) sums, at each pixel, over the two pairs that it belongs to along an axis."""
    return torch.add(*ends(padded(values, axis), axis))


def continuity(planes: Tensor, step_px: float = STEP_PX) -> Pairs:
    """1 where adjacent planes meet, falling to 0 across a depth edge."""

    def along(axis: int) -> Tensor:
        slope = midway(planes[-axis], axis)
        miss = (planes[0].diff(dim=axis) - slope).abs()
        return (2 - 2 * miss / (step_px + 0.5 * slope.abs())).clamp(0, 1)

    return along(-1), along(-2)


def joined(planes: Tensor) -> Pairs:
    return [link > 0.5 for link in continuity(planes)]


def cut_pixels(links: Pairs) -> Tensor:
    """(H, W) bool: the first pixel of each pair that is not joined."""
    return functional.pad(~links[0], (0, 1)) | functional.pad(~links[1], (0, 0, 0, 1))


def with_slopes(disparity: Tensor, links: Pairs, fallback: Tensor) -> Tensor:
    """Planes through a disparity map, by differences along links. Lone pixels keep `fallback`'s slopes."""
    slopes = [
        (onto_pixels(link * disparity.diff(dim=axis), axis) + 0.01 * fallback[-axis])
        / (onto_pixels(link, axis) + 0.01)
        for axis, link in zip(AXES, links, strict=True)
    ]
    return torch.stack([disparity, *slopes])


def nearest(values: Tensor, camera: Camera) -> Tensor:
    """Maps (C, h, w) at the camera's size."""
    return functional.interpolate(values[None], (camera.height, camera.width), mode="nearest-exact")[0]


def resampled(values: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """A map (h, w) at another size. With antialias, torch's bicubic keeps a ramp straight."""
    return functional.interpolate(values[None, None], size, mode=mode, antialias=True)[0, 0]


def pixel_centres(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """x (1, W) and y (H, 1)."""
    return torch.arange(width, device=device)[None] + 0.5, torch.arange(height, device=device)[:, None] + 0.5


def resized(planes: Tensor, camera: Camera) -> Tensor:
    """The same planes at another size, where disparity changes in proportion to the width."""
    height, width = planes.shape[1:]
    across, down = camera.width / width, camera.height / height
    centres = torch.stack(torch.broadcast_tensors(*pixel_centres(height, width, planes.device)))
    disparity, slope_x, slope_y, from_x, from_y = nearest(torch.cat([planes, centres]), camera)
    x, y = pixel_centres(camera.height, camera.width, planes.device)
    disparity = disparity + slope_x * (x / across - from_x) + slope_y * (y / down - from_y)
    return torch.stack([disparity * across, slope_x, slope_y * (across / down)])


def normals(planes: Tensor, camera: Camera) -> Tensor:
    """(3, H, W) unit normals in the camera's frame, facing it."""
    x, y = pixel_centres(camera.height, camera.width, planes.device)
    disparity, slope_x, slope_y = planes
    at_centre = disparity + slope_x * (camera.cx - x) + slope_y * (camera.cy - y)
    normal = torch.stack([slope_x * camera.fx, slope_y * camera.fy, at_centre])
    return normal * -normal.square().sum(0).clamp_min(1e-20).rsqrt()


def pooled(values: Tensor, radius: int) -> Tensor:
    """Maps (C, H, W) averaged over a square, with 0 outside."""
    side = 2 * radius + 1
    across = functional.avg_pool2d(values, (1, side), 1, (0, radius))
    return functional.avg_pool2d(across, (side, 1), 1, (radius, 0))


def local_means(values: Tensor, cell: int) -> Tensor:
    """Maps (C, H, W) averaged over a few cells, with a long tail that reaches into empty regions."""
    near = pooled(pooled(functional.avg_pool2d(values, cell, ceil_mode=True), 1), 1)
    return near + 0.02 * pooled(pooled(near, 3), 3)
