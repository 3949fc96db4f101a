"""The training loop."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from vggs.arguments import Settings
from vggs.gaussian_renderer import pack_camera, unpack_camera
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.training import objective
from vggs.training.densification import Population
from vggs.training.extensions import Extensions
from vggs.training.fused_losses import MATCHED, fused_terms
from vggs.training.history import Counters
from vggs.training.optimizer import Adam
from vggs.training.replay import Stepper
from vggs.training.schedule import Schedule, StepPlans, random_stream
from vggs.training.state import TrainingState, with_moments
from vggs.training.step import Step, added_names
from vggs.training.targets import AnchorTargets, neighbours_of
from vggs.training.views import TrainingView
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_STRETCH = 25
"""The most steps between looks at the losses, the buffers and the clock."""


class Trainer:
    """Making one compiles the kernels; `run` then does the steps that are left."""

    def __init__(
        self,
        start: Gaussians | TrainingState,
        views: list[TrainingView],
        settings: Settings,
        extensions: Extensions,
    ) -> None:
        """`start` is the first Gaussians, or a checkpoint's state."""
        self.views, self.extensions = views, extensions
        self.params, self.seed, device = settings.optimization, settings.model.seed, start.packed.device
        self.seconds = dict.fromkeys(("steps", "anchors", "densification"), 0.0)
        self._pauses = {*settings.runtime.save_iterations, *settings.runtime.test_iterations}
        params, cameras = self.params, [view.camera for view in views]
        centers = np.stack([camera.center for camera in cameras])
        spread = 1.1 * float(np.linalg.norm(centers - centers.mean(0), axis=1).max())
        self.extent = max(spread, params.min_extent * settings.scene.subject_depth)

        fused, plain = self._split_objective()
        added = extensions.set_up(views, device, self.seed, params.added_lr)
        self.state = (
            start if isinstance(start, TrainingState) else self._begin(start, len(added_names(fused, plain)))
        )
        for name, parameter in added.items():
            stacked = self.state.parameters.setdefault(name, with_moments(parameter.tensor.to(device)))
            parameter.tensor.data = stacked[0]
        if added:
            log.info(f"also training {', '.join(added)}")
        rates = {f"values.{name}": value.learning_rate for name, value in extensions.values.items()}
        rates |= {f"parameters.{name}": parameter.learning_rate for name, parameter in added.items()}

        self.schedule = Schedule(params, self.state.gaussians.sh_degree, extensions.densification.acts)
        self.targets = None if settings.matching.dense_calibration else AnchorTargets(views, params)
        # A view with no neighbour within the angle is paired with the nearest camera.
        partners = [
            close or nearest[:1]
            for close, nearest in zip(
                neighbours_of(cameras, params), neighbours_of(cameras, params, 181), strict=True
            )
        ]
        self.step = Step(
            state=self.state,
            params=params,
            fused=fused,
            plain=plain,
            cameras=torch.stack([pack_camera(camera, params.near_plane) for camera in cameras]).to(device),
            camera_model=extensions.cameras,
            added_parameters={name: parameter.tensor for name, parameter in added.items()},
            plans=StepPlans(
                self.schedule.plans([view.slot for view in views], partners, self.extent, self.seed), device
            ),
            optimizer=Adam(self.state, params, rates),
            counters=Counters(device),
        )
        self.stepper = Stepper(self.step, self.schedule, views, settings.runtime.cuda_graph == "on")
        if self.state.step < params.iterations:
            self.stepper.rehearse()

    def _split_objective(self) -> tuple[dict[str, objective.Term], dict[str, objective.Term]]:
        """The terms that kernels compute, and those that run as they are written."""
        terms = {
            name: term for name, term in objective.TERMS.items() if name != "ncc" or term.weight(self.params)
        }
        matched = fused_terms(terms)
        plain = {name: term for name, term in terms.items() if name not in matched}
        if edited := [name for name in plain if name in MATCHED]:
            log.warning(
                f"edited, so running as plain PyTorch and not as a fused kernel: the loss {', '.join(edited)}"
            )
        if self.extensions.cameras and "ncc" in matched:
            plain["ncc"] = terms["ncc"]  # Its kernel gives the cameras no gradient.
        plain |= {name: objective.Term(loss) for name, loss in self.extensions.losses.items()}
        return {name: term for name, term in terms.items() if name not in plain}, plain

    def _begin(self, gaussians: Gaussians, added_losses: int) -> TrainingState:
        values = {
            name: gaussians.packed.new_full((len(gaussians), value.channels), value.initial)
            for name, value in self.extensions.values.items()
        }
        return TrainingState.begin(
            replace(gaussians, values=values), len(self.views), self.params.iterations, added_losses
        )

    @torch.no_grad()
    def cameras(self) -> list[Camera]:
        """The views' cameras as they are now, at the training size."""
        cameras, model = [view.camera for view in self.views], self.extensions.cameras
        for index, camera in enumerate(cameras if model else []):
            given = unpack_camera(self.step.cameras[index], camera.width, camera.height)
            learnt = model(given, torch.tensor([index], device=given.intrinsics.device)) if model else given
            pose = learnt.world_to_camera.double().cpu().numpy()
            fx, fy, cx, cy = learnt.intrinsics.tolist()
            cameras[index] = Camera(camera.width, camera.height, fx, fy, cx, cy, pose)
        return cameras

    def run(self) -> Iterator[int]:
        """Yields the last step done, whenever the state is fit to be looked at or saved."""
        state, schedule, params = self.state, self.schedule, self.params
        while state.step < params.iterations:
            self._clock = time.perf_counter()
            step = state.step + 1
            if self.targets and schedule.updates_anchors(step):
                self.targets.update(state, self.cameras(), step, random_stream(self.seed, "neighbours", step))
                self._charge("anchors")

            while schedule.runs_on(step) and step % _STRETCH and step not in self._pauses:
                step += 1
            if broken := self.stepper.advance(step):
                raise VggsError(
                    f"a loss is not finite at step {broken}; check added losses, weights and learning rates"
                )
            self._charge("steps")

            if schedule.densifies(step):
                random = random_stream(self.seed, "children", step)
                with torch.no_grad():
                    self.extensions.densification.apply(
                        Population(state, self.cameras(), params, self.extent, random), step
                    )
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
