"""What matching the photos yields."""

from dataclasses import dataclass, field

import numpy as np

from vggs.scene.camera import Camera


@dataclass(frozen=True, eq=False)
class Placement:
    cameras: dict[str, Camera] = field(default_factory=dict)
    """By photo name."""
    radial: dict[str, float] = field(default_factory=dict)
    """COLMAP's radial coefficient k, for the photos that have distortion."""
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    colors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    left_out: dict[str, str] = field(default_factory=dict)
    """The photos that are not used, each with the reason: unplaced, or a copy of another."""
    spread_deg: dict[str, float] = field(default_factory=dict)
    """For cameras that were estimated, the standard deviation of their rotation against the others."""
