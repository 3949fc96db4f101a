"""Multi-view matching: the stereo prior, and the dense calibration of any prior."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MatchingParams:
    dense_calibration: bool = False
    """Correct the prior against the photos at every pixel before training."""
    match_megapixels: float = 0.6
    """Larger photos are reduced to this size for dense calibration. What is around the subject is free."""
    stereo_megapixels: float = 0.55
    """Larger photos are reduced to this size for the stereo prior."""
    match_neighbours: int = 3
    """The most views that each view is matched against."""
