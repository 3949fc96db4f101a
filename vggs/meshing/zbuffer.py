"""A z-buffer on the CPU: which triangle each pixel's centre sees, and where in it."""

from typing import NamedTuple

import numba
import numpy as np

from vggs.scene.camera import Camera


class Raster(NamedTuple):
    face: np.ndarray
    """(H, W) int32; -1 where there is nothing."""
    depth: np.ndarray
    """(H, W) float32; 0 where there is nothing."""
    shares: np.ndarray
    """(H, W, 3) float32 barycentric weights, corrected for perspective."""

    def interpolate(self, faces: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(H, W, C) float32 of the vertices' values (V, C); 0 where there is nothing."""
        image = np.zeros((*self.face.shape, values.shape[1]), np.float32)
        corners = np.ascontiguousarray(faces, np.int32)
        _interpolate(self.face, self.shares, corners, np.ascontiguousarray(values, np.float32), image)
        return image


def rasterize(vertices: np.ndarray, faces: np.ndarray, camera: Camera) -> Raster:
    """Both sides of every triangle that is wholly in front of the camera."""
    projection = camera.intrinsics @ camera.world_to_camera[:3]
    screen = vertices @ projection[:, :3].T
    screen += projection[:, 3]
    return _raster(screen, faces, camera.width, camera.height)


def rasterize_flat(pixels: np.ndarray, faces: np.ndarray, width: int, height: int) -> Raster:
    """Triangles whose vertices (V, 2) are in pixels already."""
    return _raster(np.column_stack([pixels, np.ones(len(pixels))]), faces, width, height)


def _raster(screen: np.ndarray, faces: np.ndarray, width: int, height: int) -> Raster:
    shape = height, width
    raster = Raster(
        np.full(shape, -1, np.int32), np.zeros(shape, np.float32), np.zeros((*shape, 3), np.float32)
    )
    _cover(np.ascontiguousarray(screen, np.float64), np.ascontiguousarray(faces, np.int32), *raster)
    return raster


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _cover(
    screen: np.ndarray, faces: np.ndarray, nearest: np.ndarray, depth: np.ndarray, shares: np.ndarray
) -> None:
    """Draw into a raster. `screen` (V, 3) comes as (x z, y z, z), and is overwritten."""
    height, width = nearest.shape
    for vertex in range(len(screen)):
        inverse = 1 / screen[vertex, 2]
        screen[vertex, 0] = screen[vertex, 0] * inverse - 0.5
        screen[vertex, 1] = screen[vertex, 1] * inverse - 0.5
        screen[vertex, 2] = inverse
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if not (0 < screen[a, 2] < np.inf and 0 < screen[b, 2] < np.inf and 0 < screen[c, 2] < np.inf):
            continue
        ax, bx, cx = screen[a, 0], screen[b, 0], screen[c, 0]
        ay, by, cy = screen[a, 1], screen[b, 1], screen[c, 1]
        left, right = np.ceil(max(min(ax, bx, cx), 0.0)), np.floor(min(max(ax, bx, cx), width - 1.0))
        top, bottom = np.ceil(max(min(ay, by, cy), 0.0)), np.floor(min(max(ay, by, cy), height - 1.0))
        if left > right or top > bottom:
            continue
        for y in range(int(top), int(bottom) + 1):
            for x in range(int(left), int(right) + 1):
                # Two triangles get opposite values from the edge that they share, which leaves no gap.
                u = (bx - x) * (cy - y) - (cx - x) * (by - y)
                v = (cx - x) * (ay - y) - (ax - x) * (cy - y)
                w = (ax - x) * (by - y) - (bx - x) * (ay - y)
                area = u + v + w
                if area == 0 or min(u * area, v * area, w * area) < 0:
                    continue
                u, v, w = u * screen[a, 2], v * screen[b, 2], w * screen[c, 2]
                scale = 1 / (u + v + w)
                if nearest[y, x] < 0 or area * scale < depth[y, x]:
                    nearest[y, x], depth[y, x] = face, area * scale
                    shares[y, x, 0], shares[y, x, 1], shares[y, x, 2] = u * scale, v * scale, w * scale


@numba.njit(cache=True, nogil=True)
def _interpolate(
    nearest: np.ndarray, shares: np.ndarray, faces: np.ndarray, values: np.ndarray, image: np.ndarray
) -> None:
    for y in range(nearest.shape[0]):
        for x in range(nearest.shape[1]):
            if nearest[y, x] >= 0:
                for corner in range(3):
                    vertex = faces[nearest[y, x], corner]
                    for channel in range(values.shape[1]):
                        image[y, x, channel] += shares[y, x, corner] * values[vertex, channel]
