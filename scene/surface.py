"""What one view sees, as maps on a device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vggs.scene.camera import Camera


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


def _ray_components(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    x = (torch.arange(camera.width, device=device) + 0.5 - camera.cx) / camera.fx
    return x, (torch.arange(camera.height, device=device)[:, None] + 0.5 - camera.cy) / camera.fy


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
    old_x, old_y = _ray_components(surface.camera, device)
    new_x, new_y = _ray_components(camera, device)
    old_facing = normal[0] * old_x[columns] + normal[1] * old_y[rows] + normal[2]
    new_facing = normal[0] * new_x + normal[1] * new_y + normal[2]
    return Surface(camera, depth * (old_facing.clamp(max=-0.1) / new_facing.clamp(max=-0.1)), normal, weight)
