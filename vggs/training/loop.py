"""The training loop."""

import time
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from vggs.arguments import Settings
from vggs.gaussian_renderer import pack_camera
from vggs.training.densification import densify, reset_opacity, trim
from vggs.training.extra_losses import Loss
from vggs.training.fused_update import learning_rates
from vggs.training.replay import Stepper
from vggs.training.schedule import Schedule, random_stream
from vggs.training.state import TrainingState
from vggs.training.step import Step
from vggs.training.targets import AnchorTargets
from vggs.training.views import TrainingView
from vggs.utils.errors import VggsError

_STRETCH = 25
"""The most steps between looks at the losses, the buffers and the clock."""


class Trainer:
    """Making one compiles the kernels; `run` then does the steps that `state` has not done."""

    def __init__(
        self, state: TrainingState, views: list[TrainingView], settings: Settings, losses: Mapping[str, Loss]
    ) -> None:
        self.state, self.views, self.params, self.seed = (
            state,
            views,
            settings.optimization,
            settings.model.seed,
        )
        self.seconds = dict.fromkeys(("steps", "anchors", "densification"), 0.0)
        params, device = self.params, state.packed.device
        centers = np.stack([view.camera.center for view in views])
        spread = 1.1 * float(np.linalg.norm(centers - centers.mean(0), axis=1).max())
        self.extent = max(spread, params.min_extent * settings.scene.subject_depth)
        self.schedule = Schedule(params, state.gaussians.sh_degree)
        self.targets = None if settings.matching.dense_calibration else AnchorTargets(views, params)
        self._pauses = {*settings.runtime.save_iterations, *settings.runtime.test_iterations}

        cameras = torch.stack([pack_camera(view.camera, params.near_plane) for view in views])
        table = self.schedule.table(cameras, [view.slot for view in views], self.extent, self.seed)
        control = torch.zeros(2, dtype=torch.int32, device=device)
        step = Step(state, params, losses, table.to(device), learning_rates(params).to(device), control)
        self.stepper = Stepper(step, self.schedule, views, settings.runtime.cuda_graph == "on")
        if state.step < params.iterations:
            self.stepper.rehearse()

    def run(self) -> Iterator[int]:
        """Yields the last step done, whenever the state is fit to be looked at or saved."""
        state, schedule, params = self.state, self.schedule, self.params
        while state.step < params.iterations:
            self._clock = time.perf_counter()
            step = state.step + 1
            if self.targets and schedule.updates_anchors(step):
                self.targets.update(state, step, random_stream(self.seed, "neighbours", step))
                self._charge("anchors")

            while schedule.runs_on(step) and step % _STRETCH and step not in self._pauses:
                step += 1
            if broken := self.stepper.advance(step):
                raise VggsError(
                    f"a loss is not finite at step {broken}; check added losses, weights and learning rates"
                )
            self._charge("steps")

            if schedule.densifies(step):
                densify(state, self.extent, params, random_stream(self.seed, "children", step))
            if schedule.trims(step):
                trim(state, [view.camera for view in self.views], params)
            if schedule.resets_opacity(step):
                reset_opacity(state, params)
            if not len(state.gaussians):
                raise VggsError(
                    f"no Gaussian is left at step {step}: the photos must overlap and match their cameras"
                )
            self._charge("densification")
            yield step

    def _charge(self, part: str) -> None:
        now = time.perf_counter()
        self.seconds[part] += now - self._clock
        self._clock = now
