"""Multi-view matching: the stereo prior, and the dense calibration of any prior."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MatchingParams:
    dense_calibration: bool = True
    """Correct the prior against the photos at every pixel before training."""
