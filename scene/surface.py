"""What one view sees, as maps on a device, and the local geometry of a depth map."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.scene.camera import Camera

STEEPEST_SLOPE = 12.0
"""Neighbouring pixels further apart in depth than this many pixel widths (85 degrees) are not joined."""


@dataclass(frozen=True, eq=False)
class Surface:
    """What one view sees, at its working size."""

    camera: Camera
    depth: Tensor
    """(H, W) in the scene's units; 0 where there is no trustworthy surface."""
    normal: Tensor
    """(3, H, W) of unit length, in the camera's frame and facing it."""
    weight: Tensor
    """(H, W) in [0, 1]: how well the photos confirm the depth. Low where only the prior carries it."""


def depth_slopes(inverse_depth: Tensor, focal_px: float, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The derivative per pixel along `dim`, never taken across a depth edge; the edges; and the ramps.

    An edge pixel lacks a joined neighbour. A ramp has none, and lies between the two in depth.

    Args:
        inverse_depth: (H, W), 0 where there is nothing. It is linear in the pixel on a plane.
    """
    before, after, joined_before, joined_after = depth_steps(inverse_depth, focal_px, dim)
    inner = joined_before & joined_after
    slope = (before * joined_before).add_(after * joined_after).div_(inner + 1.0)
    ramp = ~(joined_before | joined_after) & (before * after > 0)
    return slope, ~inner & (inverse_depth > 0), ramp


def depth_steps(inverse_depth: Tensor, focal_px: float, dim: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The differences from the pixel before and to the one after, and whether each is joined to it."""
    size = inverse_depth.shape[dim]
    steps = pad(inverse_depth, (0, 0, 1, 1) if dim == 0 else (1, 1)).diff(dim=dim)
    before, after = steps.narrow(dim, 0, size), steps.narrow(dim, 1, size)
    limit = inverse_depth * min(STEEPEST_SLOPE / focal_px, 0.4)
    return before, after, before.abs() < limit, after.abs() < limit


def tangent_planes(inverse_depth: Tensor, slope_x: Tensor, slope_y: Tensor, camera: Camera) -> Tensor:
    """(4, H, W) each pixel's unit normal, facing the camera, and its plane's distance; 0 with no depth.

    On a plane n . X = -d, inverse depth is -(n . ray) / d: linear in the ray, with the normal as its slope.
    """
    ray_x, ray_y = camera.torch_rays(inverse_depth.device)
    x, y = slope_x * -camera.fx, slope_y * -camera.fy
    z = -(inverse_depth + x * ray_x + y * ray_y)
    distance = (x * x + y * y + z * z).clamp(min=1e-30).rsqrt() * (inverse_depth > 0)
    return torch.stack([x * distance, y * distance, z * distance, distance])


def depth_normals(depth: Tensor, camera: Camera) -> Tensor:
    """(3, H, W) unit normals of a depth map (H, W), in the camera's frame and facing it; 0 with no depth.

    A depth edge does not tilt the pixels beside it.
    """
    inverse = torch.where(depth > 0, depth, torch.inf).reciprocal()
    slope_x, slope_y = depth_slopes(inverse, camera.fx, 1)[0], depth_slopes(inverse, camera.fy, 0)[0]
    return tangent_planes(inverse, slope_x, slope_y, camera)[:3]


def resample_surface(surface: Surface, camera: Camera) -> Surface:
    """The surface at another size. Each pixel takes the nearest one's plane, so that edges stay sharp."""
    device = surface.depth.device
    rows, columns = (
        ((torch.arange(new, device=device) + 0.5) * (old / new)).long()
        for old, new in zip(surface.depth.shape, (camera.height, camera.width), strict=True)
    )
    depth, normal, weight = (
        each.index_select(-2, rows).index_select(-1, columns)
        for each in (surface.depth, surface.normal, surface.weight)
    )
    old_x, old_y = surface.camera.torch_rays(device)
    new_x, new_y = camera.torch_rays(device)
    old_facing = normal[0] * old_x[:, columns] + normal[1] * old_y[rows] + normal[2]
    new_facing = normal[0] * new_x + normal[1] * new_y + normal[2]
    return Surface(camera, depth * (old_facing.clamp(max=-0.1) / new_facing.clamp(max=-0.1)), normal, weight)
