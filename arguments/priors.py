"""Where priors and missing cameras come from."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PriorParams:
    prior: Literal["auto", "files", "vggt", "stereo"] = "auto"
    """auto takes the scene's files, else VGGT, else stereo if its weights cannot be had."""
    vggt_weights: str = "facebook/VGGT-1B"
    """A hub id, or a local safetensors file."""
    vggt_size: int = 518
    """The width at which VGGT sees the photos, rounded to a multiple of 14. It was trained at 518."""
    normal_prior: Literal["auto", "metric3d", "depth"] = "auto"
    """For priors that lack normals. auto takes Metric3D's if it is installed, else the depth's own."""
    metric3d_weights: str = "onnx-community/metric3d-vit-small"
    """A hub id, or a local ONNX file."""
    hub_timeout: float = 5.0
    """Seconds to wait for the model hub's first answer."""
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
