"""Where priors and missing cameras come from."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PriorParams:
    prior: Literal["auto", "files", "vggt", "stereo"] = "auto"
    """auto takes the scene's files, else VGGT, else stereo if its weights cannot be had."""
    vggt_weights: str = "facebook/VGGT-1B"
    """A hub id, or a local safetensors file."""
