"""Placing views one after another, from their matches alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree

from vggs.cameras.adjustment import Leeway, adjust
from vggs.cameras.matches import FEWEST, FIT_PX, Matches
from vggs.cameras.rig import Rig, posed, squared
from vggs.cameras.tracks import Bundle, Tracks, inverse_depths
from vggs.scene.camera import Camera

_PER_PAIR = 60
"""Matches of each pair that place the views; all of them judge the result."""
_ROUGH_PX = 4.0
"""How far off a right match may be under a first guess of a pose and a lens."""
_PARALLAX = np.radians(1.5)
"""A point whose rays part by less has no depth to place a view by."""
_LEAST_PARALLAX_PX, _AMPLE_PARALLAX_PX = 0.4, 10.0
"""Photos with less were taken from one spot, and ones with more are none the better to start from."""
_STARTS = 3
"""The most pairs to start from."""
_RIVAL = 0.85
"""A first pose stays in the running if it explains this share of what the best does."""
_EXPLAINED = 0.5
"""A view is placed if its pose explains this share of its matches with the others."""

Lenses = Callable[[Rig], Leeway]
"""Given a rig, how far its cameras may be adjusted."""


def map_views(matches: Matches, unposed: Rig, lenses: Lenses) -> Rig:
    """The largest group of views that can be placed, from up to a few starts."""
    tracks, promise = matches.verified, {}
    zoom = float(np.max(lenses(unposed).zoom))
    for pair, span in tracks.spans.items():
        if (
            pair[0] < pair[1]
            and (parallax_px := _parallax_px(unposed, tracks, pair, zoom)) > _LEAST_PARALLAX_PX
        ):
            promise[pair] = (span.stop - span.start) * min(1, parallax_px / _AMPLE_PARALLAX_PX)
    best, matched = unposed, np.count_nonzero(tracks.counts(len(unposed.cameras)).any(1))
    for _ in range(_STARTS):
        if not promise or len(best.placed) == matched:
            break
        # A start among the views that are left over may find a larger group, or a way in.
        pair = max(promise, key=lambda pair: (len(best.unplaced.intersection(pair)), promise[pair]))
        del promise[pair]
        rig = extend(matches, _start(matches, unposed, lenses, pair), lenses)
        best = max(best, rig, key=lambda rig: len(rig.placed))
    return best


def _parallax_px(unposed: Rig, tracks: Tracks, pair: tuple[int, int], zoom: float) -> float:
    """How far a pair's matches lie from where any turn of the camera, with a likely lens, would put them."""
    span = tracks.spans[pair]
    step = (span.stop - span.start) // _PER_PAIR + 1
    planes = [
        unposed.to_plane(view, at[span][::step])
        for view, at in zip(pair, (tracks.pixels, tracks.found), strict=True)
    ]

    def left_px(log_zoom: float) -> float:
        rays = (np.column_stack([plane, np.full(len(plane), np.exp(log_zoom))]) for plane in planes)
        first, second = (each / np.sqrt(squared(each))[:, None] for each in rays)
        left, _, right = np.linalg.svd(first.T @ second)
        misses = np.sqrt(squared(first @ left @ right - second))
        return float(np.median(misses) * np.exp(log_zoom) * unposed.focals[pair[0], 0])

    return float(minimize_scalar(left_px, bounds=(-2 * zoom, 2 * zoom), options={"xatol": 0.01}).fun)


def _start(matches: Matches, unposed: Rig, lenses: Lenses, pair: tuple[int, int]) -> Rig:
    """A pair of views, one unit apart, and a third if any fits; or none.

    Two photos of a plane fit two poses equally well, so a third view decides between those that are close.
    """
    first, second = pair
    tracks, rig = matches.verified.among([first, second]), unposed
    rig = rig.with_cameras({first: replace(rig.cameras[first], world_to_camera=np.eye(4))})
    fits: list[tuple[float, Rig, np.ndarray]] = []
    for camera in _beside(matches, rig, first, second):
        trial = rig.with_cameras({second: camera})
        trial = adjust(trial, tracks.thinned(2 * _PER_PAIR), lenses(trial), (_ROUGH_PX, 0.5)).rig
        if all(
            np.abs(trial.rotations[second] @ trial.rotations[first].T - turn).max() > 0.02
            for *_, turn in fits
        ):
            fits.append((_support(trial, tracks), trial, trial.rotations[second] @ trial.rotations[first].T))
    least = max(_RIVAL * max((fit[0] for fit in fits), default=0), FEWEST)
    rivals = [extend(matches, trial, lenses, most=3) for support, trial, _ in fits if support >= least]
    return max(rivals, key=lambda rig: _support(rig, matches.verified.among(rig.placed)), default=unposed)


def extend(matches: Matches, rig: Rig, lenses: Lenses, most: int | None = None) -> Rig:
    """Place as many more views as can be, or up to `most` in all, the best matched first."""
    counts, waiting = matches.verified.counts(len(rig.cameras)), set(rig.unplaced)
    while waiting and len(rig.placed) != most:
        view = max(sorted(waiting), key=lambda view: counts[view, rig.placed].sum())
        waiting.remove(view)
        if counts[view, rig.placed].any() and (larger := _with_view(matches, rig, lenses, view)):
            rig, waiting = larger, set(larger.unplaced)
    return rig


def explained(rig: Rig, tracks: Tracks) -> np.ndarray:
    """(V, V) how many of each two views' matches fit the cameras."""
    return tracks.counts(len(rig.cameras), Bundle.triangulated(rig, tracks, FIT_PX).errors < FIT_PX)


def _support(rig: Rig, tracks: Tracks) -> float:
    """How many matches fit, each the more the closer."""
    return float((1 - (Bundle.triangulated(rig, tracks, FIT_PX).errors / FIT_PX) ** 2).clip(0).sum())


def _with_view(matches: Matches, rig: Rig, lenses: Lenses, view: int) -> Rig | None:
    tracks = matches.verified.among([*rig.placed, view])
    involved = (tracks.source == view) | (tracks.target == view)
    near = tracks.whole_points(involved)
    known = Bundle.triangulated(rig, tracks.subset(~involved), FIT_PX)
    known = known.subset((known.errors < FIT_PX) & (known.parallax > _PARALLAX))
    alone, few = np.arange(len(rig.cameras)) == view, near.thinned(_PER_PAIR // 2)
    trials = []
    for camera in _guesses(matches, known, view):
        trial = rig.with_cameras({view: camera})
        leeway = Leeway(trial, alone * 1.0, alone * known.depth)
        trials.append(adjust(trial, few, leeway, (2 * _ROUGH_PX,)))
    if not trials:
        return None
    best = max(trials, key=lambda trial: (1 / (1 + (trial.errors / _ROUGH_PX) ** 2)).sum()).rig
    best = adjust(best, tracks.thinned(_PER_PAIR), lenses(best), (_ROUGH_PX, 0.7)).rig
    fitting, counts = explained(best, near)[view], near.counts(len(alone))[view]
    return best if fitting.sum() > max(_EXPLAINED * counts.sum(), FEWEST) else None


def _guesses(matches: Matches, known: Bundle, view: int) -> Iterator[Camera]:
    """Cameras for a view: from the known points that it shows, and from its matches with one other view."""
    rig, tracks, firsts = known.rig, matches.verified, known.tracks.firsts
    keys = known.tracks.source[firsts] << 32 | known.tracks.anchor[firsts]
    (seen,) = np.nonzero((tracks.target == view) & np.isin(tracks.source << 32 | tracks.anchor, keys))
    if len(seen) >= FEWEST / 2:
        points = known.points[np.searchsorted(keys, tracks.source[seen] << 32 | tracks.anchor[seen])]
        origin, params = np.median(points, 0), matches.ransac(2 * _ROUGH_PX / rig.focals[view, 0])
        plane = rig.to_plane(view, tracks.found[seen])
        found, _, turn, shift, _ = cv2.solvePnPRansac(points - origin, plane, np.eye(3), None, params=params)
        if found:
            rotation = cv2.Rodrigues(turn)[0]
            yield posed(rig.cameras[view], rotation, origin - rotation.T @ shift[:, 0])

    # A pair fixes all but its baseline's length, which comes from the known depths beside its matches.
    counts = tracks.counts(len(rig.cameras))[view]
    other = max(rig.placed, key=lambda other: counts[other])
    span, own = tracks.spans[other, view], known.tracks.source[firsts] == other
    if not own.any():
        return
    distances, nearest = KDTree(known.tracks.pixels[firsts[own]]).query(tracks.pixels[span])
    for camera in _beside(matches, rig, other, view):
        trial = rig.with_cameras({view: camera})
        ratios = inverse_depths(trial, other, view, tracks.pixels[span], tracks.found[span])
        ratios /= known.inverse_depths[own][nearest]
        if stretch := np.median(ratios[distances <= np.quantile(distances, 0.25)]):
            center = rig.centers[other] + stretch * (camera.center - rig.centers[other])
            yield posed(camera, camera.rotation, center)


def _beside(matches: Matches, rig: Rig, placed: int, view: int) -> Iterator[Camera]:
    """Cameras for a view one unit from a placed one: by their essential matrix, and by their main plane."""
    tracks, span = matches.verified, matches.verified.spans[placed, view]
    first, second = rig.to_plane(placed, tracks.pixels[span]), rig.to_plane(view, tracks.found[span])
    params, unit = matches.ransac(FIT_PX / rig.focals[view, 0]), np.eye(3)
    motions = []
    essential, _ = cv2.findEssentialMat(first, second, unit, unit, np.zeros(4), np.zeros(4), params)
    if essential is not None:
        one, other, shift = cv2.decomposeEssentialMat(essential)
        motions += [(turn, sign * shift) for turn in (one, other) for sign in (1, -1)]
    homography, on_plane = cv2.findHomography(first, second, params)
    if homography is not None and on_plane.mean() > 0.5:
        motions += zip(*cv2.decomposeHomographyMat(homography, unit)[1:3], strict=True)
    pair = tracks.subset(np.arange(span.start, span.stop)).thinned(_PER_PAIR)
    turns: list[np.ndarray] = []
    for turn, shift in motions:
        if (
            not np.isfinite(turn).all()
            or not shift.any()
            or any(np.abs(turn - t).max() < 0.02 for t in turns)
        ):
            continue
        rotation = turn @ rig.rotations[placed]
        center = rig.centers[placed] - rotation.T @ shift[:, 0] / np.linalg.norm(shift)
        camera = posed(rig.cameras[view], rotation, center)
        bundle = Bundle.triangulated(rig.with_cameras({view: camera}), pair, _ROUGH_PX)
        if np.mean((bundle.inverse_depths > 0) & (bundle.errors < 5 * _ROUGH_PX)) > 0.6:
            turns.append(turn)
            yield camera
