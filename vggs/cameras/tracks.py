"""The matches of all pairs of photos as one table, and the depths that fit them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from vggs.cameras.growing import Flow
from vggs.cameras.rig import Rig, squared

Pair = tuple[int, int]
"""Two views: the one whose anchors are matched, and the one that they are found in."""
Flows = Mapping[Pair, Flow]

_PAIR_WORTH = 150
"""However many matches a pair has, they count as fewer than this many: their errors are not independent."""
_LOST_PX = 1e3
"""The error of a point that lies behind a camera."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """O matches, sorted by pair. Those of one anchor form a point, which lies on the anchor's ray."""

    source: np.ndarray
    target: np.ndarray
    """(O,) views."""
    anchor: np.ndarray
    """(O,) cells of the source."""
    pixels: np.ndarray
    """(O, 2) in the source."""
    warps: np.ndarray
    """(O, 2, 3) into the target."""
    covariance: np.ndarray
    """(O, 2, 2) of where they are found."""

    @classmethod
    def of(cls, flows: Flows) -> "Tracks":
        parts = [(*np.zeros((3, 0), int), np.zeros((0, 2)), np.zeros((0, 2, 3)), np.zeros((0, 2, 2)))]
        for pair, flow in sorted(flows.items()):
            views = (np.full(len(flow.anchor), view) for view in pair)
            parts.append((*views, flow.anchor, flow.pixels, flow.warps, np.linalg.inv(flow.precision)))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def found(self) -> np.ndarray:
        """(O, 2) in the target."""
        return np.ascontiguousarray(self.warps[..., 2])

    @cached_property
    def point(self) -> np.ndarray:
        """(O,) numbered from 0, in the order of their views."""
        return np.unique(self.source << 32 | self.anchor, return_inverse=True)[1]

    @cached_property
    def firsts(self) -> np.ndarray:
        """(P,) each point's first match."""
        return np.unique(self.point, return_index=True)[1]

    @cached_property
    def spans(self) -> dict[Pair, slice]:
        starts = np.unique(self.source << 32 | self.target, return_index=True)[1].tolist()
        ends = [*starts[1:], len(self)]
        return {
            (int(self.source[start]), int(self.target[start])): slice(start, end)
            for start, end in zip(starts, ends, strict=False)
        }

    @cached_property
    def weights(self) -> np.ndarray:
        """(O,)"""
        counts = np.array([span.stop - span.start for span in self.spans.values()], int)
        return np.repeat(_PAIR_WORTH / (_PAIR_WORTH + counts), counts)

    def counts(self, views: int, chosen: np.ndarray | None = None) -> np.ndarray:
        """(V, V) symmetric: how many matches each two views have, of the `chosen` (O,)."""
        counts = np.bincount(self.source * views + self.target, chosen, views**2).reshape(views, views)
        return counts + counts.T

    def subset(self, kept: np.ndarray) -> "Tracks":
        return Tracks(*(getattr(self, column.name)[kept] for column in fields(self)))

    def joined(self, other: "Tracks") -> "Tracks":
        """With the matches of other pairs."""
        both = Tracks(
            *(np.concatenate([getattr(self, c.name), getattr(other, c.name)]) for c in fields(self))
        )
        return both.subset(np.lexsort((both.target, both.source)))

    def among(self, views: list[int]) -> "Tracks":
        return self.subset(np.isin(self.source, views) & np.isin(self.target, views))

    def unlinked(self) -> "Tracks":
        """Each match as a point of its own, so that one pair's fit says nothing about another's."""
        return replace(self, anchor=np.arange(len(self)))

    def whole_points(self, chosen: np.ndarray) -> "Tracks":
        """The `chosen` (O,) matches, and the others of their points."""
        return self.subset(np.bincount(self.point, chosen)[self.point] > 0)

    def thinned(self, count: int) -> "Tracks":
        """Whole points, enough to leave each pair `count` matches if it has them."""
        lots, chosen = (self.anchor * 0.6180339887) % 1, np.zeros(len(self), bool)
        for span in self.spans.values():
            chosen[span.start + np.argsort(lots[span])[:count]] = True
        return self.whole_points(chosen)


@dataclass(frozen=True, eq=False)
class Bundle:
    """Cameras, matches, and the points' depths."""

    rig: Rig
    tracks: Tracks
    inverse_depths: np.ndarray
    """(P,) in each point's own view; 0 is infinitely far."""

    @classmethod
    def triangulated(cls, rig: Rig, tracks: Tracks, tolerance_px: float) -> "Bundle":
        """Each point takes its depth from the one of its matches that the others agree with best."""
        if not len(tracks):
            return cls(rig, tracks, np.zeros(0))
        proposed = inverse_depths(rig, tracks.source, tracks.target, tracks.pixels, tracks.found)
        order, sizes = np.argsort(tracks.point, kind="stable"), np.bincount(tracks.point)
        starts, best, least = np.cumsum(sizes) - sizes, np.zeros(len(sizes)), np.full(len(sizes), np.inf)
        rays, baselines = (
            rig.rays(tracks.source, tracks.pixels),
            _baselines(rig, tracks.source, tracks.target),
        )
        for turn in range(sizes.max()):
            tried, (open_,) = proposed[order[starts + turn % sizes]], np.nonzero(sizes[tracks.point] > turn)
            point = tracks.point[open_]
            seen = rig.project(tracks.target[open_], rays[open_] + tried[point, None] * baselines[open_])
            misses = np.nan_to_num(squared(seen - tracks.found[open_]), nan=_LOST_PX**2)
            costs = np.bincount(point, np.log1p(misses / tolerance_px**2), len(sizes))
            better = (costs < least) & (sizes > turn)
            best[better], least[better] = tried[better], costs[better]
        return cls(rig, tracks, best)

    @cached_property
    def rays(self) -> np.ndarray:
        """(O, 3) from the source to the point, of unit depth."""
        return self.rig.rays(self.tracks.source, self.tracks.pixels)

    @cached_property
    def baselines(self) -> np.ndarray:
        """(O, 3) from the target to the source."""
        return _baselines(self.rig, self.tracks.source, self.tracks.target)

    @cached_property
    def sights(self) -> np.ndarray:
        """(O, 3) from the target to the point, at the scale of `rays`."""
        return self.rays + self.inverse_depths[self.tracks.point, None] * self.baselines

    @cached_property
    def residuals(self) -> np.ndarray:
        """(O, 2) in pixels."""
        seen = self.rig.project(self.tracks.target, self.sights)
        return np.nan_to_num(seen - self.tracks.found, nan=_LOST_PX).clip(-_LOST_PX, _LOST_PX)

    @cached_property
    def errors(self) -> np.ndarray:
        """(O,) in pixels."""
        return np.sqrt(squared(self.residuals))

    @property
    def parallax(self) -> np.ndarray:
        """(O,) the angle between each match's two rays, in radians."""
        crossed = np.sqrt(squared(np.cross(self.rays, self.sights)))
        return np.arctan2(crossed, np.einsum("ni,ni->n", self.rays, self.sights))

    @property
    def points(self) -> np.ndarray:
        """(P, 3) in the world; none may be infinitely far."""
        firsts = self.tracks.firsts
        return self.rig.centers[self.tracks.source[firsts]] + self.rays[firsts] / self.inverse_depths[:, None]

    @property
    def depth(self) -> float:
        """The points' typical depth; without any, the cameras' spread."""
        near = self.inverse_depths[self.inverse_depths > 0]
        return (
            1 / float(np.median(near)) if len(near) else float(np.ptp(self.rig.centers, axis=0).max()) or 1.0
        )

    def subset(self, kept: np.ndarray) -> "Bundle":
        """The `kept` (O,) matches."""
        depths = self.inverse_depths[np.unique(self.tracks.point[kept])]
        return replace(self, tracks=self.tracks.subset(kept), inverse_depths=depths)

    def within(self, tolerance_px: float) -> "Bundle":
        return self.subset(self.errors < tolerance_px)


def largest_group(ties: np.ndarray) -> np.ndarray:
    """(V,) bool: the most views that the `ties` (V, V) connect; of equal groups, the most strongly tied."""
    labels = connected_components(ties > 0, directed=False)[1]
    return labels == np.argmax(np.bincount(labels) + np.bincount(labels, ties.sum(1)) / (ties.sum() + 1))


def _baselines(rig: Rig, source: np.ndarray | int, target: np.ndarray | int) -> np.ndarray:
    return rig.centers[source] - rig.centers[target]


def inverse_depths(
    rig: Rig, source: np.ndarray | int, target: np.ndarray | int, pixels: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """(N,) along the rays through `pixels` (N, 2), of the points that the targets see nearest to `found`."""
    sights = rig.rays(target, found)
    rays, baselines = rig.rays(source, pixels), _baselines(rig, source, target)
    # The target's ray is first laid into the epipolar plane, which it misses by the match's error.
    normals = np.cross(rays, baselines)
    rise, run = (np.einsum("ni,ni->n", np.cross(sights, side), normals) for side in (rays, baselines))
    return np.divide(-rise, run, out=np.zeros(len(rise)), where=run != 0).clip(0)
