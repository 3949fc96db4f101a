"""The smallest change that makes given cameras fit. A smaller one keeps more of the user's frame.

`free` is always the matches that fit, with the cameras that fit them best.
"""

import numpy as np

from vggs.cameras.adjustment import Leeway, adjust, misfit
from vggs.cameras.matches import FEWEST, FIT_PX
from vggs.cameras.refining import NOISE_PX, OWN_ZOOM, fitted
from vggs.cameras.rig import Rig, Similarity
from vggs.cameras.tracks import Bundle, largest_group

_FITS_PX = 0.7
"""A camera fits if it adds less than this to its matches' error. COLMAP's and DTU's add 0.1 to 0.6."""
_FITS_MISFIT = 2.5
"""Where the matches are sharp enough to tell, all must also be within this factor of the least misfit."""
_FITS_ZOOM = 0.015
"""A focal length fits if it is right to this share."""
_SLIGHT_PX = 1.0
"""Cameras that are slightly turned are off by about this much."""
_PLAINLY_WRONG_PX = 5.0
"""With less, a pair of cameras that fits may do so by chance, so turning them all is tried first."""
_WORTHWHILE = 0.1
"""A new focal length must lower the misfit by this share."""
_AS_GOOD = 0.015
"""Turns alone must bring the misfit this close to what any adjustment could. Real photos leave about 0.5."""
_PER_PAIR = 120
"""Matches of each pair that fix a focal length."""


def needing_repair(given: Rig, free: Bundle) -> np.ndarray:
    """(V,) bool."""
    if not len(free.tracks):
        return np.zeros(len(given.cameras), bool)
    if (far_off := _excess_px(given, free) > _FITS_PX).any():
        return far_off
    return np.full(len(far_off), not _fits(given, free) or _rezoomed(given, free) is not given)


def least_repair(given: Rig, free: Bundle) -> Rig:
    """The first that fits of: new focal lengths, a few cameras moved, all turned, and `free`'s cameras."""
    if not len(free.tracks):
        return given
    rig = _rezoomed(given, free)
    if _fits(rig, free):
        return rig
    excess = _excess_px(rig, free).max()
    moved = _outsiders_moved(given, free)
    if moved and excess > _PLAINLY_WRONG_PX:
        return moved
    turned = fitted(rig, free.tracks, Leeway(rig, max(_SLIGHT_PX, excess) / rig.focals[:, 0]))
    return turned.rig if misfit(turned, NOISE_PX) < misfit(free, NOISE_PX) + _AS_GOOD else moved or free.rig


def _misfit(rig: Rig, free: Bundle) -> float:
    return misfit(Bundle.triangulated(rig, free.tracks, FIT_PX), NOISE_PX)


def _fits(rig: Rig, free: Bundle) -> bool:
    close = _misfit(rig, free) < _FITS_MISFIT * misfit(free, NOISE_PX) + _AS_GOOD
    return close and bool(_excess_px(rig, free).max() <= _FITS_PX)


def _excess_px(rig: Rig, free: Bundle) -> np.ndarray:
    """(V,) what the cameras add to the median error that each view's matches have at best."""
    tracks, excess = free.tracks, np.zeros(len(rig.cameras))
    errors = Bundle.triangulated(rig, tracks, FIT_PX).errors
    for view in range(len(excess)):
        if (own := (tracks.source == view) | (tracks.target == view)).sum() >= 4 * FEWEST:
            excess[view] = np.median(errors[own]) ** 2 - np.median(free.errors[own]) ** 2
    return np.sqrt(excess.clip(0))


def _rezoomed(given: Rig, free: Bundle) -> Rig:
    """With better focal lengths, if the poses call for them; else the `given` rig itself.

    Cameras that all face one spot fit a wrong focal length to within a pixel, and stretch the subject.
    """
    tracks, rigs = free.tracks.thinned(_PER_PAIR), []
    # A zoom also makes up for a part of any turns, so it must be needed with those free too.
    for turn in (0.0, _SLIGHT_PX / given.focals[:, 0]):
        rigs.append(adjust(given, tracks, Leeway(given, turn, zoom=1.0), (2.0, NOISE_PX)).rig)
        if np.abs(np.log(rigs[-1].focals / given.focals)).max() < _FITS_ZOOM:
            return given
    if _misfit(rigs[0], free) > (1 - _WORTHWHILE) * _misfit(given, free):
        return given
    return rigs[0] if _fits(rigs[0], free) else rigs[1].posed_as(given)


def _outsiders_moved(given: Rig, free: Bundle) -> Rig | None:
    """With the largest group that fits left exactly as it is; None if moving the others is no repair."""
    views, tracks = len(given.cameras), free.tracks.unlinked()
    errors, ties = Bundle.triangulated(given, tracks, FIT_PX).errors, np.zeros((views, views))
    for pair, span in tracks.spans.items():
        ties[pair] = (span.stop - span.start) * (np.median(errors[span]) < _FITS_PX)
    outside = ~largest_group(np.minimum(ties, ties.T))
    inside = np.flatnonzero(~outside).tolist()
    if not 2 <= len(inside) < views:
        return None
    back = Similarity.between(*([rig.cameras[view] for view in inside] for rig in (free.rig, given)))
    start = given.with_cameras({v: back.camera(free.rig.cameras[v]) for v in range(views) if outside[v]})
    leeway = Leeway(given.posed_as(start), outside * 1.0, outside * free.depth, outside * OWN_ZOOM)
    rig = fitted(start, free.tracks, leeway).rig
    return rig if _fits(rig, free) else None
