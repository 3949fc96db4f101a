"""Points as they are seen in several photos, and where they lie."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vggs.cameras.rig import Rig

PairMatches = dict[tuple[int, int], np.ndarray]
"""For a pair of views, (M, 2) indices of their features."""
_MIN_PARALLAX = np.radians(0.5)


def among(matches: PairMatches, views: set[int]) -> PairMatches:
    return {pair: spots for pair, spots in matches.items() if views.issuperset(pair)}


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """(count,) labels of the nodes of a graph with the edges first[i] - second[i]."""
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


@dataclass(frozen=True, eq=False)
class Tracks:
    """Observations, sorted by point. Points are numbered from 0, and each is seen twice or more."""

    point: np.ndarray
    """(O,)"""
    view: np.ndarray
    """(O,)"""
    pixels: np.ndarray
    """(O, 2)"""

    @classmethod
    def link(cls, matches: PairMatches, pixels: Sequence[np.ndarray]) -> "Tracks":
        """Chain the matches. A chain that reaches two features of one photo loses both."""
        starts = np.cumsum([0, *map(len, pixels)])
        edges = np.concatenate([np.zeros((0, 2), int), *(m + starts[list(p)] for p, m in matches.items())])
        point = components(edges[:, 0], edges[:, 1], starts[-1])
        view = np.repeat(np.arange(len(pixels)), np.diff(starts))
        _, slot, uses = np.unique(point * len(pixels) + view, return_inverse=True, return_counts=True)
        order = np.argsort(point, kind="stable")
        return cls(point[order], view[order], np.concatenate(pixels)[order]).subset(uses[slot][order] == 1)

    @classmethod
    def joined(cls, parts: Sequence["Tracks"]) -> "Tracks":
        """The observations of all the parts, which number the points alike."""
        point, view, pixels = (np.concatenate(arrays) for arrays in zip(*map(astuple, parts), strict=True))
        order = np.argsort(point, kind="stable")
        return cls(point[order], view[order], pixels[order])

    @property
    def count(self) -> int:
        return int(self.point.max(initial=-1)) + 1

    @property
    def firsts(self) -> np.ndarray:
        """(P,) each point's first observation."""
        return np.searchsorted(self.point, np.arange(self.count))

    def subset(self, kept: np.ndarray) -> "Tracks":
        """The `kept` (O,) observations, less those that are left alone."""
        kept = kept & (np.bincount(self.point, kept)[self.point] >= 2)
        return Tracks(np.unique(self.point[kept], return_inverse=True)[1], self.view[kept], self.pixels[kept])

    def sum_by_point(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.firsts) if len(values) else values

    def errors(self, rig: Rig, points: np.ndarray) -> np.ndarray:
        """(O,) reprojection errors in pixels; infinite behind a camera."""
        errors = np.linalg.norm(rig.project(self.view, points[self.point]) - self.pixels, axis=1)
        return np.where(np.isnan(errors), np.inf, errors)


def triangulate_tracks(rig: Rig, tracks: Tracks, tolerance_px: float) -> tuple[Tracks, np.ndarray]:
    """The observations that agree on a point with enough parallax, and those points (P, 3)."""
    origin = rig.centers.mean(0)
    while True:
        rays = rig.directions(tracks.view, tracks.pixels)
        across = np.eye(3) - rays[:, :, None] * rays[:, None, :]
        normal = tracks.sum_by_point(across)
        pulls = tracks.sum_by_point(across @ (rig.centers - origin)[tracks.view, :, None])
        points = np.linalg.solve(normal + 1e-14 * np.eye(3), pulls)[..., 0] + origin
        errors = tracks.errors(rig, points)
        # For two rays, the smallest eigenvalue is 1 - cos(angle).
        errors[np.linalg.eigvalsh(normal)[tracks.point, 0] < 1 - np.cos(_MIN_PARALLAX)] = np.inf
        if (errors <= tolerance_px).all():
            return tracks, points
        # One wrong observation spoils its point's others too, so only the worst goes each time.
        worst = np.maximum.reduceat(errors, tracks.firsts)[tracks.point]
        tracks = tracks.subset((errors <= tolerance_px) | (errors < worst))
