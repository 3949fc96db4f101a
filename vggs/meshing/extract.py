"""From depth maps to a coloured mesh: choose the grid, fuse, march, vote, and remove floaters."""

from dataclasses import replace

import numpy as np
import torch

from vggs.arguments.meshing import MeshParams
from vggs.meshing.depth_map import DepthMap, pixel_rays, transform
from vggs.meshing.marching import marching_cubes
from vggs.meshing.mesh import Mesh
from vggs.meshing.observation import RayObservation
from vggs.meshing.pieces import without_floaters
from vggs.meshing.plane_observation import PlaneObservation
from vggs.meshing.sizing import check_params, choose_grid, fitting_stride
from vggs.meshing.trimming import VotedMesh, trim
from vggs.meshing.volume import fuse
from vggs.meshing.votes import count_votes, vertex_normals
from vggs.scene.camera import Frame
from vggs.utils.errors import VggsError
from vggs.utils.log import log

__all__ = ["DepthMap", "Mesh", "extract_mesh"]

_EMPTY = "the mesh is empty: "
_NEAREST, _FARTHEST = 1e-3, 1e5
"""In the normalised frame. A plane seen edge-on can render any depth at all."""


@torch.no_grad()
def extract_mesh(
    depth_maps: list[DepthMap], params: MeshParams, frame: Frame, bounds: np.ndarray | None = None
) -> tuple[Mesh, Mesh]:
    """The fused surface in the user's frame: raw, and with floaters removed.

    Args:
        params: its lengths are in the user's units.
        bounds: (2, 3) low and high corners to crop to, in the normalised frame.
    """
    check_params(params)
    stride = fitting_stride(depth_maps)
    maps = [_masked(view.strided(stride), bounds) for view in depth_maps]
    maps = _within(maps, params.max_depth and params.max_depth * frame.scale)
    voxel, max_depth = choose_grid(maps, params, frame.scale, bounds)
    log.info(f"fusing at voxel size {voxel / frame.scale:.4g}, up to depth {max_depth / frame.scale:.4g}")
    kind = PlaneObservation if params.plane_fusion else RayObservation
    views = [kind(view, voxel, params) for view in _within(maps, max_depth)]

    vertices, faces = marching_cubes(*fuse(views, voxel, params.truncation_voxels))
    vertices.add_(0.5).mul_(voxel)
    normals = vertex_normals(vertices, faces)
    raw = VotedMesh(vertices, faces, count_votes(views, vertices, normals))
    if params.plane_fusion:
        raw = trim(raw, normals, views)
    if not len(raw.faces):
        raise VggsError(_EMPTY + "the depth maps give no surface; try a smaller --voxel_size")
    return _to_host(raw, frame), _to_host(without_floaters(raw, voxel, params), frame)


def _masked(view: DepthMap, bounds: np.ndarray | None) -> DepthMap:
    """The view with depth 0 wherever it is not a usable number, is masked, or is out of bounds."""
    depth = torch.where((view.depth > _NEAREST) & (view.depth < _FARTHEST), view.depth.float(), 0)
    if view.mask is not None:
        depth *= view.mask
    if view.weight is not None:
        depth *= view.weight > 0
    if bounds is not None:
        ray_x, ray_y = pixel_rays(view.camera, depth.device)
        local = torch.stack([ray_x * depth, ray_y * depth, depth]).flatten(1)
        points = transform(np.linalg.inv(view.camera.world_to_camera), local)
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
