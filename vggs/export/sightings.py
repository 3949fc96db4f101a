"""What the cameras see of a mesh, and where they aim."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_erosion
from scipy.spatial.distance import cdist

from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.scene.camera import Camera
from vggs.scene.surface import depth_normals
from vggs.utils.errors import VggsError

_PIXELS = 30_000
"""Each camera samples the mesh at about this many pixels."""
_MIDDLE = 0.45
"""How far from a photo's centre, as a share of the way to its edge, attention falls to 1/e."""
_HIDDEN = 0.05
"""A point is hidden if it is deeper than what a camera sees there by this share."""
_AIM_TRIES, _AIM_RADIUS = 1000, 0.15
"""The aim is the best of this many points, by the attention within this share of its depth."""


class Sightings(NamedTuple):
    """N points of a mesh, spread evenly over the photos, so that the near counts for more than the far."""

    points: np.ndarray
    """(N, 3)."""
    normals: np.ndarray
    """(N, 3) of unit length."""
    border: np.ndarray
    """(N,) the share of all the pictures' outermost pixels that it is; 0 inside a picture."""
    framed: np.ndarray
    """(N,) the share of the cameras that have it in their frame."""
    attention: np.ndarray
    """(N,) high where it is seen in the middle of every photo. It sums to 1."""
    aim: np.ndarray
    """(3,) where that attention gathers."""
    distance: float
    """The cameras' median distance from the aim."""


def sight(mesh: Mesh, cameras: Sequence[Camera]) -> Sightings:
    cameras = [camera.capped(_PIXELS) for camera in cameras]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        maps = list(pool.map(lambda camera: rasterize(mesh.vertices, mesh.faces, camera).depth, cameras))
    points, normals, depth, border = map(np.concatenate, zip(*map(_samples, cameras, maps), strict=True))
    if not len(points):
        raise VggsError("no camera sees the mesh; are they of the same run?")

    framed, centrality = np.zeros((2, len(points)))
    for camera, nearest in zip(cameras, maps, strict=True):
        inside = camera.in_frustum(points)
        pixels, there = camera.project(points[inside])
        visible = there < (1 + _HIDDEN) * nearest[*pixels.astype(int).T[::-1]]
        offset = 2 * pixels / (camera.width, camera.height) - 1
        framed[inside] += 1 / len(cameras)
        centrality[inside] += np.exp(-(offset**2).sum(1) / _MIDDLE**2) * visible
    # Of two things in the middle, the nearer is the subject.
    attention = centrality**2 / depth
    attention /= attention.sum()

    tried = np.random.default_rng(0).choice(len(points), _AIM_TRIES, p=attention)
    close = cdist(points[tried], points[tried]) < _AIM_RADIUS * depth[tried, None]
    aim = points[tried[close[close.sum(1).argmax()]]].mean(0)
    distance = float(np.median([np.linalg.norm(camera.center - aim) for camera in cameras]))
    return Sightings(points, normals, border / len(cameras), framed, attention, aim, distance)


def _samples(camera: Camera, depth: np.ndarray) -> list[np.ndarray]:
    normals = depth_normals(torch.from_numpy(depth), camera).permute(1, 2, 0).numpy() @ camera.rotation
    # Fusion frays a mesh at the very edge of a photo, so the border is two pixels wide.
    border = ~binary_erosion(np.ones(depth.shape), iterations=2)
    return [values[depth > 0] for values in (camera.unproject(depth), normals, depth, border / border.sum())]
