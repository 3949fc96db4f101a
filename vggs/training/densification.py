"""Cloning, splitting and dropping Gaussians."""

from math import log

import numpy as np
import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization.layout import OPACITY_LOGIT
from vggs.gaussian_renderer import render
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.training.state import (
    ABSOLUTE_GRADIENT_SUM,
    GRADIENT_SUM,
    LARGEST_RADIUS,
    STEPS_IN_VIEW,
    TrainingState,
)


def _highest(chosen: Tensor, scores: Tensor, most: int) -> Tensor:
    """The mask `chosen`, cut down to its `most` highest scores."""
    if int(chosen.sum()) <= most:
        return chosen
    ranked = torch.where(chosen, scores, -1).argsort(descending=True, stable=True)
    return torch.zeros_like(chosen).index_fill_(0, ranked[:most], True)


def densify(
    state: TrainingState, extent: float, params: OptimizationParams, random: np.random.Generator
) -> None:
    gaussians, statistics = state.gaussians, state.statistics
    steps = statistics[STEPS_IN_VIEW].clamp(min=1)
    gradient, absolute_gradient = statistics[GRADIENT_SUM] / steps, statistics[ABSOLUTE_GRADIENT_SUM] / steps
    survives = gaussians.opacities >= params.opacity_cull_threshold
    is_large = gaussians.scales.amax(1) > params.percent_dense * extent

    # Cloning and splitting both add one Gaussian.
    room = max(params.max_all_points - int(survives.sum()), 0)
    grows = _highest(survives & (gradient >= params.densify_grad_threshold), gradient, room)
    is_blurry = (
        survives & is_large & ~grows & (statistics[LARGEST_RADIUS] > params.abs_split_radii2D_threshold)
    )
    is_blurry &= absolute_gradient >= params.densify_abs_grad_threshold
    grows |= _highest(is_blurry, absolute_gradient, min(params.max_abs_split_points, room - int(grows.sum())))
    splits = grows & is_large

    parents = torch.cat([grows.nonzero()[:, 0], splits.nonzero()[:, 0]])
    children = Gaussians(state.packed.index_select(1, parents))
    noise = torch.from_numpy(random.standard_normal((len(parents), 3), np.float32)).to(parents.device)
    children.means.add_(children.rotate(noise * children.scales))
    children.log_scales.sub_(splits[parents, None] * log(params.split_shrink))
    state.keep((survives & ~splits).nonzero()[:, 0], children.packed)
    state.statistics.zero_()


def trim(state: TrainingState, cameras: list[Camera], params: OptimizationParams) -> None:
    """Drop the Gaussians that too few views observe."""
    gaussians = state.gaussians.up_to_degree(0)
    views = torch.zeros_like(gaussians.opacity_logits)
    for camera in cameras:
        views += render(camera, gaussians, params.near_plane).observed
    state.keep((views >= params.trim_min_views).nonzero()[:, 0])


def reset_opacity(state: TrainingState, params: OptimizationParams) -> None:
    state.gaussians.opacity_logits.clamp_(max=float(torch.tensor(params.reset_opacity).logit(1e-6)))
    state.moments[:, OPACITY_LOGIT] = 0
