"""Anchor-calibrated depth: renewing each view's target from the Gaussians as they are now."""

from collections.abc import Sequence

import numpy as np
import torch

from vggs.arguments.optimization import OptimizationParams
from vggs.gaussian_renderer import render
from vggs.method.alignment import fit_scale_shift
from vggs.method.anchors import nearest_cameras, select_anchors
from vggs.method.consistency import RenderedView, most_consistent
from vggs.method.rde import estimate_depth
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.training.state import TrainingState
from vggs.training.views import TrainingView, load_grey, resize_map
from vggs.utils.log import log


def neighbours_of(
    cameras: Sequence[Camera], params: OptimizationParams, max_angle: float | None = None
) -> list[list[int]]:
    centers = torch.tensor(np.stack([camera.center for camera in cameras]))
    axes = torch.tensor(np.stack([camera.rotation[2] for camera in cameras]))
    return nearest_cameras(centers, axes, params.multi_view_num, max_angle or params.multi_view_max_angle)


class AnchorTargets:
    def __init__(self, views: list[TrainingView], params: OptimizationParams) -> None:
        self.views, self.params = views, params
        self.neighbours = neighbours_of([view.camera for view in views], params)
        self.greys, self.may_anchor, self.is_supervised = [], [], []
        for view, neighbours in zip(views, self.neighbours, strict=True):
            assert view.source.prior is not None
            device = view.maps.photo.device
            # Large and seldom used, so kept off the GPU.
            self.greys.append(load_grey(view.source, view.camera.reduced(params.ncc_scale), device).cpu())
            confidence = resize_map(view.source.prior.confidence, view.camera, device)[0]
            self.may_anchor.append(confidence > params.depth_conf_thrsh)
            self.is_supervised.append(confidence > params.depth_conf_thrsh_2)
            if not neighbours:
                log.warning(
                    f"view {view.name} has no neighbour within {params.multi_view_max_angle:g} "
                    "degrees (--multi_view_max_angle): it is kept without a depth target, and is less certain"
                )

    def _render(self, index: int, cameras: Sequence[Camera], gaussians: Gaussians) -> RenderedView:
        maps = render(cameras[index], gaussians.up_to_degree(0), self.params.near_plane)
        grey = self.greys[index].to(maps.depth.device)
        return RenderedView(maps.camera, maps.depth, maps.normal, maps.distance, grey)

    def update(
        self, state: TrainingState, cameras: Sequence[Camera], step: int, random: np.random.Generator
    ) -> None:
        """A view whose anchors cannot fix a scale and shift keeps the target that it had, if any."""
        params = self.params
        for index, view in enumerate(self.views):
            if not self.neighbours[index]:
                continue
            own = self._render(index, cameras, state.gaussians)
            neighbour = self._render(int(random.choice(self.neighbours[index])), cameras, state.gaussians)
            wanted, limits = params.topk + params.cddt_k, (params.max_reprojection_error, params.ncc_radius)
            ranked = most_consistent(own, neighbour, self.may_anchor[index], wanted, *limits)
            anchors = select_anchors(ranked.cpu(), view.camera.width, params.topk, params.fpsk)

            prior, pixels = view.maps.prior_depth, anchors.to(ranked.device)
            alignment = fit_scale_shift(prior.flatten()[pixels].cpu(), own.depth.flatten()[pixels].cpu())
            if alignment is None:
                log.warning(f"view {view.name}: its anchors fix no scale and shift at step {step}")
                continue
            count = max(params.rde_k - step // params.anchor_interval, 1)
            target, unreliable = estimate_depth(alignment.w * prior + alignment.q, own.depth, pixels, count)
            view.set_target(target, self.is_supervised[index])
            state.anchors[index], state.unreliable[index] = anchors, unreliable.cpu()
            state.alignments[index] = torch.tensor(alignment)
