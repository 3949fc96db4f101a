"""Between photos of any size and the network's input and outputs."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from vggs.priors.vggt.sizes import PATCH
from vggs.scene.camera import Camera

_PLAUSIBLE_ANGLES = np.radians([2, 170])
"""A predicted angle of view outside these is not believed."""


@dataclass(frozen=True)
class Framing:
    """Where a photo lies on the canvas that all views share. Sizes are (width, height)."""

    photo: tuple[int, int]
    resized: tuple[int, int]
    canvas: tuple[int, int]

    @property
    def window(self) -> tuple[slice, slice]:
        """The photo's rows and columns. It is centred: the network assumes a central principal point."""
        left, top = ((outer - inner) // 2 for outer, inner in zip(self.canvas, self.resized, strict=True))
        return slice(top, top + self.resized[1]), slice(left, left + self.resized[0])

    def draw(self, image: np.ndarray) -> np.ndarray:
        """The uint8 photo on a white canvas (H, W, 3)."""
        canvas = np.full((self.canvas[1], self.canvas[0], 3), 255, np.uint8)
        canvas[self.window] = np.asarray(
            Image.fromarray(image).resize(self.resized, Image.Resampling.BICUBIC)
        )
        return canvas

    def camera(self, pose: np.ndarray) -> Camera:
        """The photo's camera, from the network's (9,) encoding of the canvas's."""
        pose = pose.astype(np.float64)
        world_to_camera = np.eye(4)
        world_to_camera[:3, :3] = Rotation.from_quat(pose[3:7]).as_matrix()
        world_to_camera[:3, 3] = pose[:3]
        angles = pose[[8, 7]]
        plausible = (angles > _PLAUSIBLE_ANGLES[0]) & (angles < _PLAUSIBLE_ANGLES[1])
        focals = np.divide(self.canvas, 2 * np.tan(np.where(plausible, angles, 1) / 2))
        focals *= np.divide(self.photo, self.resized)
        # An angle can come out as exactly 0: take the other axis's focal length, or a usual lens's.
        focals[~plausible] = focals[plausible].mean() if plausible.any() else 1.2 * max(self.photo)
        (width, height), (fx, fy) = self.photo, focals.tolist()
        return Camera(width, height, fx, fy, width / 2, height / 2, world_to_camera)


def frame_photos(sizes: list[tuple[int, int]], canvas_width: int) -> list[Framing]:
    """Each photo's longer side spans the canvas's width, so that the canvas is never taller than wide."""

    def whole_patches(length: float) -> int:
        return PATCH * max(1, round(length / PATCH))

    side = whole_patches(canvas_width)
    resized = [
        (whole_patches(side * width / max(width, height)), whole_patches(side * height / max(width, height)))
        for width, height in sizes
    ]
    canvas = side, max(height for _, height in resized)
    return [Framing(photo, inner, canvas) for photo, inner in zip(sizes, resized, strict=True)]
