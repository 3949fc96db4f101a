"""The .log trajectories of Tanks and Temples."""

from pathlib import Path

import numpy as np

from vggs.utils.files import reading

_NUMBERS_PER_CAMERA = 3 + 16
"""Three integers and a 4x4 matrix."""


def read_numbers(path: Path) -> np.ndarray:
    with reading(path):
        numbers = np.array(path.read_text(encoding="utf-8-sig").split(), np.float64)
        if not np.isfinite(numbers).all():
            raise ValueError("some of its numbers are not finite")
        return numbers


def read_trajectory(path: Path) -> np.ndarray:
    """(N, 4, 4) camera-to-world matrices, in the file's order."""
    numbers = read_numbers(path)
    with reading(path):
        if not len(numbers) or len(numbers) % _NUMBERS_PER_CAMERA:
            raise ValueError("each camera needs a line of three integers and then a 4x4 matrix")
    return numbers.reshape(-1, _NUMBERS_PER_CAMERA)[:, 3:].reshape(-1, 4, 4)
