"""A differentiable rasterizer of flat Gaussians: colour, alpha, normal, plane distance and plane depth."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vggs.diff_plane_rasterization import passes
from vggs.diff_plane_rasterization.layout import SCREEN_ROWS, gaussian_rows, pack_camera, pack_gaussians

__all__ = ["Rasterized", "pack_camera", "pack_gaussians", "rasterize"]


@dataclass(frozen=True)
class Rasterized:
    maps: Tensor
    """(MAPS, H, W), as in `layout`; differentiable."""
    radii: Tensor
    """(N,) 3 sigma on the screen, in pixels; 0 out of view."""
    observed: Tensor
    """(N,) bool: blended at some pixel while its transmittance was over a half."""
    screen: Tensor
    """(SCREEN_ROWS, N), filled by the backward pass: the means' plain and absolute gradients in pixels."""


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gaussians: Tensor, raster: passes.Raster, screen: Tensor) -> Tensor:
        maps = raster.maps.detach()
        ctx.save_for_backward(gaussians, maps)
        ctx.raster, ctx.screen = raster, screen
        return maps

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, None, None]:
        # Through saved_tensors, so that autograd notices if either was changed in place.
        gaussians, maps = ctx.saved_tensors
        raster = replace(ctx.raster, gaussians=gaussians, maps=maps)
        gradients, screen = passes.backward(raster, output_gradients[0].contiguous())
        ctx.screen.copy_(screen)
        return gradients, None, None


def rasterize(gaussians: Tensor, camera: Tensor, width: int, height: int) -> Rasterized:
    """Render the results of `pack_gaussians` and `pack_camera`, on the Gaussians' device."""
    if gaussians.ndim != 2 or len(gaussians) not in map(gaussian_rows, range(4)):
        raise ValueError(f"Gaussians of shape {tuple(gaussians.shape)} are not from pack_gaussians")
    gaussians = gaussians.float().contiguous()
    raster = passes.forward(gaussians.detach(), camera.to(gaussians), width, height, observe=True)
    screen = gaussians.new_zeros(SCREEN_ROWS, gaussians.shape[1])
    return Rasterized(_Rasterize.apply(gaussians, raster, screen), raster.radii, raster.observed, screen)
