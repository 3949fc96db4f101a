"""One view as fusion sees it: its surface points, and what it says about any point in space."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.arguments.meshing import MeshParams
from vggs.meshing.blocks import BLOCK
from vggs.meshing.depth_map import DepthMap, smoothed
from vggs.meshing.indexing import pick, pick_columns, true_at
from vggs.scene.camera import transform
from vggs.scene.surface import depth_slopes, tangent_planes

_MOST_SMOOTHING_PASSES = 8
_WIDEST_VOXEL_PX = 32


class Opinion(NamedTuple):
    """What a view says about vertices; each field is (V,)."""

    distance: Tensor
    """From the view's surface."""
    support: Tensor
    """The pixel's weight where that surface is within the truncation, else 0."""
    opposition: Tensor
    """The pixel's weight where the view sees through the vertex; minus that where it is a hidden double."""


class Observation(ABC):
    """Its maps are cropped to the pixels in use plus an empty rim, which every lookup outside lands on."""

    def __init__(self, view: DepthMap, voxel: float, params: MeshParams, blur_voxels: float = 0.0) -> None:
        """`view.depth` is 0 at every pixel that is left out, and positive somewhere."""
        self.voxel, self.truncation = voxel, params.truncation_voxels * voxel
        used = view.depth > 0
        top, bottom = used.any(1).nonzero()[[0, -1], 0].tolist()
        left, right = used.any(0).nonzero()[[0, -1], 0].tolist()
        self._window = slice(top, bottom + 1), slice(left, right + 1)
        self._color = view.color[:, self._window[0], self._window[1]].contiguous()
        inverse = self.cropped(view.depth).reciprocal_().nan_to_num_(posinf=0)
        height, width = inverse.shape
        camera = view.camera
        self.camera = replace(
            camera, width=width, height=height, cx=camera.cx - left + 1, cy=camera.cy - top + 1
        )
        self.voxel_px = voxel * camera.fx * float(used.count_nonzero() / view.depth.sum())
        self.voxel_px = min(self.voxel_px, _WIDEST_VOXEL_PX)
        # Each pass adds half a squared pixel of variance.
        for _ in range(min(round(2 * (blur_voxels * self.voxel_px) ** 2), _MOST_SMOOTHING_PASSES)):
            inverse = smoothed(smoothed(inverse, camera.fx, 1), camera.fy, 0)
        self.inverse_depth = inverse
        self._slope_x, edge_x, ramp_x = depth_slopes(inverse, camera.fx, 1)
        self._slope_y, edge_y, ramp_y = depth_slopes(inverse, camera.fy, 0)
        self.edges = edge_x | edge_y
        self.solid = (inverse > 0) & ~(ramp_x | ramp_y)
        if params.use_depth_filter:
            self.solid &= self.facing(self.planes()) > math.cos(math.radians(params.depth_filter_angle))

    @abstractmethod
    def distance(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """Signed distance to the surface, positive in front, and its weight, at camera points (3, ...)."""

    @abstractmethod
    def opinion(self, local: Tensor, pixel: Tensor, normals: Tensor) -> Opinion:
        """On vertices (3, V) in the camera's frame, which lie on `pixel` and have world normals (3, V)."""

    def cropped(self, image: Tensor) -> Tensor:
        return pad(image[self._window], (1, 1, 1, 1))

    def planes(self) -> Tensor:
        """(4, H, W) each pixel's tangent plane: its unit normal, facing the camera, and its distance."""
        return tangent_planes(self.inverse_depth, self._slope_x, self._slope_y, self.camera)

    def facing(self, planes: Tensor) -> Tensor:
        """(H, W) cosine between each pixel's ray and its normal."""
        ray_x, ray_y = self.camera.torch_rays(planes.device)
        return (ray_x * ray_x + (ray_y * ray_y + 1)).rsqrt_().mul_(planes[3]).mul_(self.inverse_depth)

    def surface_points(self) -> Tensor:
        """(3, N) world points on the surface: one a pixel, and more where pixels lie about a block apart."""
        camera, device = self.camera, self.solid.device
        pixel = true_at(self.solid)
        ray_x, ray_y = (pick(ray.expand_as(self.solid).flatten(), pixel) for ray in camera.torch_rays(device))
        inverse, slope_x, slope_y = (
            pick(values, pixel) for values in (self.inverse_depth, self._slope_x, self._slope_y)
        )
        spacing = inverse * (0.75 * BLOCK * self.voxel)
        across = (slope_x.abs() / inverse).add_(1 / camera.fx).div_(spacing).ceil_()
        down = (slope_y.abs() / inverse).add_(1 / camera.fy).div_(spacing).ceil_()

        wide = true_at(across * down > 1)
        counts = (across[wide] * down[wide]).long()
        source = torch.repeat_interleave(counts)
        number = torch.arange(len(source), device=device) - (counts.cumsum(0) - counts)[source]
        source = wide[source]
        across, down = across[source], down[source]
        shift_x = (number % across + 0.5) / across - 0.5
        shift_y = (number // across + 0.5) / down - 0.5
        shifted = inverse[source] + slope_x[source] * shift_x + slope_y[source] * shift_y

        depth = torch.cat([inverse, shifted]).reciprocal_()
        x = torch.cat([ray_x, ray_x[source] + shift_x / camera.fx])
        y = torch.cat([ray_y, ray_y[source] + shift_y / camera.fy])
        local = torch.stack([x * depth, y * depth, depth])
        return transform(np.linalg.inv(camera.world_to_camera), local)

    def to_camera(self, points: Tensor) -> Tensor:
        return transform(self.camera.world_to_camera, points)

    def project(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel coordinates of points (3, ...) in the camera's frame."""
        inverse = local[2].clamp(min=1e-9).reciprocal_()
        column = (local[0] * inverse).mul_(self.camera.fx).add_(self.camera.cx)
        return column, inverse.mul_(local[1]).mul_(self.camera.fy).add_(self.camera.cy)

    def pixel_at(self, column: Tensor, row: Tensor) -> Tensor:
        """Flat indices into the cropped maps."""
        row = row.clamp(0, self.camera.height - 1).long()
        return column.clamp(0, self.camera.width - 1).long().add_(row, alpha=self.camera.width)

    def colors_at(self, column: Tensor, row: Tensor) -> Tensor:
        """(3, V) colours of the nearest pixels."""
        _, height, width = self._color.shape
        row, column = (row - 1).clamp_(0, height - 1).long(), (column - 1).clamp_(0, width - 1).long()
        return pick_columns(self._color, column.add_(row, alpha=width))


class RayObservation(Observation):
    """The published fusion: the nearest pixel's depth, distance along the ray, and every pixel alike."""

    def __init__(self, view: DepthMap, voxel: float, params: MeshParams) -> None:
        super().__init__(view, voxel, params)
        self._depth = self.cropped(view.depth)
        if params.use_depth_filter:
            self._depth *= self.solid

    def _along_ray(self, local: Tensor, pixel: Tensor) -> tuple[Tensor, Tensor]:
        depth = pick(self._depth, pixel)
        length = (local[0] * local[0]).addcmul_(local[1], local[1]).addcmul_(local[2], local[2]).sqrt_()
        distance = (depth / local[2].clamp(min=1e-9)).sub_(1).mul_(length)
        weight = (distance + self.truncation).sign_().clamp_(min=0).mul_(depth.sign_())
        return distance.clamp_(-self.truncation, self.truncation), weight

    def distance(self, local: Tensor) -> tuple[Tensor, Tensor]:
        return self._along_ray(local, self.pixel_at(*self.project(local)))

    def opinion(self, local: Tensor, pixel: Tensor, normals: Tensor) -> Opinion:
        distance, weight = self._along_ray(local, pixel)
        support = weight * (distance < self.truncation)
        return Opinion(distance, support, weight - support)
