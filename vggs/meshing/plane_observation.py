"""Fusion beyond the paper: each pixel is a small piece of its tangent plane, and speaks only near it.

Free space never enters the volume, so it cannot wear borders away or hang skirts from them. It votes on
the finished vertices instead.
"""

import math

import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.blocks import BLOCK_VOXELS
from vggs.meshing.depth_map import DepthMap
from vggs.meshing.grid import Grid
from vggs.meshing.observation import Observation
from vggs.meshing.plane_kernels import WIDEST_OVERHANG, integrate_planes, vote_by_planes
from vggs.utils.filters import dilated

_BLUR_VOXELS = 0.25
"""Detail finer than the grid would only alias."""
_LARGE_PIXELS, _LARGE_BLUR_PX = 1_000_000, 0.95
"""Depth is seldom sharp to the pixel in larger maps, so theirs is blurred by at least this much."""
_OVERHANG_VOXELS = 1.5
"""How far a surface is continued past its edge, so that the cells on the edge are complete."""
_TAPS = [(1, 0), (0, 1), (0.7, 0.7), (0.7, -0.7), (0.35, 0), (0, 0.35)]
"""Where to look for that edge, both ways, in overhangs. The inner taps find what is a voxel thin."""


class PlaneObservation(Observation):
    def __init__(self, view: DepthMap, grid: Grid, params: MeshParams) -> None:
        super().__init__(
            view, grid, params, (_BLUR_VOXELS, _LARGE_BLUR_PX * (view.depth.numel() > _LARGE_PIXELS))
        )
        trust = self.solid.float()
        if view.weight is not None:
            trust *= self.cropped(view.weight).nan_to_num_().clamp_(0, 1)
        overhang_px = max(1.0, _OVERHANG_VOXELS * self.voxel_px)
        taps = trust.new_tensor(_TAPS) * overhang_px
        self._taps = torch.cat([taps, -taps])
        near_edge = dilated(self.edges, math.ceil(overhang_px * (WIDEST_OVERHANG if grid.stretch else 1)))
        nearest = dilated(self.inverse_depth, math.ceil(overhang_px))
        planes = self.planes()
        facing = self.facing(planes).clamp_(min=1e-3)
        maps, camera = torch.stack([*planes, trust * facing, facing, near_edge, trust, nearest]), self.camera
        lens = [*camera.world_to_camera[:3].ravel(), camera.fx, camera.fy, camera.cx, camera.cy]
        self._view = maps, camera.width, camera.height, maps.new_tensor(lens)
        self._truncation_voxels = float(params.truncation_voxels)

    def integrate(self, corners: Tensor, chosen: Tensor, sums: Tensor, weights: Tensor) -> None:
        grid = self.grid
        layout = sums.new_tensor([*grid.subject.center, grid.subject.radius, grid.stretch, grid.voxel])
        integrate_planes.over(
            len(chosen) * BLOCK_VOXELS,
            *self._view,
            layout,
            self._truncation_voxels,
            self._taps,
            len(self._taps),
            corners,
            corners.shape[1],
            chosen.int(),
            len(chosen),
            sums,
            weights,
        )

    def vote(self, vertices: Tensor, normals: Tensor, voxels: Tensor, tallies: Tensor) -> None:
        count = len(voxels)
        vote_by_planes.over(
            count,
            *self._view,
            self.colors,
            self._truncation_voxels,
            vertices,
            normals,
            voxels,
            count,
            tallies,
        )
