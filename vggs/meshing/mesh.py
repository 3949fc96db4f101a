"""A triangle mesh on the host."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray
    """(V, 3) float64."""
    faces: np.ndarray
    """(F, 3) int32, counter-clockwise as seen from outside."""
    colors: np.ndarray
    """(V, 3) uint8 RGB."""
    confidence: np.ndarray
    """(V,) float32: how many views agree on the vertex, each counted by its weight and how closely."""
