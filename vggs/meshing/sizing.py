"""The depth range and the voxel size, from the data and the memory at hand."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad

from vggs.arguments.meshing import MeshParams
from vggs.meshing.background import surroundings_depth
from vggs.meshing.depth_map import DepthMap
from vggs.meshing.grid import Grid
from vggs.scene.subject import find_subject
from vggs.scene.surface import STEEPEST_SLOPE
from vggs.utils.devices import total_memory
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_SAMPLES_PER_VIEW = 10_000
"""The pixels that the choices are made from."""
_SKY = 12.0
"""Depth this many times that of the nearest fifth of the pixels is sky, or as good as."""
_AREA_BUDGET = 4.0
"""The surface may be this many times as large as it would be if every pixel were the typical one."""
_ALWAYS_KEPT = 0.85
"""The nearest share of the pixels, which the budget never cuts: the voxel grows instead."""
_PIXELS_PER_VOXEL = 1.1
"""On the subject."""
_FULL_DETAIL_PIXELS = 600_000
"""Depth is seldom sharp to the pixel in larger maps, so there a voxel spans more of them."""
_FINEST_DISPARITY_PX = 0.15
"""No voxel is finer than the depth that shifts a point by this much between the outermost cameras."""
_NARROW_PIXELS_PER_VOXEL = 2.5
"""The most that this rule asks for."""
_CELLS_PER_PIXEL = 1.25
"""The mesh gets at most this many voxel-sized patches for each pixel of all the maps."""
_GRID_REACH = 1 << 19
"""Voxels from the origin that single precision can still divide."""
_BYTES_PER_PIXEL = 100
"""Peak memory for each pixel of the depth maps."""
_BYTES_PER_CELL = 250
"""Peak memory for each voxel-sized patch of surface."""


class _Samples(NamedTuple):
    """A regular subset of all views' pixels."""

    depth: np.ndarray
    width: np.ndarray
    """A pixel's width at that depth."""
    area: np.ndarray
    """A pixel's area on the surface."""
    pixels: np.ndarray
    """How many pixels the sample stands for."""
    view: np.ndarray
    points: np.ndarray

    def where(self, chosen: np.ndarray) -> "_Samples":
        return _Samples(*(values[chosen] for values in self))


def _sample_view(index: int, view: DepthMap) -> _Samples:
    camera = view.camera
    stride = max(1, math.isqrt(int(view.depth.count_nonzero()) // _SAMPLES_PER_VIEW))
    while not view.depth[::stride, ::stride].any():
        stride -= 1
    padded = pad(view.depth, (1, 1, 1, 1))
    cross = [
        padded[top : top + camera.height : stride, left : left + camera.width : stride]
        for top, left in ((1, 1), (1, 0), (1, 2), (0, 1), (2, 1))
    ]
    grids = torch.stack(cross).cpu().numpy()
    rows, columns = np.nonzero(grids[0])
    depth, *beside = grids[:, rows, columns].astype(np.float64)
    width = depth / math.sqrt(camera.fx * camera.fy)
    steps = (np.abs(beside - depth) / width).reshape(2, 2, -1)
    joined = steps < STEEPEST_SLOPE
    stretch2 = 1 + (((steps * joined).sum(1) / joined.sum(1).clip(1)) ** 2).sum(0)
    x, y = (columns * stride + 0.5 - camera.cx) / camera.fx, (rows * stride + 0.5 - camera.cy) / camera.fy
    points = (np.stack([x * depth, y * depth, depth], 1) - camera.translation) @ camera.rotation
    counts, indices = np.full(len(depth), stride**2), np.full(len(depth), index)
    return _Samples(depth, width, width**2 * np.sqrt(stretch2), counts, indices, points)


def _depth_limit(samples: _Samples) -> float:
    """Everything but the sky, and the few far pixels that would make most of the mesh (an endless floor)."""
    sky = _SKY * float(np.quantile(samples.depth, 0.2))
    samples = samples.where(samples.depth <= sky)
    order = samples.depth.argsort()
    budget = _AREA_BUDGET * np.median(samples.area) * samples.pixels.sum()
    affordable = np.searchsorted((samples.area * samples.pixels)[order].cumsum(), budget)
    if affordable == len(order):
        return min(sky, 1.25 * float(samples.depth.max()))
    return float(samples.depth[order[max(int(affordable), int(_ALWAYS_KEPT * len(order)))]])


def _report_cut(samples: _Samples, max_depth: float, scale: float) -> None:
    far = samples.where(samples.depth > max_depth)
    if (share := far.pixels.sum() / samples.pixels.sum()) >= 0.001:
        log.info(
            f"left out the background beyond depth {max_depth / scale:.4g} ({share:.1%} of the pixels); "
            f"--max_depth {1.05 * np.quantile(far.depth, 0.9) / scale:.3g} keeps most of it"
        )


def _surface_area(samples: _Samples) -> float:
    """The area of the views' union: a patch of space counts once, for the view that sees most of it."""
    size = 4 * np.median(np.sqrt(samples.area * samples.pixels))
    cells = np.floor(samples.points / size).astype(np.int64) @ np.array([1 << 42, 1 << 21, 1])
    cell = np.unique(cells, return_inverse=True)[1]
    views = samples.view.max() + 1
    pairs, pair = np.unique(cell * views + samples.view, return_inverse=True)
    largest = np.zeros(cell.max() + 1)
    np.maximum.at(largest, pairs // views, np.bincount(pair, samples.area * samples.pixels))
    return float(largest.sum())


def memory_bytes(device: torch.device) -> int:
    """What meshing may use: half of the memory, by its total so that the choice is repeatable."""
    return total_memory(device) // 2


def fitting_stride(views: Sequence[DepthMap]) -> int:
    """1, unless the maps are so many and so large that only some of their pixels fit in memory."""
    needed = _BYTES_PER_PIXEL * sum(view.depth.numel() for view in views)
    stride = math.ceil(math.sqrt(needed / memory_bytes(views[0].depth.device)))
    if stride > 1:
        log.warning(f"the depth maps are fused at 1/{stride} of their size, to fit in memory")
    return stride


def _pixels_per_voxel(views: Sequence[DepthMap], depth: float) -> float:
    """About one; more in large maps, and where the cameras are too close together to resolve that depth."""
    size = float(np.median([view.depth.numel() for view in views]))
    pixels = _PIXELS_PER_VOXEL * max(1, size / _FULL_DETAIL_PIXELS) ** (1 / 3)
    if baseline := float(np.linalg.norm(np.ptp([view.camera.center for view in views], axis=0))):
        return max(pixels, min(_FINEST_DISPARITY_PX * depth / baseline, _NARROW_PIXELS_PER_VOXEL))
    return pixels


def choose_grid(
    views: Sequence[DepthMap], params: MeshParams, scale: float, bounds: np.ndarray | None
) -> tuple[Grid, float, float]:
    """The grid and the depth limit, as given or from the data, and the surface's rough area on the lattice.

    All are in the normalised frame.

    Args:
        views: with depth 0 at the pixels that are left out, and positive somewhere.
        scale: normalised units in one of the user's.
    """
    sampled = [_sample_view(index, view) for index, view in enumerate(views)]
    samples = _Samples(*(np.concatenate(values) for values in zip(*sampled, strict=True)))
    is_open = bounds is None and all(view.mask is None for view in views)
    if params.max_depth:
        max_depth = params.max_depth * scale
    else:
        max_depth = _depth_limit(samples)
        if params.cut_background and is_open:
            max_depth = min(max_depth, surroundings_depth(views))
        _report_cut(samples, max_depth, scale)
        samples = samples.where(samples.depth <= max_depth)
    grid = Grid(0.0)
    if params.plane_fusion and not params.voxel_size and is_open:
        weights = [
            (view.depth <= max_depth) * (1.0 if view.weight is None else view.weight) for view in views
        ]
        grid = Grid(
            0.0, find_subject([view.camera for view in views], [view.depth for view in views], weights)
        )
    points = torch.from_numpy(samples.points.T)
    coarseness = grid.coarseness(points).numpy()
    # Voxels are longer along the radius than across it.
    samples = samples._replace(points=grid.to_lattice(points).T.numpy(), area=samples.area / coarseness**1.5)
    area, memory = _surface_area(samples), memory_bytes(views[0].depth.device)
    smallest = max(
        math.sqrt(area * _BYTES_PER_CELL / memory), float(np.abs(samples.points).max()) / _GRID_REACH
    )
    if params.voxel_size:
        if params.voxel_size * scale < smallest:
            raise VggsError(
                f"voxel_size {params.voxel_size:g} is too fine: the mesh itself would not fit in the "
                f"{memory / 2**30:.1f} GB that meshing may use; "
                f"use {1.01 * smallest / scale:.3g} or more, or leave it unset"
            )
        return Grid(params.voxel_size * scale), max_depth, area
    if bounds is not None and params.bounds_voxels:
        voxel = np.ptp(bounds, axis=0).max() / params.bounds_voxels
        if voxel < smallest:
            log.warning(
                f"the voxel is {smallest / voxel:.2f} times what --bounds_voxels asks, to fit in memory"
            )
    else:
        subject = samples.where(coarseness == coarseness.min()) if (coarseness == 1).any() else samples
        voxel = np.median(subject.width) * _pixels_per_voxel(views, float(np.median(subject.depth)))
        voxel = max(voxel, math.sqrt(area / (_CELLS_PER_PIXEL * samples.pixels.sum())))
    return replace(grid, voxel=float(max(voxel, smallest))), max_depth, area
