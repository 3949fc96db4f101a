"""The forward and backward passes on packed tensors, outside autograd."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vggs.diff_plane_rasterization.binning import TileLists, Tiling, bin_splats
from vggs.diff_plane_rasterization.blending import blend, blend_backward
from vggs.diff_plane_rasterization.layout import DEPTH, INTRINSICS, MAPS, NORMAL, SPLAT_COLOR, SPLAT_SIZE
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
    tiling = Tiling(width, height)
    splats, depths, radii = (
        gaussians.new_empty(shape) for shape in ((count, SPLAT_SIZE), (count,), (count,))
    )
    tile_counts = gaussians.new_empty(count, dtype=torch.int32)
    outputs = (splats, depths, radii, tile_counts)
    project.over(count, gaussians, camera, *outputs, count, rows, width, height, TILE_WIDTH=tiling.tile_width)
    lists = bin_splats(splats, depths, tile_counts, tiling, capacity)
    observed = gaussians.new_zeros(count if observe else 0, dtype=torch.bool)
    return _blended(
        Raster(maps, radii, observed, gaussians, camera, splats, lists, torch.empty_like(lists.starts))
    )


def recolored(raster: Raster, colors: Tensor) -> Raster:
    """Colour and alpha of the same splats, with (N, 3) `colors` of any sign in place of their own."""
    splats = raster.splats.clone()
    splats[:, SPLAT_COLOR : SPLAT_COLOR + 3] = colors
    maps, stops = torch.empty_like(raster.maps[:NORMAL]), torch.empty_like(raster.stops)
    return _blended(replace(raster, maps=maps, splats=splats, stops=stops, observed=raster.observed[:0]))


def _blended(raster: Raster) -> Raster:
    tiling, programs, constants = _blend_shape(raster.maps)
    blend.launch(
        programs,
        *(raster.splats, raster.lists.splats, raster.lists.starts, raster.camera, raster.maps, raster.stops),
        *(raster.observed.view(torch.uint8), tiling.count, tiling.width, tiling.height),
        OBSERVE=len(raster.observed) > 0,
        **constants,
    )
    return raster


def backward(
    raster: Raster, map_gradients: Tensor, screen: Tensor, *, to_camera: bool = False, to_colors: bool = False
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gradients of the packed Gaussians and, if asked, of the camera and of `recolored`'s colours.

    `screen` (SCREEN_ROWS, N) gets the statistics that guide densification.
    """
    rows, count = raster.gaussians.shape
    tiling, programs, constants = _blend_shape(raster.maps)
    sums = torch.zeros_like(raster.splats)
    blend_backward.launch(
        programs,
        *(raster.splats, raster.lists.splats, raster.lists.starts, raster.stops, raster.camera),
        *(raster.maps, map_gradients, sums, tiling.count, tiling.width, tiling.height),
        **constants,
    )
    d_colors = None
    if to_colors:
        d_colors = sums[:, SPLAT_COLOR : SPLAT_COLOR + 3].clone()
        sums[:, SPLAT_COLOR : SPLAT_COLOR + 3].zero_()
    d_gaussians, d_camera = torch.empty_like(raster.gaussians), torch.zeros_like(raster.camera)
    project_backward.over(
        count,
        *(raster.gaussians, raster.camera, raster.splats, raster.radii, sums),
        *(d_gaussians, d_camera, screen, count, rows, tiling.width, tiling.height),
        TO_CAMERA=to_camera,
    )
    if to_camera and len(raster.maps) == MAPS:
        d_camera[INTRINSICS : INTRINSICS + 4] += _intrinsics_gradient_of_rays(raster, map_gradients[DEPTH])
    return d_gaussians, d_camera if to_camera else None, d_colors


def _intrinsics_gradient_of_rays(raster: Raster, d_depth: Tensor) -> Tensor:
    """(4,). Plane depth also depends on the intrinsics through each pixel's ray."""
    fx, fy, cx, cy = raster.camera[INTRINSICS : INTRINSICS + 4]
    rows, columns = (torch.arange(size, device=d_depth.device) + 0.5 for size in d_depth.shape)
    x, y = (columns - cx) / fx, ((rows - cy) / fy)[:, None]
    normal_x, normal_y, normal_z = raster.maps[NORMAL : NORMAL + 3]
    along = normal_x * x + normal_y * y + normal_z + 1e-8
    pull = d_depth * raster.maps[DEPTH] / torch.where(along.abs() < 1e-12, 1e-12, along)
    d_cx, d_cy = pull * normal_x / fx, pull * normal_y / fy
    return torch.stack([(d_cx * x).sum(), (d_cy * y).sum(), d_cx.sum(), d_cy.sum()])
