"""What one photo shows of a model, and how far each of its pixels can be trusted to show just that."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import Raster, rasterize
from vggs.scene.camera import Camera
from vggs.scene.views import View

_MAP_PIXELS = 700_000
"""The most pixels of a photo's maps. Colours come from the photo at its full size."""
_SURROUNDINGS_PIXELS = 100_000
"""The size at which the surroundings are drawn, to find what they hide."""
_DEPTH_SLACK_PX = 2.0
"""A point is seen if it is at most this many pixel widths behind the deepest pixel around it."""
_EDGE_PX = 12.0
"""A step in depth of this many pixel widths, across three pixels, is an outline."""
_FEATHER_PX, _FRAME_FEATHER_PX = 4.0, 30.0
"""Trust rises over this many pixels from an outline, where a wrong shape takes the colour of what is beside
it, and from the photo's frame."""
_LEAST_TRUST = 0.2
"""An outline's pixels still serve where no other photo does."""
_BEHIND = 0.02
"""What a photo counts for on a surface that faces away from it."""


@dataclass(frozen=True, eq=False)
class Coverage:
    camera: Camera
    """Of `image`."""
    image: np.ndarray
    """(H, W, 3) uint8: the part of the photo that the model is in."""
    raster: Raster
    """The model, at a size (h, w) of its own."""
    farthest: np.ndarray
    """(h, w) float32: the depth up to which a point is seen; 0 where the model is hidden or masked out."""
    trust: np.ndarray
    """(h, w) float32, up to 1."""

    @classmethod
    def of(cls, view: View, model: Mesh, surroundings: Mesh | None) -> Self | None:
        """None if the photo shows nothing of the model."""
        camera, inside = view.camera, view.camera.in_frustum(model.vertices)
        if not inside.any():
            return None
        pixels, depth = camera.project(model.vertices[model.faces[inside[model.faces].any(1)].ravel()])
        frame = np.array([camera.width, camera.height])
        low = (pixels[depth > 0].min(0) - 8).clip(0, frame).astype(int)
        high = (pixels[depth > 0].max(0) + 8).clip(0, frame).astype(int)
        window, (width, height) = np.s_[low[1] : high[1], low[0] : high[0]], (high - low).tolist()
        camera = replace(camera, width=width, height=height, cx=camera.cx - low[0], cy=camera.cy - low[1])
        small = camera.capped(_MAP_PIXELS)
        size, square = (small.width, small.height), np.ones((3, 3), np.uint8)

        raster = rasterize(model.vertices, model.faces, small)
        deepest = cv2.dilate(raster.depth, square)
        outline = deepest - cv2.erode(raster.depth, square) > deepest * min(_EDGE_PX / small.fx, 0.5)
        hidden = np.zeros_like(outline)
        if surroundings is not None:
            coarse = small.capped(_SURROUNDINGS_PIXELS)
            others = rasterize(surroundings.vertices, surroundings.faces, coarse).depth
            others = cv2.resize(others, size, interpolation=cv2.INTER_NEAREST_EXACT)
            hidden = (others > 0) & (others < raster.depth * (1 - min(_EDGE_PX / coarse.fx, 0.1)))
        if view.mask is not None:
            hidden |= cv2.resize(view.mask[window].astype(np.uint8), size) == 0
        clear = (~(outline | hidden) & (raster.face >= 0)).astype(np.uint8)
        trust = (cv2.distanceTransform(clear, cv2.DIST_L2, 3) / _FEATHER_PX).clip(0, 1)
        for axis, shape in enumerate([(1, -1), (-1, 1)]):
            along = np.linspace(low[axis], high[axis], size[axis], dtype=np.float32)
            from_frame = np.minimum(along, frame[axis] - along) * (small.fx / camera.fx)
            trust *= (from_frame / _FRAME_FEATHER_PX).clip(0, 1).reshape(shape)
        farthest = deepest * np.float32(1 + _DEPTH_SLACK_PX / small.fx) * ~hidden
        return cls(camera, np.ascontiguousarray(view.image[window]), raster, farthest, trust + _LEAST_TRUST)

    @property
    def map_camera(self) -> Camera:
        return self.camera.resized(*self.trust.shape[::-1])

    def look_up(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A map (h, w, ...) at the pixels of points (N, 3); at its first pixel for those out of view."""
        camera = self.map_camera
        pixels = np.where(camera.in_frustum(points)[:, None], camera.project(points)[0], 0).astype(int)
        return values[pixels[:, 1], pixels[:, 0]]

    def sees(self, points: np.ndarray) -> np.ndarray:
        """(N,) bool."""
        in_front = self.camera.project(points)[1] <= self.look_up(self.farthest, points)
        return self.camera.in_frustum(points) & in_front

    def pixel_density(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """(N,) the photo's pixels on a unit of area, at points (N, 3) with unit normals (N, 3)."""
        rays = self.camera.center - points
        squared = np.einsum("ni,ni->n", rays, rays)
        facing = np.einsum("ni,ni->n", rays, normals) / np.sqrt(squared)
        return np.maximum(facing, _BEHIND) * self.camera.fx**2 / squared
