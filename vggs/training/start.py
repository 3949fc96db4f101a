"""The Gaussians that training starts from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from vggs.arguments.optimization import OptimizationParams
from vggs.scene.camera import Camera, transform
from vggs.scene.gaussians import Gaussians
from vggs.scene.surface import Surface, resample_surface
from vggs.training.targets import neighbours_of
from vggs.training.views import TrainingView, load_photo

_NEIGHBOURS = 3
"""A round Gaussian's size comes from this many nearest points."""
_SMALLEST_SQUARED_SCALE = 1e-7
"""For points that coincide."""
_DISC_RADIUS = 1.0
"""Sigma over the spacing. Smaller discs let a little of what is behind them into the depth."""
_DISC_THICKNESS = 0.01
"""Over its radius."""
_MOST_STRETCH = 4.0
"""A disc on a slope grows along it, up to this many times, to cover its cell."""
_CLEARLY_BETTER = 1.1
"""Near a seam both views keep their discs, so that no gap opens."""


def round_gaussians(points: np.ndarray, colors: np.ndarray, opacity: float, sh_degree: int) -> Gaussians:
    """Each as large as the root mean square distance to its 3 nearest points."""
    from scipy.spatial import KDTree

    distances = KDTree(points, balanced_tree=False).query(points, _NEIGHBOURS + 1, workers=-1)[0][:, 1:]
    squared = np.mean(np.nan_to_num(distances, posinf=0) ** 2, 1).clip(_SMALLEST_SQUARED_SCALE)
    means, scales = torch.tensor(points).float(), torch.tensor(squared).sqrt().float()[:, None].expand(-1, 3)
    upright = torch.tensor([1.0, 0, 0, 0]).expand(len(points), 4)
    return Gaussians.from_colors(means, scales, upright, opacity, torch.tensor(colors) / 255, sh_degree)


@dataclass(frozen=True)
class _Samples:
    """A view's surface on a grid with one cell for each disc. Vectors are (3, h, w), in the world's frame."""

    camera: Camera
    depth: Tensor
    rays: Tensor
    normal: Tensor
    facing: Tensor
    quality: Tensor
    """How densely and how surely the view sees each cell."""

    @classmethod
    def of(cls, surface: Surface, camera: Camera) -> "_Samples":
        surface = resample_surface(surface, camera)
        depth = surface.depth
        rays = transform(camera.rotation.T, camera.torch_points(torch.ones_like(depth)))
        normal = transform(camera.rotation.T, surface.normal)
        facing = (normalize(rays, dim=0) * normal).sum(0).abs()
        quality = torch.where(depth > 0, surface.weight * facing * (camera.fx / depth) ** 2, 0)
        return cls(camera, depth, rays, normal, facing, quality)

    @cached_property
    def points(self) -> Tensor:
        return self.camera.torch_unproject(self.depth)

    def is_better_seen_by(self, other: "_Samples", tolerance_cells: float) -> Tensor:
        camera = other.camera
        column, row, z = camera.torch_project(self.points)
        lands = (z > 0) & (column >= 1) & (column < camera.width - 1) & (row >= 1) & (row < camera.height - 1)
        cell = torch.where(lands, row.long() * camera.width + column.long(), 0)
        # The other view sees the same surface there, or sees through it.
        is_unhidden = other.depth.take(cell) > z - tolerance_cells * z / camera.fx
        return lands & is_unhidden & (other.quality.take(cell) > _CLEARLY_BETTER * self.quality)


def _disc_rotations(normals: Tensor, tilts: Tensor) -> Tensor:
    """(N, 4) quaternions that take z to (3, N) `normals`, and x to the part of `tilts` across them."""
    nx, ny, nz = normals * torch.where(normals[2] < 0, -1, 1)
    # The shortest turn from z to the normal, after a turn about z.
    lift = (nx * tilts[0] + ny * tilts[1]) / (1 + nz) + tilts[2]
    half_angle = torch.atan2(tilts[1] - ny * lift, tilts[0] - nx * lift) / 2
    cos, sin = half_angle.cos(), half_angle.sin()
    return normalize(
        torch.stack([(1 + nz) * cos, nx * sin - ny * cos, nx * cos + ny * sin, (1 + nz) * sin], 1)
    )


def surface_gaussians(
    views: list[TrainingView], surfaces: Iterable[Surface], params: OptimizationParams, sh_degree: int
) -> Gaussians:
    """Flat, opaque discs on each part of the surface, from the view that sees it best."""
    spacing = params.surface_spacing
    grids = [
        _Samples.of(surface, view.camera.reduced(spacing))
        for view, surface in zip(views, surfaces, strict=True)
    ]
    parts = []
    for view, grid, neighbours in zip(
        views, grids, neighbours_of([view.camera for view in views], params, 180), strict=True
    ):
        kept = grid.depth > 0
        for other in neighbours:
            kept &= ~grid.is_better_seen_by(grids[other], params.surface_tolerance / spacing)
        cells = kept.flatten().nonzero()[:, 0]
        radius = _DISC_RADIUS * grid.depth / grid.camera.fx
        scales = torch.stack(
            [radius / grid.facing.clamp(min=1 / _MOST_STRETCH), radius, _DISC_THICKNESS * radius]
        )
        photo = load_photo(view.source, grid.camera, cells.device)
        means, scales, normals, rays, colors = (
            each.flatten(1).index_select(1, cells)
            for each in (grid.points, scales, grid.normal, grid.rays, photo)
        )
        rotations = _disc_rotations(normals, rays)
        parts.append(
            Gaussians.from_colors(
                means.T, scales.T, rotations, params.surface_opacity, colors.T, sh_degree
            ).packed
        )
    return Gaussians(torch.cat(parts, 1))
