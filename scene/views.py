"""What a scene is once it has been read, whichever format it came in."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vggs.scene.camera import Camera, Frame


@dataclass(frozen=True, eq=False)
class Prior:
    """A view's guidance. Each map has a size of its own, covers the whole photo, and is finite."""

    depth: np.ndarray
    """(h, w) float32, positive, right up to an unknown scale and shift."""
    confidence: np.ndarray
    """(h, w) float32 on VGGT's scale: above 2 is reliable, and 0 marks depth that was filled in."""
    normal: np.ndarray | None = None
    """(h', w', 3) float32, of unit length, in the camera's frame and facing it."""
    origin: Literal["files", "vggt", "stereo"] = "files"
    """Stereo's depth is in the scene's units already."""


@dataclass(frozen=True, eq=False)
class Photo:
    """A picture that has no camera yet, turned upright."""

    name: str
    image: np.ndarray
    """(H, W, 3) uint8 RGB."""
    mask: np.ndarray | None = None
    prior: Prior | None = None
    focal_px: float | None = None
    """From EXIF, in this image's pixels."""
    alpha: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class View:
    name: str
    """The photo's path below the image folder, without its suffix; unique in its scene."""
    camera: Camera
    image: np.ndarray
    """(H, W, 3) uint8 RGB, undistorted, of the camera's size."""
    mask: np.ndarray | None = None
    """(H, W) bool, true on the subject."""
    prior: Prior | None = None
    alpha: np.ndarray | None = None
    """(H, W) uint8, if the photo has transparent pixels. `image` holds the colours under it, unblended."""


@dataclass(frozen=True, eq=False)
class Scene:
    views: list[View]
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    """(N, 3) float64; there may be none."""
    colors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    test_views: list[View] = field(default_factory=list)
    bounds: np.ndarray | None = None
    """(2, 3) low and high corners to crop the mesh to."""
    frame: Frame = field(default_factory=Frame)
    """How the cameras, points and bounds here relate to the user's frame."""
