"""The calibrated prior as training's guide, and as the fallback for what the Gaussians render."""

import torch
from torch.nn.functional import max_pool2d

from vggs.scene.surface import Surface, resample_surface
from vggs.training.views import EDGE_WEIGHT, PHOTO_WEIGHT, PRIOR_DEPTH, PRIOR_NORMAL, TrainingView

_STEEPEST_SLOPE = 6.0
"""Where depth changes by more than this many pixel widths in a pixel, there is an edge."""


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
