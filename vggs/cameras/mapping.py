"""Placing views one after another, from their matches alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree

from vggs.cameras.adjustment import Leeway, adjust, spreads_deg
from vggs.cameras.matches import FEWEST, FIT_PX, Matches
from vggs.cameras.refining import densified
from vggs.cameras.rig import Rig, posed, squared
from vggs.cameras.tracks import Bundle, Pair, Tracks, inverse_depths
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
"""A pose stays in the running if it explains this share of what the best does."""
_EXPLAINED = 0.5
"""A view is placed if its pose explains this share of its matches with the others."""

_TOLERANCES_PX = (_ROUGH_PX, 1.5, 0.5)
"""Of an adjustment from such a guess."""
_FEW_VIEWS = 6
"""With fewer, each new view changes the lens and the other poses."""
_SAME_TURN = 0.03
"""Rotations whose entries differ by less are one."""
_BEYOND_DOUBT = 600
"""Repeated texture hardly gives a view this many matches; with fewer, its pose is tried on the photos."""
LEAST_SUPPORT = 150
"""It must then lead to this many."""
_LOOSE_DEG = 3.0
"""A pose with a larger standard deviation is not fixed."""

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
    counts = tracks.counts(len(unposed.cameras))
    best, matched = unposed, np.count_nonzero(counts.any(1))
    for _ in range(_STARTS):
        if not promise or len(best.placed) == matched:
            break
        pair = max(promise, key=lambda pair: (best.unplaced.issuperset(pair), promise[pair]))
        rig = extend(matches, _start(matches, unposed, lenses, pair), lenses)
        best = max(best, rig, key=lambda rig: len(rig.placed))
        # A start among the views that are left over may find a larger group, and a sure one a way in.
        del promise[pair]
        promise = {
            pair: worth
            for pair, worth in promise.items()
            if best.unplaced.issuperset(pair)
            or (best.unplaced.intersection(pair) and counts[pair] > _BEYOND_DOUBT)
        }
    return best


def _parallax_px(unposed: Rig, tracks: Tracks, pair: Pair, zoom: float) -> float:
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


def _start(matches: Matches, unposed: Rig, lenses: Lenses, pair: Pair) -> Rig:
    """A pair of views, about one unit apart, and a third if any fits; or none.

    Two photos of a plane fit two poses equally well, so a third view decides between those that are close.
    """
    first, second = pair
    tracks = matches.verified.among([first, second])
    rig = unposed.with_cameras({first: replace(unposed.cameras[first], world_to_camera=np.eye(4))})
    trials = (rig.with_cameras({second: camera}) for camera in _beside(matches, rig, first, second))
    fits = [adjust(each, tracks.thinned(2 * _PER_PAIR), lenses(each), _TOLERANCES_PX).rig for each in trials]
    rivals = [extend(matches, each, lenses, most=3) for each in _rivals(fits, tracks, first, second)]
    if len(rivals) == 1 and len(tracks) > _BEYOND_DOUBT:
        return rivals[0]
    supports = [_support(each, densified(matches, each, matches.verified)) for each in rivals]
    return rivals[np.argmax(supports)] if max(supports, default=0) > LEAST_SUPPORT else unposed


def _rivals(rigs: list[Rig], tracks: Tracks, first: int, second: int) -> list[Rig]:
    """Those that explain about as many matches as the best, once for each rotation between two views."""
    ranked = sorted(((_support(rig, tracks), index) for index, rig in enumerate(rigs)), reverse=True)
    kept: list[tuple[np.ndarray, Rig]] = []
    for support, index in ranked:
        turn = rigs[index].rotations[second] @ rigs[index].rotations[first].T
        if support > max(_RIVAL * ranked[0][0], FEWEST) and _is_new(turn, [each for each, _ in kept]):
            kept.append((turn, rigs[index]))
    return [rig for _, rig in kept]


def _is_new(rotation: np.ndarray, others: list[np.ndarray]) -> bool:
    return all(np.abs(rotation - other).max() > _SAME_TURN for other in others)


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
    tracks, alone = matches.verified.among([*rig.placed, view]), np.arange(len(rig.cameras)) == view
    own = tracks.subset((tracks.source == view) | (tracks.target == view))
    nearby = tracks.subset(np.isin(tracks.source, own.source))
    involved = (nearby.source == view) | (nearby.target == view)
    near, others = nearby.whole_points(involved), nearby.subset(~involved)
    known = Bundle.triangulated(rig, others, FIT_PX)
    known = known.subset((known.errors < FIT_PX) & (known.parallax > _PARALLAX))

    def only_it(rig: Rig) -> Leeway:
        return Leeway(rig, alone * 1.0, alone * known.depth)

    trials, few = [], near.thinned(_PER_PAIR // 2)
    for camera in _guesses(matches, known, view):
        trial = rig.with_cameras({view: camera})
        trials.append(adjust(trial, few, only_it(trial), (2 * _ROUGH_PX, 1.0)).rig)
    fits, count = [], len(rig.placed) + 1
    for fit in _rivals(trials, own, rig.placed[0], view):
        # All views are adjusted while they are few, whenever they double, and where a loop does not close.
        if (
            count < _FEW_VIEWS
            or count.bit_count() == 1
            or explained(fit, near)[view].sum() < _RIVAL * len(own)
        ):
            fit = adjust(fit, tracks.thinned(_PER_PAIR), lenses(fit), _TOLERANCES_PX).rig
        if explained(fit, near)[view].sum() > _EXPLAINED * len(own):
            fits.append(fit)
    if len(fits) == 1 and len(own) > _BEYOND_DOUBT and _is_held(near, only_it(fits[0])):
        return fits[0]
    # The right pose leads to more matches: beside the plane that suggested it, and with the other views.
    grown = [densified(matches, fit, nearby, view) for fit in fits]
    supports = list(map(_support, fits, grown))
    *_, second, most = sorted([0.0, 0.0, *supports])
    if most < max(LEAST_SUPPORT, second / _RIVAL):
        return None
    best = supports.index(most)
    return fits[best] if _is_held(grown[best].joined(others), only_it(fits[best])) else None


def _is_held(tracks: Tracks, leeway: Leeway) -> bool:
    """Whether the matches fix the free pose. A view that shares no point with two others may slide along."""
    bundle = Bundle.triangulated(leeway.about, tracks.thinned(4 * _PER_PAIR), FIT_PX).within(2 * FIT_PX)
    return len(bundle.tracks) > 0 and spreads_deg(bundle, leeway, FIT_PX / 2).max() < _LOOSE_DEG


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
        if not np.isfinite(turn).all() or not shift.any() or not _is_new(turn, turns):
            continue
        rotation = turn @ rig.rotations[placed]
        center = rig.centers[placed] - rotation.T @ shift[:, 0] / np.linalg.norm(shift)
        camera = posed(rig.cameras[view], rotation, center)
        bundle = Bundle.triangulated(rig.with_cameras({view: camera}), pair, _ROUGH_PX)
        if np.mean((bundle.inverse_depths > 0) & (bundle.errors < 5 * _ROUGH_PX)) > 0.6:
            turns.append(turn)
            yield camera
