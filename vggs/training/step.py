"""One training step. Given a capacity, its shapes are fixed and it never waits on the host."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization import passes
from vggs.diff_plane_rasterization.layout import CAMERA_SIZE
from vggs.training import fused_update
from vggs.training.extra_losses import Loss, apply_losses
from vggs.training.fused_geometry import geometry_losses
from vggs.training.fused_rgb import rgb_loss
from vggs.training.state import EXTRA_LOSSES, TrainingState

ADDED_LOSSES: dict[str, Loss] = {
    # Add yours here, as "name": function(rendering, inputs) -> weighted scalar.
}


@dataclass(frozen=True, eq=False)
class Step:
    state: TrainingState
    params: OptimizationParams
    losses: Mapping[str, Loss]
    table: Tensor
    """The schedule's."""
    rates: Tensor
    control: Tensor
    """(2,) int32, as `fused_update` describes."""

    def __call__(self, stack: Tensor, sh_degree: int, past_warm_up: bool, capacity: int | None) -> None:
        """Do the step that `control` names. Its view must be in `stack`."""
        state, params, control = self.state, self.params, self.control
        height, width = stack.shape[2:]
        count, columns = state.packed.shape[1], state.history.shape[1]
        compensate = past_warm_up and params.exposure_compensation
        now = self.table.index_select(0, control[:1])[0]
        sums = now.new_zeros(columns)

        gaussians, geometry = (
            state.gaussians.up_to_degree(sh_degree).packed,
            past_warm_up or bool(self.losses),
        )
        raster = passes.forward(
            gaussians, now[:CAMERA_SIZE], width, height, geometry=geometry, capacity=capacity
        )
        fused_update.note_pairs.launch(
            1, raster.lists.pairs.clamp(max=2**31 - 1), sums, control, len(raster.lists.splats)
        )

        # L_rgb; L_svgeom, L_normal, L_RDC and L_depth after the warm-up; and any that were added.
        map_gradients, direct_gradients = torch.zeros_like(raster.maps), None
        rgb_loss(raster.maps, stack, now, state.exposure, map_gradients, sums, params, compensate)
        if past_warm_up:
            geometry_losses(raster.maps, stack, now, map_gradients, sums, params)
        if self.losses:
            direct_gradients = apply_losses(
                self.losses, raster, stack, now, map_gradients, sums[EXTRA_LOSSES:], params
            )

        # Back to the Gaussians, where L_s acts.
        gradients, screen = passes.backward(raster, map_gradients)
        if direct_gradients is not None:
            gradients += direct_gradients
        fused_update.gather_statistics.over(
            count, gaussians, raster.radii, screen, control, state.statistics, sums, count, width, height
        )
        fused_update.add_scale_gradient.over(
            count, gaussians, raster.radii, sums, gradients, count, params.scale_loss_weight
        )

        fused_update.update_gaussians(state, gradients, self.rates, now, control, params)
        if compensate:
            fused_update.update_exposure(state.exposure, sums, now, control, params)
        fused_update.record_step.launch(1, sums, state.history, control, columns)
