"""One training step. Given a capacity, its shapes are fixed and it never waits on the host."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization import rasterize
from vggs.gaussian_renderer import Rendering
from vggs.scene.gaussians import Gaussians
from vggs.training import fused_losses, fused_scale
from vggs.training.history import LOSS_NAMES, Counters, StepLog
from vggs.training.inputs import CameraModel, Loss, StepContext, StepInputs
from vggs.training.objective import Term
from vggs.training.optimizer import Adam
from vggs.training.schedule import StepPlans
from vggs.training.state import TrainingState
from vggs.training.statistics import Statistics
from vggs.training.views import ViewStack

ADDED_LOSSES: dict[str, Loss] = {
    # "name": function(rendering, inputs) -> weighted scalar,
}
"""Losses that every command trains with. Add yours here."""


def added_names(fused: Mapping[str, Term], plain: Mapping[str, Term]) -> list[str]:
    """The losses that the history holds after the paper's own. The fused L_ncc is the last."""
    return [name for name in plain if name not in LOSS_NAMES] + ["ncc"] * ("ncc" in fused)


class StepKind(NamedTuple):
    """All that a captured graph holds fixed."""

    stack: ViewStack
    neighbour_stack: ViewStack
    sh_degree: int
    past_warm_up: bool
    capacity: int | None


@dataclass(frozen=True, eq=False)
class Step:
    state: TrainingState
    params: OptimizationParams
    fused: Mapping[str, Term]
    """The terms that kernels compute, gradients included."""
    plain: Mapping[str, Term]
    """The terms that autograd differentiates: added ones, and edited ones."""
    cameras: Tensor
    camera_model: CameraModel | None
    added_parameters: Mapping[str, Tensor]
    plans: StepPlans
    optimizer: Adam
    counters: Counters

    def __call__(self, kind: StepKind) -> None:
        """Do the step that the counters name."""
        row = self.state.history.new_zeros(self.state.history.shape[1])
        log, parameters = StepLog.of(row), self.parameters(kind)
        fused_weights, plain_weights = self._weights(self.fused, kind), self._weights(self.plain, kind)
        with torch.enable_grad():
            # Render.
            has_geometry = bool(plain_weights or fused_weights.keys() - {"rgb", "scale"})
            inputs = self._inputs(kind, parameters, has_geometry, log)
            rendering = inputs.rendering

            # Losses. A plain 0 is welcome from one that has not started yet.
            zero = row.new_zeros(())
            values = {
                name: (zero + self.plain[name].loss(rendering, inputs)).reshape(()) for name in plain_weights
            }
            total = fused_losses.image_losses(rendering, inputs, fused_weights, log)
            total = sum((plain_weights[name] * value for name, value in values.items()), total)

        # Backward. L_s acts on the Gaussians directly, so its kernel adds to their gradient.
        found = torch.autograd.grad(total, list(parameters.values()), allow_unused=True)
        gradients = {
            name: each.contiguous() for name, each in zip(parameters, found, strict=True) if each is not None
        }
        fused_scale.scale_loss(
            rendering.rasterized, fused_weights.get("scale", 0.0), gradients["gaussians"], log
        )

        # Update.
        Statistics(*self.state.statistics).gather(rendering.rasterized, self.counters.overflow)
        self.optimizer.update(gradients, inputs.context.plan, self.counters.overflow)
        logged = log.losses(self.added_names)
        for name, value in values.items():
            logged[name].copy_(value.detach())
        self.counters.end_step(row, self.state.history)

    def parameters(self, kind: StepKind) -> dict[str, Tensor]:
        """All that this step trains, by name. They share their memory with the state."""
        gaussians = self.state.gaussians.up_to_degree(kind.sh_degree)
        own = {"gaussians": gaussians.packed} | {
            f"values.{name}": each for name, each in gaussians.values.items()
        }
        if kind.past_warm_up and self.params.exposure_compensation:
            own["exposure"] = self.state.exposure[0]
        added = {f"parameters.{name}": each for name, each in self.added_parameters.items()}
        return {name: each.detach().requires_grad_() for name, each in own.items()} | added

    @property
    def added_names(self) -> list[str]:
        return added_names(self.fused, self.plain)

    def _weights(self, terms: Mapping[str, Term], kind: StepKind) -> dict[str, float]:
        active = {name: term for name, term in terms.items() if kind.past_warm_up or not term.after_warm_up}
        return {name: float(term.weight(self.params)) for name, term in active.items()}

    def _inputs(
        self, kind: StepKind, parameters: Mapping[str, Tensor], geometry: bool, log: StepLog
    ) -> StepInputs:
        plan = self.plans.at(self.counters.step)
        gaussians = Gaussians(
            parameters["gaussians"], {name: parameters[f"values.{name}"] for name in self.state.values}
        )
        draw = partial(rasterize, gaussians.packed, geometry=geometry, observe=False, capacity=kind.capacity)

        def render(camera: Tensor, width: int, height: int) -> Rendering:
            rasterized = draw(camera, width, height)
            self.counters.note_pairs(rasterized.raster.lists.pairs, len(rasterized.raster.lists.splats), log)
            return Rendering(rasterized, gaussians)

        context = StepContext(
            gaussians,
            self.params,
            plan,
            self.cameras,
            self.camera_model,
            parameters.get("exposure"),
            kind.neighbour_stack,
            render,
        )
        return StepInputs(context, kind.stack, plan.view.long())
