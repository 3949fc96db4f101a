"""Dense matches between two photos, grown outwards from a few.

A right match predicts its neighbours, which then track; a wrong one leads nowhere. Each photo has a grid of
anchors, one in each cell, and all matches start from those, so that they link up across many photos.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vggs.cameras.tracking import PATCH_PX, STEPS, compiled, smoothed, texture, track_patch

_LEAST_TEXTURE = 0.25
"""A cell with less `texture` has no anchor."""
_CORRELATION = 0.8
"""A match correlates at least this well."""
_VAGUEST_PX = 0.7
"""Its standard deviation is at most this in every direction: a plain edge fits anywhere."""
_STRAY_PX = 3.0
"""It lies this close to where it was predicted."""
_STRETCH = 3.5
"""Its warp stretches or squeezes no direction by more than this."""
_BETTER = 0.02
"""It replaces an anchor's other match if it correlates better by this much."""
_TRIES = 4
"""An anchor is tried from at most this many neighbours."""


@dataclass(frozen=True, eq=False)
class Anchors:
    """A photo, and the G cells of its grid."""

    photo: np.ndarray
    """(H, W) smoothed."""
    cell_px: int
    columns: int
    pixels: np.ndarray
    """(G, 2) each cell's best textured pixel."""
    usable: np.ndarray
    """(G,) bool."""

    @classmethod
    def of(cls, grey: np.ndarray, cells: int) -> Self:
        """About so many `cells` over the photo (H, W)."""
        photo = smoothed(grey)
        strength = texture(photo)
        cell = max(round(np.sqrt(photo.size / cells)), round(PATCH_PX / 2))
        rows, columns = -(-np.array(photo.shape) // cell)
        rim, padded = int(PATCH_PX / 2 + 2), np.zeros((rows * cell, columns * cell), np.float32)
        inner = strength[rim:-rim, rim:-rim]
        padded[rim : rim + inner.shape[0], rim : rim + inner.shape[1]] = inner
        by_cell = padded.reshape(rows, cell, columns, cell).swapaxes(1, 2).reshape(rows * columns, -1)
        # Or four cells would all choose the one corner that lies between them.
        middle = np.sin(np.pi * (np.arange(cell) + 0.5) / cell).astype(np.float32)
        best = (by_cell * np.outer(middle, middle).ravel()).argmax(1)
        (row, column), (y, x) = np.divmod(np.arange(len(by_cell)), columns), np.divmod(best, cell)
        pixels = np.column_stack([column * cell + x, row * cell + y]) + 0.5
        return cls(photo, cell, int(columns), pixels, by_cell.max(1) > _LEAST_TEXTURE)


class Seeds(NamedTuple):
    """Guesses of where N patches of one photo lie in another."""

    pixels: np.ndarray
    """(N, 2)"""
    warps: np.ndarray
    """(N, 2, 3)"""

    def subset(self, kept: np.ndarray) -> "Seeds":
        return Seeds(self.pixels[kept], self.warps[kept])

    def reversed(self) -> "Seeds":
        return Seeds(self.warps[..., 2], np.dstack([np.linalg.inv(self.warps[..., :2]), self.pixels]))

    @classmethod
    def joined(cls, *parts: "Seeds") -> "Seeds":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Flow(NamedTuple):
    """Where N anchors of one photo lie in another."""

    anchor: np.ndarray
    """(N,) indices of cells."""
    pixels: np.ndarray
    """(N, 2) of the anchors."""
    warps: np.ndarray
    """(N, 2, 3)"""
    correlation: np.ndarray
    precision: np.ndarray
    """(N, 2, 2)"""
    region: np.ndarray
    """(N,) labels: matches that continue each other share one."""

    @property
    def found(self) -> np.ndarray:
        """(N, 2) in the other photo."""
        return self.warps[..., 2]

    @property
    def seeds(self) -> Seeds:
        return Seeds(self.pixels, self.warps)

    def subset(self, kept: np.ndarray) -> "Flow":
        return Flow(*(values[kept] for values in self))


def grow(
    source: Anchors,
    target: Anchors,
    seeds: Seeds,
    fundamental: np.ndarray | None = None,
    band_px: float = 0.0,
) -> Flow:
    """All the matches that the seeds lead to, best first.

    Args:
        fundamental: (3, 3); if given, matches lie within `band_px` of its epipolar lines.
    """
    count = len(source.pixels)
    warps, correlation, precision = np.zeros((count, 2, 3)), np.zeros(count), np.zeros((count, 2, 2))
    lines = np.zeros((count, 3))
    if fundamental is not None:
        lines = np.column_stack([source.pixels, np.ones(count)]) @ fundamental.T
        lines /= np.linalg.norm(lines[:, :2], axis=1, keepdims=True) * band_px + 1e-300
    height, width = source.photo.shape
    seeds = seeds.subset(np.all((seeds.pixels >= 0) & (seeds.pixels < (width, height)), axis=1))
    cells = (seeds.pixels // source.cell_px).astype(np.int64) @ (1, source.columns)
    guesses = np.array(seeds.warps, np.float64, order="C")
    guesses[..., 2] += (guesses[..., :2] @ (source.pixels[cells] - seeds.pixels)[..., None])[..., 0]
    links = _grow(
        source.photo, target.photo, source.pixels, source.usable, source.columns, lines, cells, guesses,
        warps, correlation, precision,
    )  # fmt: skip
    (found,) = np.nonzero(correlation)
    return Flow(found, source.pixels[found], warps[found], correlation[found], precision[found], links[found])


@compiled
def _root(parents: np.ndarray, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@compiled
def _plausible(warp: np.ndarray, precision: np.ndarray) -> bool:
    area = warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]
    squares = (warp[0, 0] ** 2 + warp[0, 1] ** 2 + warp[1, 0] ** 2 + warp[1, 1] ** 2) / 2
    longest = np.sqrt(squares + np.sqrt(max(squares**2 - area**2, 0.0)))
    mean, half_gap = (precision[0, 0] + precision[1, 1]) / 2, (precision[0, 0] - precision[1, 1]) / 2
    sharp = (mean - np.sqrt(half_gap**2 + precision[0, 1] ** 2)) * _VAGUEST_PX**2 > 1
    return sharp and longest < _STRETCH and area > longest * max(longest, 1.0) / _STRETCH


@compiled
def _grow(
    source: np.ndarray,
    target: np.ndarray,
    pixels: np.ndarray,
    usable: np.ndarray,
    columns: int,
    lines: np.ndarray,
    seed_cells: np.ndarray,
    seed_warps: np.ndarray,
    warps: np.ndarray,
    correlation: np.ndarray,
    precision: np.ndarray,
) -> np.ndarray:
    """Fills the last three arrays, by cell, and returns the regions. `lines` give distances in bands."""
    tries, parents = np.zeros(len(pixels), np.int64), np.arange(len(pixels))
    warp, sharpness = np.zeros((2, 3)), np.zeros((2, 2))
    # Entries are (priority, cell, origin): a seed's number as -1 - origin, or the neighbour that predicts it.
    queue = [(-2.0, seed_cells[seed], -1 - seed) for seed in range(len(seed_cells))]
    heapq.heapify(queue)
    while queue:
        entry = heapq.heappop(queue)
        cell, origin = entry[1], entry[2]
        if not usable[cell]:
            continue
        start = seed_warps[-1 - origin] if origin < 0 else warps[origin]
        for axis in range(2):
            for column in range(3):
                warp[axis, column] = start[axis, column]
            for column in range(2 if origin >= 0 else 0):
                warp[axis, 2] += warp[axis, column] * (pixels[cell, column] - pixels[origin, column])
        x, y = warp[0, 2], warp[1, 2]
        if correlation[cell] and np.hypot(x - warps[cell, 0, 2], y - warps[cell, 1, 2]) < _STRAY_PX:
            if origin >= 0:
                parents[_root(parents, cell)] = _root(parents, origin)
            continue
        if tries[cell] >= _TRIES or abs(lines[cell, 0] * x + lines[cell, 1] * y + lines[cell, 2]) > 3:
            continue
        tries[cell] += origin >= 0
        score = track_patch(source, target, pixels[cell], STEPS, warp, sharpness)
        if (
            score < max(_CORRELATION, correlation[cell] + _BETTER)
            or np.hypot(x - warp[0, 2], y - warp[1, 2]) > _STRAY_PX
            or abs(lines[cell, 0] * warp[0, 2] + lines[cell, 1] * warp[1, 2] + lines[cell, 2]) > 1
            or not _plausible(warp, sharpness)
        ):
            continue
        if origin >= 0:
            parents[_root(parents, cell)] = _root(parents, origin)
        correlation[cell] = score
        for axis in range(2):
            for column in range(3):
                warps[cell, axis, column] = warp[axis, column]
            for column in range(2):
                precision[cell, axis, column] = sharpness[axis, column]
        down, across = cell // columns, cell % columns
        for near_row in range(max(down - 1, 0), min(down + 2, len(pixels) // columns)):
            for near_column in range(max(across - 1, 0), min(across + 2, columns)):
                if near_row != down or near_column != across:
                    heapq.heappush(queue, (-score, near_row * columns + near_column, cell))
    for cell in range(len(pixels)):
        parents[cell] = _root(parents, cell)
    return parents
