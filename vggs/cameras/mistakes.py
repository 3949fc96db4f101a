"""The usual ways in which a set of cameras is wrong as a whole, each with its cure."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vggs.cameras.rig import Rig
from vggs.cameras.tracks import Bundle, Tracks

_ZOOMS = 2.0 ** (np.arange(-24, 25) / 8)
"""Factors by which the focal lengths may be wrong."""
_ROUGH = np.radians(0.3)
"""Cures are compared at this tolerance, which leaves room for the cameras' other errors."""
_CURED = 0.5
"""A cure must cut the loss to this share."""
_PER_PAIR = 20
"""Matches of each pair to try a cure on."""
_MOST_SHUFFLED = 30
"""Views, for all their cameras to be tried on each pair of photos."""
_STARTS = 8
"""The most ways of giving cameras to the first pair that are followed up."""


class Cure(NamedTuple):
    rig: Rig
    mistake: str
    """What was wrong; empty if it is only the focal length, or nothing."""


def likeliest_cure(given: Rig, tracks: Tracks, names: list[str]) -> Cure:
    """The cameras with the mistake undone that explains most; as given, if none explains much."""
    tracks, tolerance_px = tracks.thinned(_PER_PAIR), _ROUGH * float(np.median(given.focals))

    def loss(cure: Cure) -> float:
        return float(_losses(Bundle.triangulated(cure.rig, tracks, tolerance_px), tolerance_px).mean())

    cures = [Cure(given.zoomed(factor), "") for factor in _ZOOMS.tolist()]
    cures += _other_conventions(given)
    if len(names) <= _MOST_SHUFFLED:
        order = _best_order(given, tracks, tolerance_px)
        moved = [
            f"{name} takes that of {names[new]}"
            for name, new in zip(names, order, strict=True)
            if name != names[new]
        ]
        mistake = f"the photos were out of order against their cameras ({', '.join(moved)})"
        cures.append(Cure(replace(given, cameras=[given.cameras[new] for new in order]), mistake))
    best, none = min(cures, key=loss), Cure(given, "")
    return best if loss(best) < _CURED * loss(none) else none


def _losses(bundle: Bundle, tolerance_px: float) -> np.ndarray:
    return np.log1p((bundle.errors.clip(max=10 * tolerance_px) / tolerance_px) ** 2)


def _other_conventions(given: Rig) -> Iterator[Cure]:
    flip, poses = np.diag([1.0, -1, -1, 1]), np.array([camera.world_to_camera for camera in given.cameras])
    axes, inverse = "OpenGL's axes and OpenCV's were mixed up", "the poses were inverted"
    for changed, mistake in (
        (flip @ poses, axes),
        (np.linalg.inv(poses), inverse),
        (flip @ np.linalg.inv(poses), f"{inverse}, and {axes}"),
        (np.linalg.inv(flip @ poses), f"{inverse}, and {axes}"),
    ):
        cameras = [replace(c, world_to_camera=pose) for c, pose in zip(given.cameras, changed, strict=True)]
        yield Cure(replace(given, cameras=cameras), mistake)


def _best_order(given: Rig, tracks: Tracks, tolerance_px: float) -> list[int]:
    """For each photo, the camera that suits it. Of orders that fit alike, the one that changes least."""
    views = len(given.cameras)
    sizes = np.array([(camera.width, camera.height) for camera in given.cameras])
    # A change costs a little, and a camera of another size is out of the question.
    changes = np.where((sizes[:, None] == sizes).all(-1), 0.1 * (1 - np.eye(views)), 1e6)
    sources, targets = np.indices((views, views)).reshape(2, -1).repeat(_PER_PAIR, 1)
    tables = {}
    for (a, b), span in tracks.spans.items():
        if a < b:
            rows = np.tile(np.linspace(span.start, span.stop - 1, _PER_PAIR).astype(int), views**2)
            tried = replace(tracks.subset(rows), source=sources, target=targets).unlinked()
            losses = _losses(Bundle.triangulated(given, tried, tolerance_px), tolerance_px)
            tables[a, b] = losses.reshape(views, views, -1).mean(-1) + 1e6 * np.eye(views)
            tables[b, a] = tables[a, b].T
    counts = tracks.counts(views)
    first, second = divmod(int(counts.argmax()), views)

    def completed(start: int) -> tuple[float, list[int]]:
        order = dict(zip((first, second), divmod(start, views), strict=True))
        total = opening.flat[start]
        while len(order) < views:
            view = max(
                (v for v in range(views) if v not in order), key=lambda v: counts[v, list(order)].sum()
            )
            costs = changes[view] + sum(tables[v, view][order[v]] for v in order if (v, view) in tables)
            costs[list(order.values())] = np.inf
            order[view], total = int(costs.argmin()), total + costs.min()
        return total, [order[view] for view in range(views)]

    opening = tables[first, second] + changes[first][:, None] + changes[second]
    return min(
        map(completed, np.argsort(opening, axis=None)[: min(_STARTS + views, views * (views - 1))].tolist())
    )[1]
