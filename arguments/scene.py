"""Reading a scene."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SceneParams:
    images: str = "images"
    """The folder of photos inside the scene."""
    video_frames: int = 20
    """The most frames to pick from a video."""
    max_photo_size: int = 4096
    """Photos with a longer side are reduced to this as they are read."""
    max_views: int = 200
    """A scene with more photos to train on is refused."""
    max_megapixels: float = 800.0
    """A scene whose photos, once reduced, have more pixels than this in all is refused."""
    subject_depth: float = 2.6
    """The normalised frame puts the subject this far from the cameras."""
