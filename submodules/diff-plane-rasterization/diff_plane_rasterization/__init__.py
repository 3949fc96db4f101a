"""A differentiable rasterizer of flat Gaussians: colour, alpha, normal, plane distance and plane depth."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.diff_plane_rasterization import passes
from vggs.diff_plane_rasterization.layout import SCREEN_ROWS, gaussian_rows, pack_camera, pack_gaussians

__all__ = ["Rasterized", "pack_camera", "pack_gaussians", "rasterize"]


class _Blend(torch.autograd.Function):
    """Ties the maps of a finished forward pass to what they came from."""

    @staticmethod
    def forward(
        ctx: Any,
        gaussians: Tensor,
        camera: Tensor,
        colors: Tensor | None,
        raster: passes.Raster,
        screen: Tensor,
    ) -> Tensor:
        maps = raster.maps.detach()
        ctx.save_for_backward(gaussians, camera, maps)
        ctx.raster, ctx.screen, ctx.is_recolored = raster, screen, colors is not None
        return maps

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        # Through saved_tensors, so that autograd notices if any was changed in place.
        gaussians, camera, maps = (each.detach() for each in ctx.saved_tensors)
        raster = replace(ctx.raster, gaussians=gaussians, camera=camera, maps=maps)
        gradients = passes.backward(
            raster,
            output_gradients[0].contiguous(),
            ctx.screen,
            to_camera=ctx.needs_input_grad[1],
            to_colors=ctx.is_recolored,
        )
        return *gradients, None, None


@dataclass(frozen=True, eq=False)
class Rasterized:
    gaussians: Tensor
    camera: Tensor
    maps: Tensor
    """(MAPS, H, W), as in `layout`; differentiable."""
    screen: Tensor
    """(SCREEN_ROWS, N), filled by the backward pass of `maps`: the means' gradients in pixels."""
    raster: passes.Raster

    @property
    def radii(self) -> Tensor:
        """(N,) 3 sigma on the screen, in pixels; 0 out of view."""
        return self.raster.radii

    @property
    def observed(self) -> Tensor:
        """(N,) bool: blended at some pixel while its transmittance was over a half."""
        return self.raster.observed

    def blend(self, values: Tensor) -> Tensor:
        """(C, H, W) of any (N, C) values, blended as colour is. It costs a blending pass for every three."""
        maps = []
        for some in values.float().split(3, 1):
            colors = pad(some, (0, 3 - some.shape[1]))
            raster, screen = passes.recolored(self.raster, colors.detach()), torch.empty_like(self.screen)
            maps.append(_Blend.apply(self.gaussians, self.camera, colors, raster, screen)[: some.shape[1]])
        return torch.cat(maps)


def rasterize(
    gaussians: Tensor,
    camera: Tensor,
    width: int,
    height: int,
    *,
    geometry: bool = True,
    observe: bool = True,
    capacity: int | None = None,
) -> Rasterized:
    """Render the results of `pack_gaussians` and `pack_camera`, on the Gaussians' device.

    Both get gradients. The pose's is right for any change that keeps it rigid. `passes.forward` describes
    the options.
    """
    if gaussians.ndim != 2 or len(gaussians) not in map(gaussian_rows, range(4)):
        raise ValueError(f"Gaussians of shape {tuple(gaussians.shape)} are not from pack_gaussians")
    gaussians = gaussians.float().contiguous()
    camera = camera.to(gaussians).contiguous()
    raster = passes.forward(
        gaussians.detach(),
        camera.detach(),
        width,
        height,
        geometry=geometry,
        observe=observe,
        capacity=capacity,
    )
    screen = gaussians.new_zeros(SCREEN_ROWS, gaussians.shape[1])
    return Rasterized(
        gaussians, camera, _Blend.apply(gaussians, camera, None, raster, screen), screen, raster
    )
