"""Fusion beyond the paper: each pixel is a small piece of its tangent plane, and speaks only near it.

Free space never enters the volume, so it cannot wear borders away or hang skirts from them. It votes on
the finished vertices instead.
"""

import math

import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.depth_map import DepthMap
from vggs.meshing.indexing import pick, pick_columns, true_at
from vggs.meshing.observation import Observation, Opinion
from vggs.scene.camera import transform
from vggs.scene.surface import STEEPEST_SLOPE

_BLUR_VOXELS = 0.5
"""Detail finer than the grid would only alias."""
_OVERHANG_VOXELS = 1.5
"""How far a surface is continued past its edge, so that the cells on the edge are complete."""
_OVERHANG_WEIGHT = 1e-3
_EDGE_WEIGHT = 0.2
_TAPS = [(1, 0), (0, 1), (0.7, 0.7), (0.7, -0.7), (0.35, 0), (0, 0.35)]
"""Where to look for that edge, both ways, in overhangs. The inner taps find what is a voxel thin."""
_SHADOW_BANDS = 4.0
"""A sheet that lies parallel to a view's surface, and fewer truncations behind it, is its double."""
_PARALLEL, _REVERSED = 0.7, -0.3
"""Cosines between a vertex's normal and a pixel's."""


def _dilated(image: Tensor, radius: int) -> Tensor:
    """(H, W) the largest value in each pixel's square. On a CPU, max_pool2d is many times slower."""
    for dim in (0, 1):
        source, image = image, image.clone()
        for shift in range(1, min(radius + 1, image.shape[dim])):
            size = image.shape[dim] - shift
            image.narrow(dim, 0, size).clamp_(min=source.narrow(dim, shift, size))
            image.narrow(dim, shift, size).clamp_(min=source.narrow(dim, 0, size))
    return image


def _dot(one: Tensor, other: Tensor | list[Tensor]) -> Tensor:
    return (one[0] * other[0]).addcmul_(one[1], other[1]).addcmul_(one[2], other[2])


class PlaneObservation(Observation):
    def __init__(self, view: DepthMap, voxel: float, params: MeshParams) -> None:
        super().__init__(view, voxel, params, _BLUR_VOXELS)
        self._trust = self.solid.float()
        if view.weight is not None:
            self._trust *= self.cropped(view.weight).nan_to_num_().clamp_(0, 1)
        overhang_px = max(1.0, _OVERHANG_VOXELS * self.voxel_px)
        taps = self._trust.new_tensor(_TAPS).T[..., None]
        self._steps_px = torch.cat([taps * overhang_px, taps * -overhang_px], 1)
        self._near_edge = _dilated(self.edges.byte(), math.ceil(overhang_px)).bool()
        self._nearest = _dilated(self.inverse_depth, math.ceil(overhang_px))
        planes = self.planes()
        facing = self.facing(planes).clamp_(min=1e-3)
        weight = (self._near_edge * (_EDGE_WEIGHT - 1)).add_(1).mul_(self._trust).mul_(facing)
        # The band widens where a pixel outgrows a voxel, and thins where the rays run along the surface.
        fineness = (self.inverse_depth * (voxel * self.camera.fx)).clamp_(max=1).div_(self.truncation)
        self._table = [*planes, weight, fineness.square_().div_(facing)]

    def _to_plane(self, local: Tensor, pixel: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Signed distance, its square in bands, the pixel's weight, and its normal."""
        *normal, distance, weight, per_band2 = (pick(values, pixel) for values in self._table)
        for axis in range(3):
            distance.addcmul_(normal[axis], local[axis])
        return distance, per_band2.mul_(distance).mul_(distance), weight, normal

    def _faded(self, local: Tensor, pixel: Tensor) -> tuple[Tensor, Tensor]:
        distance, bands2, weight, _ = self._to_plane(local, pixel)
        return distance, weight.mul_(bands2.sub_(1).clamp_(max=0).square_())

    def distance(self, local: Tensor) -> tuple[Tensor, Tensor]:
        column, row = self.project(local)
        pixel = self.pixel_at(column, row)
        distance, weight = self._faded(local, pixel)
        beside = true_at(pick(self._near_edge, pixel) & (weight == 0))
        pixels = self.pixel_at(
            pick(column, beside) + self._steps_px[0], pick(row, beside) + self._steps_px[1]
        )
        distances, weights = self._faded(pick_columns(local, beside), pixels)
        total = weights.sum(0)
        distance.put_(beside, (distances * weights).sum(0) / total.clamp(min=1e-20))
        return distance, weight.put_(beside, total * _OVERHANG_WEIGHT)

    def opinion(self, local: Tensor, pixel: Tensor, normals: Tensor) -> Opinion:
        distance, bands2, weight, plane = self._to_plane(local, pixel)
        normals = transform(self.camera.rotation, normals)
        alike = _dot(normals, plane)
        near = (bands2 < 1) & (weight > 0)
        # A skirt runs along the rays, so the view that made it sees it edge-on and cannot vouch for it.
        faces_view = _dot(normals, local) < local[2] / -STEEPEST_SLOPE
        # Only clear space counts, or a silhouette that is a pixel off would eat into the subject.
        seen_through = ((local[2] + self.truncation).mul_(pick(self._nearest, pixel)) < 1) & (local[2] > 0)
        doubled = (distance < 0) & (bands2 < _SHADOW_BANDS**2) & (alike > _PARALLEL)
        trust = pick(self._trust, pixel)
        supports = near & faces_view & (alike > _REVERSED)
        return Opinion(distance, trust * supports, trust * ~near * torch.where(doubled, -1, seen_through))
