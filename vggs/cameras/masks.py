"""Masks, held against each other and against where the cameras look."""

import cv2
import numpy as np

from vggs.cameras.matches import FEWEST, FIT_PX, Matches
from vggs.cameras.tracks import Bundle
from vggs.scene.camera import Camera
from vggs.scene.names import some_of
from vggs.utils.errors import VggsError

_SIDE = 128
"""Masks are compared at this size,"""
_MARGIN = 2
"""and give or take this many of its pixels at their outlines."""
_DISAGREEING = 0.5
"""Two masks disagree if one leaves out this share of the matches in the other."""
_INSIDE_OUT = 0.4
"""An inverted mask covers this much more of three of the photo's corners than of its middle."""


def check_masks(matches: Matches, bundle: Bundle) -> None:
    """Raise if the masks cannot all be of one subject. A full or empty mask says nothing, and passes."""
    masks = {
        view: cv2.resize(mask.view(np.uint8), (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST_EXACT)
        for view in bundle.rig.placed
        if (mask := matches.photos[view].mask) is not None and mask.any() and not mask.all()
    }
    inverted = [view for view, mask in masks.items() if _looks_inverted(mask)]
    if len(masks) > 1 and len(inverted) == len(masks) and _holes_meet(masks, bundle.rig.cameras):
        odd = inverted
    elif odd := _disagreeing(matches, bundle.within(FIT_PX), masks):
        odd = inverted or odd
    names = some_of([matches.photos[view].name for view in odd])
    if odd and odd == inverted:
        raise VggsError(
            f"the masks of {names} look inverted: they keep the background and leave out what the cameras "
            "look at; a mask is white on the subject"
        )
    if odd:
        raise VggsError(
            f"the masks of {names} do not mark what the other masks do: they are likely those of other "
            "photos, or of another object; mend or remove them"
        )


def _looks_inverted(mask: np.ndarray) -> bool:
    corners = np.sort(cv2.resize(mask * 1.0, (8, 8), interpolation=cv2.INTER_AREA)[::7, ::7], axis=None)
    middle = slice(_SIDE // 3, -_SIDE // 3)
    return bool(corners[1] - mask[middle, middle].mean() > _INSIDE_OUT)


def _holes_meet(masks: dict[int, np.ndarray], cameras: list[Camera]) -> bool:
    """Whether what the masks leave out is one thing, and not a passer-by in each photo."""
    small = {view: cameras[view].resized(_SIDE, _SIDE) for view in masks}
    holes = {view: np.argwhere(mask == 0)[:, ::-1] + 0.5 for view, mask in masks.items()}
    normal, pull = np.zeros((3, 3)), np.zeros(3)
    for view, camera in small.items():
        ray = np.linalg.solve(camera.intrinsics @ camera.rotation, [*holes[view].mean(0), 1])
        across = np.eye(3) - np.outer(ray, ray) / (ray @ ray)
        normal, pull = normal + across, pull + across @ camera.center
    point = np.linalg.lstsq(normal, pull)[0]
    seen = {view: camera.project(point) for view, camera in small.items()}
    return all(
        depth > 0 and (np.abs(pixel - holes[view].mean(0)) < holes[view].std(0)).all()
        for view, (pixel, depth) in seen.items()
    )


def _disagreeing(matches: Matches, bundle: Bundle, masks: dict[int, np.ndarray]) -> list[int]:
    """The views whose masks disagree with most of those that they share matches with."""
    tracks, kernel = bundle.tracks, np.ones((2 * _MARGIN + 1,) * 2, np.uint8)
    inner = {view: cv2.erode(mask, kernel) > 0 for view, mask in masks.items()}
    outer = {view: cv2.dilate(mask, kernel) > 0 for view, mask in masks.items()}
    compared, disagree = np.zeros((2, len(matches.photos), len(matches.photos)), bool)
    for (a, b), span in tracks.spans.items():
        if a in masks and b in masks:
            kept = matches.at(outer[b], b, tracks.found[span][matches.at(inner[a], a, tracks.pixels[span])])
            if len(kept) >= FEWEST:
                compared[a, b], disagree[a, b] = True, 1 - kept.mean() > _DISAGREEING
    shares = (disagree | disagree.T).sum(1) / (compared | compared.T).sum(1).clip(1)
    return np.flatnonzero((shares > 0.5) & (shares == shares.max())).tolist()
