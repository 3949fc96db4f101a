"""Finding cameras, and checking given ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CameraParams:
    check_cameras: bool = False
    """Hold given cameras against the photos, and repair those that do not fit."""
    refine_cameras: bool = False
    """Bundle-adjust the scene's own cameras too. Cameras that are found from photos always are."""
    min_points: int = 50
    """A scene with fewer points gets more, triangulated from matches between its photos."""
    feature_size: int = 2048
    """Photos are reduced to this longer side to find features."""
    max_features: int = 8192
    """The most features to keep in a photo."""
    match_partners: int = 6
    """Each photo's features are matched with this many other photos, the likeliest to overlap it."""
