"""Point clouds coloured by their error."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vggs.scene.point_cloud import write_points

_UNSCORED = (0, 0, 255)
"""Blue."""
_OUT_OF_REACH = (0, 255, 0)
"""Green."""


@dataclass(frozen=True, eq=False)
class ErrorCloud:
    points: np.ndarray
    """(N, 3)."""
    distances: np.ndarray
    """(N,) to the other cloud: NaN where the protocol does not score a point, inf past its limit."""

    def save(self, path: Path, red_at: float) -> None:
        """White at no error and red from `red_at`; green past the limit, and blue where not scored."""
        colors = np.full((len(self.points), 3), 255, np.uint8)
        colors[:, 1:] = (255 * (1 - np.fmin(self.distances / red_at, 1))).round()[:, None]
        colors[np.isinf(self.distances)] = _OUT_OF_REACH
        colors[np.isnan(self.distances)] = _UNSCORED
        write_points(path, self.points.astype(np.float32), colors)
