"""Our recipe's start: flat discs on the views' surfaces, fine on the subject and coarse around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize

from vggs.arguments.optimization import OptimizationParams
from vggs.scene.camera import Camera, transform
from vggs.scene.gaussians import Gaussians
from vggs.scene.subject import find_subject
from vggs.scene.surface import Surface, resample_surface
from vggs.training.targets import neighbours_of
from vggs.training.views import TrainingView
from vggs.utils.filters import dilated

_DISC_RADIUS = 0.7
"""Sigma over the spacing. Wider discs hide their neighbours, and narrower ones let through what is behind."""
_DISC_THICKNESS = 0.01
"""Over its radius."""
_MOST_STRETCH = 4.0
"""A disc on a slope grows along it, up to this many times, to cover its cell."""
_CLEARLY_BETTER = 1.1
"""Near a seam both views keep their discs, so that no gap opens."""
_COARSER = 4
"""The surroundings' discs are this many times as far apart as the subject's."""
_SAME_SURFACE_PX = 2.0
"""Depths this close, in widths of a training pixel, are one surface."""
_BEHIND_CELLS = 4
"""The background is carried this many coarse cells on behind an outline."""
_OUTLINE = 1.15
"""An outline has a background at least this many times as far."""


@dataclass(frozen=True)
class _Cells:
    """A view on a grid with one cell for each disc. Vectors are (3, h, w), in the world's frame."""

    camera: Camera
    depth: Tensor
    """A guess where the surface is unknown, since every pixel of the photo needs something to show it."""
    is_known: Tensor
    rays: Tensor
    normal: Tensor
    facing: Tensor
    quality: Tensor
    """How densely and how surely the view sees each cell; 0 for a guess."""

    @classmethod
    def of(cls, surface: Surface, camera: Camera) -> "_Cells":
        surface = resample_surface(surface, camera)
        is_known = surface.depth > 0
        # What the photos do not confirm is mostly background, so farther pixels have more say.
        weight = surface.depth.square()[None]
        depth = 1 / _spread(surface.depth[None], weight)[0].clamp(min=1e-6)
        rays = transform(camera.rotation.T, camera.torch_points(torch.ones_like(depth)))
        normal = torch.where(is_known, transform(camera.rotation.T, surface.normal), -normalize(rays, dim=0))
        facing = (normalize(rays, dim=0) * normal).sum(0).abs()
        quality = is_known * surface.weight * facing * (camera.fx / depth) ** 2
        return cls(camera, depth, is_known, rays, normal, facing, quality)

    @cached_property
    def points(self) -> Tensor:
        return self.camera.torch_unproject(self.depth)

    def is_better_seen_by(self, other: "_Cells", tolerance_cells: float) -> Tensor:
        camera = other.camera
        column, row, z = camera.torch_project(self.points)
        lands = (z > 0) & (column >= 1) & (column < camera.width - 1) & (row >= 1) & (row < camera.height - 1)
        cell = torch.where(lands, row.long() * camera.width + column.long(), 0)
        # The other view sees the same surface there, or sees through it.
        is_unhidden = other.depth.take(cell) > z - tolerance_cells * z / camera.fx
        return lands & is_unhidden & (other.quality.take(cell) > _CLEARLY_BETTER * self.quality)

    def behind_outlines(self, colors: Tensor) -> tuple["_Cells", Tensor, Tensor]:
        """The background, carried on behind what hides it: its cells, which of them exist, and their colours.

        A new viewpoint looks round each outline, and would see black there.
        """
        reach = _BEHIND_CELLS // 2
        farthest, nearest = dilated(self.depth, reach), -dilated(-self.depth, 1)
        is_background = (nearest > 0.9 * farthest) & dilated(farthest > _OUTLINE * self.depth, _BEHIND_CELLS)
        is_background |= ~dilated(self.is_known, 1)
        normal, zeros = -normalize(self.rays, dim=0), torch.zeros_like(farthest)
        cells = replace(self, depth=1.05 * farthest, normal=normal, facing=zeros + 1, quality=zeros)
        weight = is_background[None].float()
        return cells, dilated(is_background, _BEHIND_CELLS) & ~is_background, _spread(colors * weight, weight)

    def resampled(self, maps: Tensor) -> Tensor:
        return interpolate(maps[None], self.depth.shape, mode="bilinear", antialias=True)[0]

    def discs(self, kept: Tensor, colors: Tensor, opacity: float, sh_degree: int) -> Gaussians:
        radius = _DISC_RADIUS * self.depth / self.camera.fx
        stretched = radius / self.facing.clamp(min=1 / _MOST_STRETCH)
        scales, cells = (
            torch.stack([stretched, radius, _DISC_THICKNESS * radius]),
            kept.flatten().nonzero()[:, 0],
        )
        means, scales, normals, rays, colors = (
            each.flatten(1).index_select(1, cells)
            for each in (self.points, scales, self.normal, self.rays, colors)
        )
        return Gaussians.from_colors(
            means.T, scales.T, _disc_rotations(normals, rays), opacity, colors.T, sh_degree
        )


def _spread(weighted: Tensor, weight: Tensor) -> Tensor:
    """(C, h, w) `weighted` / `weight`; where the weight is 0, the same of ever wider neighbourhoods."""
    own = weighted / weight.clamp(min=1e-30)
    if max(weight.shape) == 1:
        return own
    wider = _spread(*(avg_pool2d(each, 2, ceil_mode=True) for each in (weighted, weight)))
    return torch.where(weight > 0, own, interpolate(wider[None], own.shape[1:], mode="bilinear")[0])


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
    views: Sequence[TrainingView], surfaces: Sequence[Surface], params: OptimizationParams, sh_degree: int
) -> Gaussians:
    """Each part of the scene gets its discs from the view that sees it best."""
    spacings = params.surface_spacing, _COARSER * params.surface_spacing
    grids = [
        [_Cells.of(surface, view.camera.reduced(each)) for each in spacings]
        for view, surface in zip(views, surfaces, strict=True)
    ]
    coarse = [cells for _, cells in grids]
    subject = find_subject(
        [cells.camera for cells in coarse],
        [cells.depth for cells in coarse],
        [cells.quality * cells.depth**2 for cells in coarse],
    )
    parts = []
    neighbours = neighbours_of([view.camera for view in views], params, 180)
    for index, (view, (fine, wide)) in enumerate(zip(views, grids, strict=True)):
        is_subject = (subject.holds(fine.points) & dilated(fine.is_known, _COARSER))[None].float()
        colors = wide.resampled(view.maps.photo)
        # The fine discs reach a little under the coarse ones, so that no gap opens between them.
        layers = [
            (fine, dilated(is_subject[0] > 0, 1), fine.resampled(view.maps.photo)),
            (wide, wide.resampled(is_subject)[0] < 0.5, colors),
            *([wide.behind_outlines(colors)] if view.source.mask is None else []),
        ]
        for cells, kept, colors in layers:
            level = int(cells is not fine)
            kept &= (cells.resampled(view.maps.photo_weight[None])[0] > 0.25) & cells.is_known.any()
            for other in neighbours[index]:
                kept &= ~cells.is_better_seen_by(grids[other][level], _SAME_SURFACE_PX / spacings[level])
            parts.append(cells.discs(kept, colors, params.surface_opacity, sh_degree).packed)
    return Gaussians(torch.cat(parts, 1))
