"""The calibrated prior as training's guide, and as the fallback for what the Gaussians render."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from vggs.priors.calibration import Surface
from vggs.scene.camera import Camera
from vggs.training.views import EDGE_WEIGHT, PHOTO_WEIGHT, PRIOR_DEPTH, PRIOR_NORMAL, TrainingView

_STEEPEST_SLOPE = 6.0
"""Where depth changes by more than this many pixel widths in a pixel, there is an edge."""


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


def guide_by_surface(view: TrainingView, surface: Surface) -> None:
    """Make the surface the view's target, and silence the losses where it is unknown or has an edge."""
    surface = resample_surface(surface, view.camera)
    depth = surface.depth
    farthest, nearest = max_pool2d(torch.stack([depth, -depth]), 3, 1, 1)
    is_smooth = (depth > 0) & (farthest + nearest < 2 * _STEEPEST_SLOPE * depth / view.camera.fx)
    view.guides[PHOTO_WEIGHT] = depth > 0
    view.guides[EDGE_WEIGHT] *= is_smooth
    view.guides[PRIOR_DEPTH] = depth
    view.guides[PRIOR_NORMAL : PRIOR_NORMAL + 3] = surface.normal * is_smooth
    view.set_target(depth, surface.weight * is_smooth)


def depth_for_fusion(rendered: Tensor, surface: Surface, tolerance: float, hold: float) -> Tensor:
    """The rendered depth, held towards the surface's by a share `hold` where the photos confirm that.

    Where they differ by over a share `tolerance` of the depth, it is the surface's: a Gaussian is
    wider than a pixel, so at a silhouette the rendered depth mixes near and far.
    """
    difference = rendered - surface.depth
    agrees = difference.abs() < tolerance * surface.depth
    return surface.depth + difference.where(agrees, 0) * (1 - hold * surface.weight)
