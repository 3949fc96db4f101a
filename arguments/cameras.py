"""Finding cameras, and checking given ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CameraParams:
    check_cameras: bool = False
    """Hold given cameras against the photos, and repair those that do not fit."""
    refine_cameras: bool = False
    """Adjust all of the scene's own cameras, even if they fit. Those found from photos always are."""
    min_points: int = 50
    """A scene with fewer points gets more, triangulated from matches between its photos."""
    feature_size: int = 1024
    """Photos are reduced to this longer side to be matched."""
    max_features: int = 3500
    """The most features in a photo and its squeezed copies; they only seed the dense matches."""
    match_partners: int = 6
    """Each photo's features are matched with this many other photos, the likeliest to overlap it."""
