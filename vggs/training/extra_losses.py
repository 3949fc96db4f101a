"""Losses added in plain PyTorch, beside the fused ones. See docs/extending.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization.passes import Raster
from vggs.gaussian_renderer import MAP_CHANNELS, Rendering
from vggs.scene.gaussians import Gaussians
from vggs.training import schedule, views


@dataclass(frozen=True, eq=False)
class StepInputs:
    """What a loss may use besides the rendered maps. A guide is fetched only if it is read."""

    gaussians: Gaussians
    """Differentiable, in the normalised frame."""
    params: OptimizationParams
    _stack: Tensor
    _now: Tensor

    def _guide(self, first: int, count: int = 1) -> Tensor:
        slot = self._now[schedule.SLOT, None].long()
        return self._stack[:, first : first + count].index_select(0, slot)[0].squeeze(0)

    @property
    def step(self) -> Tensor:
        """(), from 1. A tensor, because a captured graph would freeze a Python number."""
        return self._now[schedule.STEP]

    @cached_property
    def view_index(self) -> Tensor:
        """(1,) int64, for `index_select` into per-view data of your own, in order of the views' names."""
        return self._now[schedule.VIEW, None].long()

    @cached_property
    def photo(self) -> Tensor:
        return self._guide(views.PHOTO, 3)

    @cached_property
    def edge_weight(self) -> Tensor:
        return self._guide(views.EDGE_WEIGHT)

    @cached_property
    def prior_depth(self) -> Tensor:
        return self._guide(views.PRIOR_DEPTH)

    @cached_property
    def prior_normal(self) -> Tensor:
        return self._guide(views.PRIOR_NORMAL, 3)

    @cached_property
    def target_depth(self) -> Tensor:
        return self._guide(views.TARGET)

    @cached_property
    def target_weight(self) -> Tensor:
        """Sums to 1, or to 0 while the view has no target."""
        return self._guide(views.TARGET_WEIGHT)


Loss = Callable[[Rendering, StepInputs], Tensor]
"""Returns a weighted scalar."""


def apply_losses(
    losses: Mapping[str, Loss],
    raster: Raster,
    stack: Tensor,
    now: Tensor,
    map_gradients: Tensor,
    values: Tensor,
    params: OptimizationParams,
) -> Tensor | None:
    """Add to `map_gradients`, write the losses' `values`, and return the Gaussians' own gradient."""
    maps = {name: raster.maps[channels].detach().requires_grad_() for name, channels in MAP_CHANNELS.items()}
    packed = raster.gaussians.detach().requires_grad_()
    rendering = Rendering(**maps, camera=raster.camera, radii=raster.radii, observed=raster.observed)
    inputs = StepInputs(Gaussians(packed), params, stack, now)
    with torch.enable_grad():
        # A plain 0 is welcome from a loss that has not started yet.
        terms = torch.stack(
            [(now.new_zeros(()) + loss(rendering, inputs)).reshape(()) for loss in losses.values()]
        )
        total = terms.sum()
    values.copy_(terms.detach())
    if not total.requires_grad:
        return None
    direct, *by_map = torch.autograd.grad(total, [packed, *maps.values()], allow_unused=True)
    for channels, gradient in zip(MAP_CHANNELS.values(), by_map, strict=True):
        if gradient is not None:
            map_gradients[channels].add_(gradient)
    return direct
