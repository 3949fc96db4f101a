"""From depth maps to a coloured mesh: choose the grid, fuse, march, vote, and remove floaters."""

import math
from dataclasses import replace

import numpy as np
import torch

from vggs.arguments.meshing import MeshParams
from vggs.meshing.depth_map import DepthMap
from vggs.meshing.grid import Grid
from vggs.meshing.mesh import Mesh
from vggs.meshing.observation import RayObservation
from vggs.meshing.pieces import without_floaters
from vggs.meshing.plane_observation import PlaneObservation
from vggs.meshing.sizing import choose_grid, fitting_stride
from vggs.meshing.trimming import VotedMesh, trim
from vggs.meshing.volume import fuse
from vggs.meshing.votes import count_votes, vertex_normals
from vggs.scene.camera import Frame
from vggs.utils.errors import VggsError
from vggs.utils.log import log

__all__ = ["DepthMap", "Mesh", "extract_mesh"]

_EMPTY = "the mesh is empty: "
"""How each such error starts."""
_NEAREST, _FARTHEST = 1e-3, 1e5
"""In the normalised frame. A plane seen edge-on can render any depth at all."""
_TRIANGLES_PER_CELL = 3.5
"""A generous guess for each voxel-sized patch: two along the grid, and more where slanted or rough."""
_TRIAL_STRIDE = 4
"""A trial fuses at this many times the voxel, from one pixel in so many along each side."""
_SPARE = 1.15
"""A finer grid finds more roughness, and more sheets where views disagree."""


@torch.no_grad()
def extract_mesh(
    depth_maps: list[DepthMap], params: MeshParams, frame: Frame, bounds: np.ndarray | None = None
) -> tuple[Mesh, Mesh]:
    """The fused surface in the user's frame: raw, and with floaters removed.

    Args:
        params: its lengths are in the user's units.
        bounds: (2, 3) low and high corners to crop to, in the normalised frame.
    """
    stride = fitting_stride(depth_maps)
    maps = [_masked(view.strided(stride), bounds) for view in depth_maps]
    maps = _within(maps, params.max_depth and params.max_depth * frame.scale)
    grid, max_depth, area = choose_grid(maps, params, frame.scale, bounds)
    maps = _within(maps, max_depth)
    budget = math.inf if params.voxel_size else params.max_triangles or math.inf
    voxel = _fitting_voxel(maps, grid, area, budget, params)
    while True:
        log.info(f"fusing at voxel size {voxel / frame.scale:.4g}, up to depth {max_depth / frame.scale:.4g}")
        raw = _surface(maps, replace(grid, voxel=voxel), params)
        if not len(raw.faces):
            raise VggsError(_EMPTY + "the depth maps give no surface; try a smaller --voxel_size")
        clean = without_floaters(raw, voxel, params)
        if len(clean.faces) <= budget:
            return _to_host(raw, frame), _to_host(clean, frame)
        log.info(f"{len(clean.faces):,} triangles are more than --max_triangles {budget}")
        voxel *= math.sqrt(math.sqrt(_SPARE) * len(clean.faces) / budget)
        del raw, clean


def _fitting_voxel(maps: list[DepthMap], grid: Grid, area: float, budget: float, params: MeshParams) -> float:
    """The grid's voxel, or a wider one if a coarse trial shows that it would give over `budget` triangles."""
    voxel = grid.voxel
    guess = math.sqrt(_TRIANGLES_PER_CELL * area / budget)
    if guess <= voxel:
        return voxel
    small = [view for view in (view.strided(_TRIAL_STRIDE) for view in maps) if view.depth.any()]
    triangles = len(_surface(small, replace(grid, voxel=_TRIAL_STRIDE * guess), params).faces) if small else 0
    fitting = _TRIAL_STRIDE * guess * math.sqrt(_SPARE * triangles / budget)
    if fitting > voxel:
        log.info(
            f"the voxel is {fitting / voxel:.2f} times as wide as it could be, for --max_triangles {budget}"
        )
    return max(voxel, fitting)


def _surface(maps: list[DepthMap], grid: Grid, params: MeshParams) -> VotedMesh:
    kind = PlaneObservation if params.plane_fusion else RayObservation
    views = [kind(view, grid, params) for view in maps]
    vertices, faces = fuse(views, grid, params.truncation_voxels)
    normals = vertex_normals(vertices, faces)
    mesh = VotedMesh(vertices, faces, count_votes(views, vertices, normals))
    return trim(mesh, normals, views) if params.plane_fusion else mesh


def _masked(view: DepthMap, bounds: np.ndarray | None) -> DepthMap:
    """The view with depth 0 wherever it is not a usable number, is masked, or is out of bounds."""
    depth = torch.where((view.depth > _NEAREST) & (view.depth < _FARTHEST), view.depth.float(), 0)
    if view.mask is not None:
        depth *= view.mask
    if view.weight is not None:
        depth *= view.weight > 0
    if bounds is not None:
        points = view.camera.torch_unproject(depth).flatten(1)
        low, high = points.new_tensor(bounds)[..., None]
        depth *= ((points >= low) & (points <= high)).all(0).view_as(depth)
    return replace(view, depth=depth)


def _within(maps: list[DepthMap], max_depth: float | None) -> list[DepthMap]:
    """The views that see something nearer than `max_depth`. Their depth beyond it is erased in place."""
    if max_depth is not None:
        for view in maps:
            view.depth.masked_fill_(view.depth > max_depth, 0)
    if not (maps := [view for view in maps if view.depth.max() > 0]):
        raise VggsError(_EMPTY + "no pixel has a depth; check the masks, the scene's bounds and --max_depth")
    return maps


def _to_host(mesh: VotedMesh, frame: Frame) -> Mesh:
    levels = (mesh.votes.colors * 255).round_().clamp_(0, 255).byte()
    parts = mesh.vertices.T, mesh.faces.int(), levels.T, mesh.votes.confidence
    vertices, faces, colors, confidence = (part.contiguous().cpu().numpy() for part in parts)
    return Mesh(frame.to_user(vertices), faces, colors, confidence)
