"""From depth maps to a coloured mesh: choose the grid, fuse, march, vote, and remove floaters."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.depth_map import DepthMap, pixel_rays, transform
from vggs.meshing.marching import marching_cubes
from vggs.meshing.mesh import Mesh
from vggs.meshing.observation import Observation
from vggs.meshing.pieces import real_vertices
from vggs.meshing.sizing import choose_grid
from vggs.meshing.volume import fuse
from vggs.meshing.votes import Votes, count_votes
from vggs.scene.camera import Frame
from vggs.utils.errors import VggsError
from vggs.utils.log import log

__all__ = ["DepthMap", "Mesh", "extract_mesh"]

_EMPTY = "the mesh is empty: "


@torch.no_grad()
def extract_mesh(
    depth_maps: list[DepthMap], params: MeshParams, frame: Frame, bounds: np.ndarray | None = None
) -> tuple[Mesh, Mesh]:
    """The fused surface in the user's frame: raw, and with floaters removed.

    Args:
        params: its lengths are in the user's units.
        bounds: (2, 3) low and high corners to crop to, in the normalised frame.
    """
    for name in ("voxel_size", "max_depth", "truncation_voxels"):
        if getattr(params, name) == 0:
            raise VggsError(f"{name} must be more than 0")
    voxel, max_depth = (length and length * frame.scale for length in (params.voxel_size, params.max_depth))
    maps = _within([_masked(view, bounds) for view in depth_maps], max_depth)
    voxel, max_depth = choose_grid(maps, voxel, max_depth, frame.scale)
    log.info(f"fusing at voxel size {voxel / frame.scale:.4g}, up to depth {max_depth / frame.scale:.4g}")
    views = [Observation(view, voxel, params.truncation_voxels * voxel) for view in _within(maps, max_depth)]
    if params.use_depth_filter:
        for view in views:
            view.drop_edge_on(params.depth_filter_angle)

    vertices, faces = marching_cubes(*fuse(views, voxel))
    vertices *= voxel
    votes = count_votes(views, vertices)
    if not len(faces):
        raise VggsError(_EMPTY + "the depth maps hold no surface at this voxel size; try a smaller one")
    everything = torch.ones_like(votes.support, dtype=torch.bool)
    raw = _to_host(vertices, faces, votes, everything, frame)
    return raw, _to_host(vertices, faces, votes, real_vertices(faces, votes, params), frame)


def _masked(view: DepthMap, bounds: np.ndarray | None) -> DepthMap:
    """The view with depth 0 wherever it is not finite and positive, is masked, or is out of bounds."""
    depth = view.depth.float().nan_to_num(0, 0, 0).clamp_(min=0)
    if view.mask is not None:
        depth *= view.mask
    if view.weight is not None:
        depth *= view.weight > 0
    if bounds is not None:
        ray_x, ray_y = pixel_rays(view.camera, depth.device)
        local = torch.stack([ray_x * depth, ray_y * depth, depth]).flatten(1)
        points = transform(np.linalg.inv(view.camera.world_to_camera)[:3].tolist(), local)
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


def _to_host(vertices: Tensor, faces: Tensor, votes: Votes, keep: Tensor, frame: Frame) -> Mesh:
    """The mesh on the kept vertices (V,), in the user's frame."""
    kept = keep.nonzero()[:, 0]
    faces = faces.index_select(0, keep.take(faces[:, 0]).nonzero()[:, 0])
    faces = (keep.cumsum(0, dtype=torch.int32) - 1).take(faces)
    colors = (votes.colors.T.index_select(0, kept) * 255).round_().clamp_(0, 255).byte()
    points = frame.to_user(vertices.T.index_select(0, kept).cpu().numpy())
    return Mesh(points, faces.cpu().numpy(), colors.cpu().numpy(), votes.confidence.take(kept).cpu().numpy())
