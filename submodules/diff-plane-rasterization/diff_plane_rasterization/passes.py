"""The forward and backward passes on packed tensors, outside autograd. A training step calls these."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vggs.diff_plane_rasterization.binning import TileLists, Tiling, bin_splats
from vggs.diff_plane_rasterization.blending import blend, blend_backward
from vggs.diff_plane_rasterization.layout import MAPS, NORMAL, SCREEN_ROWS, SPLAT_SIZE
from vggs.diff_plane_rasterization.projection import project, project_backward
from vggs.utils.kernels.launch import uses_triton


@dataclass(frozen=True)
class Raster:
    """A rendered view, with what its backward pass needs."""

    maps: Tensor
    """(MAPS, H, W), or only colour and alpha if geometry was not asked for."""
    radii: Tensor
    """(N,) 3 sigma on the screen, in pixels; 0 out of view."""
    observed: Tensor
    """(N,) bool, filled only if it was asked for."""
    gaussians: Tensor
    camera: Tensor
    splats: Tensor
    lists: TileLists
    stops: Tensor


def _blend_shape(maps: Tensor) -> tuple[Tiling, int, dict[str, int]]:
    tiling = Tiling(maps.shape[2], maps.shape[1])
    rounds = 2 if uses_triton(maps.device) else 1
    constants = {"TILE_WIDTH": tiling.tile_width, "GEOMETRY": len(maps) == MAPS, "ROUNDS": rounds}
    return tiling, rounds * tiling.count, constants


def forward(
    gaussians: Tensor,
    camera: Tensor,
    width: int,
    height: int,
    *,
    geometry: bool = True,
    observe: bool = False,
    capacity: int | None = None,
) -> Raster:
    """Render packed float32 Gaussians into a packed camera.

    With a `capacity` of (tile, splat) pairs every shape is fixed and nothing waits on the host, so
    the pass can be captured in a CUDA graph. The result is then valid only if `lists.pairs` fits.
    """
    rows, count = gaussians.shape
    maps = gaussians.new_empty(MAPS if geometry else NORMAL, height, width)
    tiling, programs, constants = _blend_shape(maps)
    splats, depths, radii = (
        gaussians.new_empty(shape) for shape in ((count, SPLAT_SIZE), (count,), (count,))
    )
    tile_counts = gaussians.new_empty(count, dtype=torch.int32)
    outputs = (splats, depths, radii, tile_counts)
    project.over(count, gaussians, camera, *outputs, count, rows, width, height, TILE_WIDTH=tiling.tile_width)
    lists = bin_splats(splats, depths, tile_counts, tiling, capacity)
    stops = torch.empty_like(lists.starts)
    observed = gaussians.new_zeros(count if observe else 0, dtype=torch.uint8)
    inputs = (splats, lists.splats, lists.starts, camera)
    blend.launch(
        programs, *inputs, maps, stops, observed, tiling.count, width, height, OBSERVE=observe, **constants
    )
    return Raster(maps, radii, observed.view(torch.bool), gaussians, camera, splats, lists, stops)


def backward(raster: Raster, map_gradients: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of the packed Gaussians, and the (SCREEN_ROWS, N) statistics that guide densification."""
    rows, count = raster.gaussians.shape
    tiling, programs, constants = _blend_shape(raster.maps)
    sums = torch.zeros_like(raster.splats)
    blend_backward.launch(
        programs,
        *(raster.splats, raster.lists.splats, raster.lists.starts, raster.stops, raster.camera),
        *(raster.maps, map_gradients, sums, tiling.count, tiling.width, tiling.height),
        **constants,
    )
    gradients, screen = torch.empty_like(raster.gaussians), sums.new_empty(SCREEN_ROWS, count)
    project_backward.over(
        count,
        *(raster.gaussians, raster.camera, raster.splats, raster.radii, sums),
        *(gradients, screen, count, rows, tiling.width, tiling.height),
    )
    return gradients, screen
