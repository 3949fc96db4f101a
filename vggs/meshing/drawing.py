"""Pictures of a mesh: previews, and depth for scoring."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.scene.camera import Camera

BACKGROUND = 255
"""The grey level where there is nothing."""
FRONT_TINT, BACK_TINT = (220, 222, 228), (158, 128, 107)
"""The tints of a bare shape's outside and inside."""
_LIGHT = (-0.25, -0.35, -0.9)
"""Towards the light, in the camera's frame: from behind it, a little above and to the left."""
_SUBJECT_REACH = 1.5
"""A side view frames what is within this many times the subject's distance."""


class Drawing(NamedTuple):
    depth: np.ndarray
    """(H, W) float32, in the mesh's units; 0 where there is nothing."""
    shaded: np.ndarray
    """(H, W, 3) uint8: the bare shape under a light, with back faces brown."""
    colored: np.ndarray
    """(H, W, 3) uint8: the vertices' colours."""
    confidence: np.ndarray
    """(H, W) float32."""


def draw_mesh(mesh: Mesh, camera: Camera) -> Drawing:
    """Draw both sides of every triangle that is wholly in front of the camera, at the pixels' centres."""
    raster = rasterize(mesh.vertices, mesh.faces, camera)
    shaded = np.full((camera.height, camera.width, 3), BACKGROUND, np.uint8)
    colored, hit = shaded.copy(), raster.face >= 0
    shaded[hit] = _shade(mesh.vertices[mesh.faces[raster.face[hit]]], camera)
    colored[hit] = raster.interpolate(mesh.faces, mesh.colors)[hit].round()
    confidence = raster.interpolate(mesh.faces, mesh.confidence[:, None])[..., 0]
    return Drawing(raster.depth, shaded, colored, confidence)


def _shade(triangles: np.ndarray, camera: Camera) -> np.ndarray:
    """(N, 3) uint8 colours of triangles (N, 3 corners, 3 axes)."""
    normal = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    front = np.einsum("ni,ni->n", normal, triangles[:, 0] - camera.center) < 0
    facing = np.where(front[:, None], normal, -normal) @ camera.rotation.T
    return (np.where(front[:, None], FRONT_TINT, BACK_TINT) * brightness(facing)[:, None]).astype(np.uint8)


def brightness(normals: np.ndarray) -> np.ndarray:
    """(...) up to 1, of a matte surface with normals (..., 3) of any length in the camera's frame."""
    lengths = np.sqrt(np.einsum("...i,...i", normals, normals))
    return 0.2 + 0.8 * (normals @ _LIGHT / np.where(lengths > 0, lengths, 1)).clip(0, 1)


def central(cameras: Sequence[Camera]) -> Camera:
    """The camera that is nearest to the middle of them all."""
    centers = np.array([camera.center for camera in cameras])
    return cameras[int(np.linalg.norm(centers - centers.mean(0), axis=1).argmin())]


def _subject_points(mesh: Mesh, camera: Camera) -> np.ndarray:
    """(N, 3) some vertices near the distance of what fills the photo and is best confirmed."""
    some = slice(None, None, max(1, len(mesh.vertices) // 5000))
    points = mesh.vertices[some]
    in_view = camera.in_frustum(points)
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


def preview(mesh: Mesh, camera: Camera, width: int = 640) -> np.ndarray:
    """(2h, 2w, 3) uint8: coloured and shaded, from `camera` above and from the side below."""
    camera = camera.reduced(camera.width / width)
    drawings = [draw_mesh(mesh, view) for view in (camera, side_view(mesh, camera))]
    return np.vstack([np.hstack([drawing.colored, drawing.shaded]) for drawing in drawings])
