"""Adding and dropping Gaussians: what a strategy works on, and the paper's strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.gaussian_renderer import render
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.training.state import TrainingState
from vggs.training.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Population:
    """The Gaussians between two steps. Adam's moments and any further values follow every change."""

    state: TrainingState
    cameras: Sequence[Camera]
    params: OptimizationParams
    extent: float
    random: np.random.Generator
    """Seeded by the run and the step."""

    @property
    def gaussians(self) -> Gaussians:
        """They may be changed in place."""
        return self.state.gaussians

    @property
    def statistics(self) -> Statistics:
        """Gathered since `reset_statistics`."""
        return Statistics(*self.state.statistics)

    def reset_statistics(self) -> None:
        self.state.statistics.zero_()

    def regroup(self, kept: Tensor, parents: Tensor | None = None) -> Gaussians:
        """Keep those where `kept` (N,) is true, and add a copy for each index in `parents`.

        Returns the copies, to be changed in place.
        """
        indices = kept.nonzero()[:, 0]
        self.state.regroup(indices, indices[:0] if parents is None else parents)
        whole = self.gaussians
        return Gaussians(
            whole.packed[:, len(indices) :],
            {name: each[len(indices) :] for name, each in whole.values.items()},
        )

    def scatter(self, gaussians: Gaussians) -> None:
        """Move each of them to a point that is drawn from it."""
        noise = torch.from_numpy(self.random.standard_normal((len(gaussians), 3), np.float32))
        gaussians.means.add_(gaussians.rotate(noise.to(gaussians.packed.device) * gaussians.scales))


class Strategy(Protocol):
    def acts(self, step: int, params: OptimizationParams) -> bool:
        """Whether `apply` is due after this step, which then makes no update. It is asked in advance."""

    def apply(self, population: Population, step: int) -> None: ...


class PaperDensification:
    """Clone and split by the screen gradient, trim what few views observe, and reset the opacity."""

    def _due(self, step: int, params: OptimizationParams) -> list[bool]:
        intervals = params.densification_interval, params.trim_interval, params.opacity_reset_interval
        due = [each > 0 and step % each == 0 and step < params.densify_until_iter for each in intervals]
        return [due[0] and step > params.densify_from_iter, *due[1:]]

    def acts(self, step: int, params: OptimizationParams) -> bool:
        return any(self._due(step, params))

    def apply(self, population: Population, step: int) -> None:
        actions = self.densify, self.trim, self.reset_opacity
        for action, is_due in zip(actions, self._due(step, population.params), strict=True):
            if is_due:
                action(population)

    def densify(self, population: Population) -> None:
        gaussians, statistics, params = population.gaussians, population.statistics, population.params
        steps = statistics.steps_in_view.clamp(min=1)
        gradient, absolute_gradient = (
            statistics.gradient_sum / steps,
            statistics.absolute_gradient_sum / steps,
        )
        survives = gaussians.opacities >= params.opacity_cull_threshold
        is_large = gaussians.scales.amax(1) > params.percent_dense * population.extent

        # Cloning and splitting both add one Gaussian.
        room = max(params.max_all_points - int(survives.sum()), 0)
        grows = _highest(survives & (gradient >= params.densify_grad_threshold), gradient, room)
        is_blurry = (
            survives & is_large & ~grows & (statistics.largest_radius > params.abs_split_radii2D_threshold)
        )
        is_blurry &= absolute_gradient >= params.densify_abs_grad_threshold
        grows |= _highest(
            is_blurry, absolute_gradient, min(params.max_abs_split_points, room - int(grows.sum()))
        )
        splits = grows & is_large

        parents = torch.cat([grows.nonzero()[:, 0], splits.nonzero()[:, 0]])
        children = population.regroup(survives & ~splits, parents)
        population.scatter(children)
        children.log_scales.sub_(splits[parents, None] * log(params.split_shrink))
        population.reset_statistics()

    def trim(self, population: Population) -> None:
        gaussians, params = population.gaussians.up_to_degree(0), population.params
        views = torch.zeros_like(gaussians.opacity_logits)
        for camera in population.cameras:
            views += render(camera, gaussians, params.near_plane).observed
        population.regroup(views >= params.trim_min_views)

    def reset_opacity(self, population: Population) -> None:
        ceiling = float(torch.tensor(population.params.reset_opacity).logit(1e-6))
        population.gaussians.opacity_logits.clamp_(max=ceiling)
        for moment in population.state.moments:
            Gaussians(moment).opacity_logits.zero_()


def _highest(chosen: Tensor, scores: Tensor, most: int) -> Tensor:
    """The mask `chosen`, cut down to its `most` highest scores."""
    if int(chosen.sum()) <= most:
        return chosen
    ranked = torch.where(chosen, scores, -1).argsort(descending=True, stable=True)
    return torch.zeros_like(chosen).index_fill_(0, ranked[:most], True)
