"""One view as fusion sees it: its surface points, and what it says about any point in space."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.meshing.blocks import BLOCK
from vggs.meshing.depth_map import DepthMap, pixel_rays, slopes, transform


class Observation:
    """The published fusion: the nearest pixel's depth, distance along the ray, every pixel alike.

    Its maps are cropped to the pixels in use plus an empty rim, which every lookup outside lands on.
    """

    def __init__(self, view: DepthMap, voxel: float, truncation: float) -> None:
        """`view.depth` is 0 at every pixel that is left out, and positive somewhere."""
        self.voxel, self.truncation = voxel, truncation
        self.source = view
        used = view.depth > 0
        top, bottom = used.any(1).nonzero()[[0, -1], 0].tolist()
        left, right = used.any(0).nonzero()[[0, -1], 0].tolist()
        self._window = slice(top, bottom + 1), slice(left, right + 1)
        self.depth = self.cropped(view.depth)
        height, width = self.depth.shape
        camera = view.camera
        self.camera = replace(
            camera, width=width, height=height, cx=camera.cx - left + 1, cy=camera.cy - top + 1
        )
        self.inverse_depth = self.depth.reciprocal().nan_to_num_(posinf=0)
        self.slope_x, ramp_x = slopes(self.inverse_depth, camera.fx, 1)
        self.slope_y, ramp_y = slopes(self.inverse_depth, camera.fy, 0)
        self.ramp = ramp_x | ramp_y

    def cropped(self, image: Tensor) -> Tensor:
        return pad(image[..., self._window[0], self._window[1]], (1, 1, 1, 1))

    def surface_points(self) -> Tensor:
        """(3, N) world points on the surface: one a pixel, and more where pixels lie over a block apart."""
        camera, device = self.camera, self.depth.device
        pixel = ((self.depth > 0) & ~self.ramp).flatten().nonzero()[:, 0]
        ray_x, ray_y = (ray.expand_as(self.depth).take(pixel) for ray in pixel_rays(camera, device))
        maps = self.inverse_depth, self.slope_x, self.slope_y
        inverse, slope_x, slope_y = (values.take(pixel) for values in maps)
        spacing = inverse * (0.75 * BLOCK * self.voxel)
        across = (slope_x.abs() / inverse).add_(1 / camera.fx).div_(spacing).ceil_()
        down = (slope_y.abs() / inverse).add_(1 / camera.fy).div_(spacing).ceil_()

        wide = (across * down > 1).nonzero()[:, 0]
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
        return transform(np.linalg.inv(camera.world_to_camera)[:3].tolist(), local)

    def to_camera(self, points: Tensor) -> Tensor:
        return transform(self.camera.world_to_camera[:3].tolist(), points)

    def project(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel coordinates of points (3, ...) in the camera's frame."""
        inverse = local[2].clamp(min=1e-9).reciprocal_()
        column = (local[0] * inverse).mul_(self.camera.fx).add_(self.camera.cx)
        return column, inverse.mul_(local[1]).mul_(self.camera.fy).add_(self.camera.cy)

    def pixel_at(self, column: Tensor, row: Tensor) -> Tensor:
        """Flat indices into the cropped maps."""
        row = row.clamp(0, self.camera.height - 1).int()
        return column.clamp(0, self.camera.width - 1).int().add_(row, alpha=self.camera.width).long()

    def distance(self, local: Tensor) -> tuple[Tensor, Tensor]:
        """Signed distance to the surface, positive in front, and its weight, at points (3, ...)."""
        depth = self.depth.take(self.pixel_at(*self.project(local)))
        length = (local[0] * local[0]).addcmul_(local[1], local[1]).addcmul_(local[2], local[2]).sqrt_()
        distance = (depth / local[2].clamp(min=1e-9)).sub_(1).mul_(length)
        weight = (distance + self.truncation).sign_().clamp_(min=0).mul_(depth.sign_())
        return distance.clamp_(-self.truncation, self.truncation), weight

    def planes(self) -> Tensor:
        """(4, H, W) each pixel's tangent plane: its unit normal, facing the camera, and its distance."""
        ray_x, ray_y = pixel_rays(self.camera, self.depth.device)
        x, y = self.slope_x * self.camera.fx, self.slope_y * self.camera.fy
        z = self.inverse_depth.addcmul(x, ray_x, value=-1).addcmul_(y, ray_y, value=-1)
        offset = (x * x).addcmul_(y, y).addcmul_(z, z).rsqrt_().nan_to_num_(posinf=0)
        return torch.stack([x, y, z, -torch.ones_like(z)]).mul_(-offset)

    def facing(self, planes: Tensor) -> Tensor:
        """(H, W) cosine between each pixel's ray and its normal."""
        ray_x, ray_y = pixel_rays(self.camera, self.depth.device)
        return (ray_x**2 + (ray_y**2 + 1)).rsqrt_().mul_(planes[3]).mul_(self.inverse_depth)

    def drop_edge_on(self, angle_deg: float) -> None:
        keep = (self.facing(self.planes()) > math.cos(math.radians(angle_deg))) & ~self.ramp
        self.depth = self.depth * keep
