"""One view as fusion sees it: its surface points, and what it says about any point in space."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.arguments.meshing import MeshParams
from vggs.meshing.blocks import BLOCK, BLOCK_VOXELS, block_offsets
from vggs.meshing.depth_map import DepthMap, smoothed
from vggs.meshing.grid import Grid
from vggs.meshing.indexing import chunks, pick, pick_columns, true_at
from vggs.scene.camera import transform
from vggs.scene.surface import depth_slopes, tangent_planes

_MOST_SMOOTHING_PASSES = 8
"""Of a depth map whose pixels are far finer than the grid."""
_WIDEST_VOXEL_PX = 32
"""No filter reaches farther in a depth map than for a voxel this wide."""


class Observation(ABC):
    """Its maps are cropped to the pixels in use plus an empty rim, which every lookup outside lands on."""

    def __init__(
        self, view: DepthMap, grid: Grid, params: MeshParams, blur: tuple[float, float] = (0, 0)
    ) -> None:
        """`view.depth` is 0 at every pixel that is left out, and positive somewhere.

        Args:
            blur: of the depth, in voxels and in pixels. The wider counts.
        """
        self.grid = grid
        used = view.depth > 0
        top, bottom = used.any(1).nonzero()[[0, -1], 0].tolist()
        left, right = used.any(0).nonzero()[[0, -1], 0].tolist()
        self._window = slice(top, bottom + 1), slice(left, right + 1)
        self.colors = pad(view.color[:, *self._window].float(), (1, 1, 1, 1), "replicate").contiguous()
        inverse = self.cropped(view.depth).reciprocal_().nan_to_num_(posinf=0)
        height, width = inverse.shape
        camera = view.camera
        self.camera = replace(
            camera, width=width, height=height, cx=camera.cx - left + 1, cy=camera.cy - top + 1
        )
        typical = float(view.depth.sum() / used.count_nonzero())
        if grid.stretch:
            typical = min(typical, float(np.linalg.norm(grid.subject.center - camera.center)) + 1e-9)
        self.voxel_px = min(grid.voxel * camera.fx / typical, _WIDEST_VOXEL_PX)
        # Each pass adds half a squared pixel of variance.
        for _ in range(min(round(2 * max(blur[0] * self.voxel_px, blur[1]) ** 2), _MOST_SMOOTHING_PASSES)):
            inverse = smoothed(smoothed(inverse, camera.fx, 1), camera.fy, 0)
        self.inverse_depth = inverse
        self._slope_x, edge_x, ramp_x = depth_slopes(inverse, camera.fx, 1)
        self._slope_y, edge_y, ramp_y = depth_slopes(inverse, camera.fy, 0)
        self.edges = edge_x | edge_y
        self.solid = (inverse > 0) & ~(ramp_x | ramp_y)
        if params.use_depth_filter:
            self.solid &= self.facing(self.planes()) > math.cos(math.radians(params.depth_filter_angle))

    @abstractmethod
    def integrate(self, corners: Tensor, chosen: Tensor, sums: Tensor, weights: Tensor) -> None:
        """Add weighted signed distances, positive in front, and their weights, to the chosen (K,) blocks.

        Args:
            corners: (3, N) the lattice point of each block's first voxel.
            sums, weights: (N + 1, BLOCK_VOXELS).
        """

    @abstractmethod
    def vote(self, vertices: Tensor, normals: Tensor, voxels: Tensor, tallies: Tensor) -> None:
        """Add the view's say on vertices (3, V), which have normals (3, V) and voxel sizes (V,).

        Args:
            tallies: (7, V) the fields of `Votes`, with colours weighted, and then those weights.
        """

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
        spacing = inverse * (0.75 * BLOCK * self.grid.voxel)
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


class RayObservation(Observation):
    """The published fusion: the nearest pixel's depth, distance along the ray, and every pixel alike.

    Its grid is not stretched.
    """

    def __init__(self, view: DepthMap, grid: Grid, params: MeshParams) -> None:
        super().__init__(view, grid, params)
        self._depth, self._truncation = self.cropped(view.depth), params.truncation_voxels * grid.voxel
        if params.use_depth_filter:
            self._depth *= self.solid

    def _along_ray(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The truncated distance, its weight and the pixel of world points (3, ...)."""
        camera = self.camera
        x, y, z = camera.torch_project(points)
        pixel = (
            x.clamp(0, camera.width - 1).long().add_(y.clamp(0, camera.height - 1).long(), alpha=camera.width)
        )
        depth = pick(self._depth, pixel) * (z > 0)
        length = x.sub_(camera.cx).div_(camera.fx).square_().add_(y.sub_(camera.cy).div_(camera.fy).square_())
        distance = (depth - z).mul_(length.clamp_(max=1e12).add_(1).sqrt_())
        weight = (distance + self._truncation).sign_().clamp_(min=0).mul_(depth.sign_())
        return distance.clamp_(-self._truncation, self._truncation), weight, pixel

    def integrate(self, corners: Tensor, chosen: Tensor, sums: Tensor, weights: Tensor) -> None:
        offsets = block_offsets(BLOCK, sums.device)[:, None] * self.grid.voxel
        for part in chunks(len(chosen), BLOCK_VOXELS, sums.device):
            distance, weight, _ = self._along_ray(corners[:, chosen[part], None] + offsets)
            sums.index_add_(0, chosen[part], distance.mul_(weight))
            weights.index_add_(0, chosen[part], weight)

    def vote(self, vertices: Tensor, normals: Tensor, voxels: Tensor, tallies: Tensor) -> None:
        for part in chunks(len(voxels), 2, voxels.device):
            distance, weight, pixel = self._along_ray(vertices[:, part])
            support = weight * (distance < self._truncation)
            closeness = (distance / voxels[part]).square_().clamp_(max=50).mul_(-0.5).exp_()
            share = (closeness + 0.01) * support + 1e-8
            colors = pick_columns(self.colors, pixel) * share
            tallies[:, part] += torch.stack([*colors, closeness * support, support, weight - support, share])
