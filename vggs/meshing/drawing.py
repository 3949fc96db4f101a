"""A z-buffer rasteriser for meshes of small triangles: previews, and depth for scoring."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.meshing.depth_map import transform
from vggs.meshing.indexing import chunks, pick, pick_columns, true_at
from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Camera

_BACKGROUND = 255
_FRONT, _BACK = (0.86, 0.87, 0.92), (0.62, 0.5, 0.42)
_LIGHT = (-0.25, -0.35, -0.9)
_SUBJECT_REACH = 1.5
_FACE_BITS = 32
_NOTHING = torch.iinfo(torch.int64).max


class Drawing(NamedTuple):
    depth: np.ndarray
    """(H, W) float32, in the mesh's units; 0 where there is nothing."""
    shaded: np.ndarray
    """(H, W, 3) uint8: the bare shape under a light, with back faces brown."""
    colored: np.ndarray
    """(H, W, 3) uint8: the vertices' colours."""
    confidence: np.ndarray
    """(H, W) float32."""


def draw_mesh(mesh: Mesh, camera: Camera, device: torch.device | str = "cpu") -> Drawing:
    """Draw both sides of every triangle that is wholly in front of the camera, at the pixels' centres."""
    # The shift is made in double precision, for meshes far from the origin.
    centred = (
        torch.from_numpy(mesh.vertices).to(device) - torch.tensor(camera.center, device=device)
    ).float()
    local = transform(np.pad(camera.rotation, ((0, 0), (0, 1))), centred.T.contiguous())
    inverse = torch.where(local[2] > 0, 1 / local[2], torch.nan)
    screen = torch.stack(
        [
            local[0] * inverse * camera.fx + (camera.cx - 0.5),
            local[1] * inverse * camera.fy + (camera.cy - 0.5),
            inverse,
        ]
    )
    faces = torch.from_numpy(mesh.faces).to(device)
    nearest = torch.full((camera.height * camera.width,), _NOTHING, device=device)
    for part in chunks(len(faces), 2, nearest.device):
        _cover(nearest, screen, faces[part].T.long().contiguous(), part.start, camera)

    pixel = true_at(nearest != _NOTHING)
    corners = faces[nearest[pixel] & (1 << _FACE_BITS) - 1].T.long().contiguous()
    x, y, inverse = (pick(values, corners) for values in screen)
    shares = _barycentric(x - pixel % camera.width, y - pixel // camera.width) * inverse
    depth = 1 / shares.sum(0)
    shares *= depth
    colors = (torch.from_numpy(mesh.colors).to(device)[corners] * shares[..., None]).sum(0)
    confidence = (pick(torch.from_numpy(mesh.confidence).to(device), corners) * shares).sum(0)

    def image(values: Tensor, background: int) -> np.ndarray:
        canvas = values.new_full((len(nearest), *values.shape[1:]), background).index_copy_(0, pixel, values)
        return canvas.unflatten(0, (camera.height, camera.width)).cpu().numpy()

    shaded = image(_shade(pick_columns(local, corners)), _BACKGROUND)
    return Drawing(image(depth, 0), shaded, image(colors.round_().byte(), _BACKGROUND), image(confidence, 0))


def _barycentric(x: Tensor, y: Tensor) -> Tensor:
    """(3, N) weights of the origin in triangles with corners (3, N). Shared edges leave no gap."""
    areas = torch.stack([x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))])
    return areas / areas.sum(0)


def _cover(nearest: Tensor, screen: Tensor, corners: Tensor, first_face: int, camera: Camera) -> None:
    """Lower `nearest` (H * W,), which packs a depth's bits above a face's number, by triangles (3, n)."""
    x, y = pick(screen[0], corners), pick(screen[1], corners)
    left, top = x.amin(0).ceil_().clamp_(min=0), y.amin(0).ceil_().clamp_(min=0)
    width = (x.amax(0).floor_().clamp_(max=camera.width - 1) - left + 1).clamp_(min=0)
    height = (y.amax(0).floor_().clamp_(max=camera.height - 1) - top + 1).clamp_(min=0)
    counts = (width * height).nan_to_num_(0, 0).long()
    ends = counts.cumsum(0)
    starts, total = ends - counts, int(ends[-1])
    for part in chunks(total, 1, nearest.device):
        number = torch.arange(part.start, min(part.stop, total), device=nearest.device)
        face = torch.searchsorted(ends, number, right=True)
        number -= pick(starts, face)
        across = pick(width, face).long()
        column, row = pick(left, face) + number % across, pick(top, face) + number // across
        shares = _barycentric(pick_columns(x, face) - column, pick_columns(y, face) - row)
        depth = 1 / (shares * pick(screen[2], pick_columns(corners, face))).sum(0)
        packed = (depth.view(torch.int32).long() << _FACE_BITS) + (face + first_face)
        packed = torch.where(shares.amin(0) >= 0, packed, _NOTHING)
        nearest.scatter_reduce_(0, row.long() * camera.width + column.long(), packed, "amin")


def _shade(triangles: Tensor) -> Tensor:
    """(N, 3) uint8 colours of triangles (3 axes, 3 corners, N) in the camera's frame."""
    edges = triangles[:, 1:] - triangles[:, :1]
    edges /= edges.abs().amax((0, 1))
    normal = torch.linalg.cross(edges[:, 0], edges[:, 1], dim=0)
    front = (normal * triangles[:, 0]).sum(0) < 0
    light = (normal * normal.new_tensor(_LIGHT)[:, None]).sum(0) * normal.square().sum(0).rsqrt()
    brightness = 0.2 + 0.8 * torch.where(front, light, -light).nan_to_num_().clamp_(0, 1)
    tint = torch.where(front[:, None], normal.new_tensor(_FRONT), normal.new_tensor(_BACK))
    return (tint * brightness[:, None] * 255).byte()


def central(cameras: Sequence[Camera]) -> Camera:
    """The camera that is nearest to the middle of them all."""
    centers = np.array([camera.center for camera in cameras])
    return cameras[int(np.linalg.norm(centers - centers.mean(0), axis=1).argmin())]


def _subject_points(mesh: Mesh, camera: Camera) -> np.ndarray:
    """(N, 3) some vertices near the distance of what fills the photo and is best confirmed."""
    some = slice(None, None, max(1, len(mesh.vertices) // 5000))
    points = mesh.vertices[some]
    pixels, depth = camera.project(points)
    in_view = (depth > 0) & ((pixels >= 0) & (pixels <= (camera.width, camera.height))).all(1)
    if not in_view.any():
        return points
    points, distance = points[in_view], np.linalg.norm(points[in_view] - camera.center, axis=1)
    weights = (mesh.confidence[some][in_view] + 0.01) / distance**2
    typical = np.quantile(distance, 0.5, weights=weights, method="inverted_cdf")
    return points[distance <= _SUBJECT_REACH * typical]


def side_view(mesh: Mesh, camera: Camera, degrees: float = 35.0) -> Camera:
    """`camera` carried around the subject about its own vertical, and zoomed so that the subject fills it."""
    some = _subject_points(mesh, camera)
    pivot = np.median(some, axis=0)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    pose = np.eye(4)
    pose[:3, :3] = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) @ camera.rotation
    pose[:3, 3] = np.array([0, 0, np.linalg.norm(pivot - camera.center)]) - pose[:3, :3] @ pivot
    rays, depth = Camera(1, 1, 1, 1, 0, 0, pose).project(some)
    low, high = np.quantile(rays[depth > 0], [0.01, 0.99], axis=0)
    size = np.array([camera.width, camera.height])
    focal = float(0.88 * (size / np.maximum(high - low, 1e-6)).min())
    cx, cy = (size / 2 - focal * (low + high) / 2).tolist()
    return replace(camera, fx=focal, fy=focal, cx=cx, cy=cy, world_to_camera=pose)


def preview(mesh: Mesh, camera: Camera, width: int = 640, device: torch.device | str = "cpu") -> np.ndarray:
    """(2h, 2w, 3) uint8: coloured and shaded, from `camera` above and from the side below."""
    camera = camera.reduced(camera.width / width)
    drawings = [draw_mesh(mesh, view, device) for view in (camera, side_view(mesh, camera))]
    return np.vstack([np.hstack([drawing.colored, drawing.shaded]) for drawing in drawings])
