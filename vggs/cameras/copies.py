"""Two copies of one photo confirm any surface at all, so only one may stay."""

from collections.abc import Sequence

import cv2
import numpy as np

from vggs.scene.pictures import resize_photo
from vggs.scene.views import Photo, View

_SIDE = 96
"""Photos are compared at this size, where resizing and compression leave no trace."""
_ALIKE = 0.12
"""Copies differ nowhere by more than this share of their contrast."""
_BLANK = 2.0
"""A photo with less contrast, in grey levels, is a copy of none."""


def find_copies(photos: Sequence[Photo | View]) -> list[list[int]]:
    """The groups of two or more photos that show the same picture."""
    groups: list[tuple[np.ndarray, list[int]]] = []
    for index, photo in enumerate(photos):
        grey = cv2.cvtColor(photo.image, cv2.COLOR_RGB2GRAY)
        small = cv2.GaussianBlur(resize_photo(grey, (_SIDE, _SIDE)).astype(np.float32), (0, 0), 1.0)
        if small.std() < _BLANK:
            continue
        small = (small - small.mean()) / small.std()
        if members := next(
            (members for first, members in groups if np.abs(first - small).max() < _ALIKE), None
        ):
            members.append(index)
        else:
            groups.append((small, [index]))
    return [members for _, members in groups if len(members) > 1]
