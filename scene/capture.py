"""What a format's reader finds, before any photo is decoded."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.lens import Lens
from vggs.scene.split import Split


@dataclass(frozen=True, eq=False)
class Shot:
    path: Path
    camera: Camera | None = None
    """At the size that it was calibrated for."""
    lens: Lens | None = None
    """The full camera model, if it has distortion."""
    named_mask: Path | None = None
    """One that the camera file names. It beats the photo's alpha."""
    folder_mask: Path | None = None
    """One in the scene's mask folder. The photo's alpha beats it."""
    is_test: bool = False


@dataclass(frozen=True, eq=False)
class Capture:
    shots: list[Shot]
    missing: list[str] = field(default_factory=list)
    """Photos that have a camera and no file."""
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    colors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    split: Split | None = None
    """One that the camera file holds."""


def rigid_pose(rotation: np.ndarray, center: np.ndarray) -> np.ndarray:
    """(4, 4) world-to-camera from a rotation (3, 3) that may be rounded or scaled, and the centre (3,)."""
    if not (np.isfinite(rotation).all() and np.isfinite(center).all()):
        raise ValueError("a camera's pose is not finite")
    left, stretch, right = np.linalg.svd(rotation)
    if stretch[2] <= 0.98 * stretch[0] or np.linalg.det(left @ right) < 0:
        raise ValueError("a camera's axes are mirrored or not at right angles")
    pose = np.eye(4)
    pose[:3, :3] = left @ right
    pose[:3, 3] = -pose[:3, :3] @ center
    return pose


def check_assumed_size(camera: Camera, photo: Path) -> None:
    """Where a file gives no size, a principal point in the far corner betrays a photo that was reduced."""
    if camera.cx > 0.9 * camera.width and camera.cy > 0.9 * camera.height:
        raise ValueError(
            f"the principal point ({camera.cx:.0f}, {camera.cy:.0f}) is for a larger photo than "
            f"{photo.name} ({camera.width}x{camera.height}); use the photos at their calibrated size"
        )
