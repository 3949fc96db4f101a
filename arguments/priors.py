"""Where priors come from."""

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
