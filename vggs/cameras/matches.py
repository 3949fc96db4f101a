"""Dense matches between the photos: first without the cameras' help, then guided by them."""

from collections.abc import Collection, Sequence
from itertools import combinations, permutations

import cv2
import numpy as np

from vggs.arguments.cameras import CameraParams
from vggs.cameras.features import Features, detect, match
from vggs.cameras.growing import Anchors, Flow, Seeds, grow
from vggs.cameras.rig import Rig, squared
from vggs.cameras.tracking import grey_photo
from vggs.cameras.tracks import Bundle, Pair, Tracks, inverse_depths, largest_group
from vggs.scene.camera import Camera
from vggs.scene.loading import in_threads
from vggs.scene.views import Photo, View

_CELLS = 3000
"""Anchors in a photo."""
_SEED_PIXELS = 90_000
"""Seeds are features of a copy this small: coarse ones bear wide baselines best, and are seldom repeated."""
_TILTS_DEG = (0, 45, 90, 135)
"""The directions in which copies are squeezed."""
_CLOSER_LOOKS = 4
"""A photo that cannot be placed is matched again with this many others."""
_STILL_PX = 1.0
"""A match that moves less belongs to the camera: a date stamp, or the room behind a turntable."""
_SMALLEST_REGION = 3
"""Without the cameras to vouch for it, a match must be one of this many that continue each other."""
FEWEST = 30
"""Two photos with fewer matches that fit one epipolar geometry may have them by chance."""
_PLENTY = 200
"""Two photos with this many matches, counted both ways, are well tied."""
FIT_PX = 1.5
"""A match that fits the cameras lies this close to where they put it."""
_BAND_PX = 3.0
"""Guided matches lie this close to their epipolar lines. It is wide, so that they can still correct those."""
_TRANSFERS = 500
"""The most points whose predicted places seed one pair."""
_WIDEST = np.cos(np.radians(100))
"""Photos whose rays to a point part by more cannot both show it well enough."""


def working_camera(camera: Camera, params: CameraParams) -> Camera:
    """The camera at the size in which photos are matched."""
    return camera.reduced(max(1, max(camera.width, camera.height) / max(params.feature_size, 16)))


class Matches:
    """The photos at their working size, and what is known of their pairs."""

    def __init__(
        self, photos: Sequence[Photo | View], cameras: Sequence[Camera], params: CameraParams, seed: int
    ):
        """`cameras` give the working sizes."""
        self.photos, self.partners, self.seed = photos, params.match_partners, seed
        self._per_copy = max(params.max_features // (1 + len(_TILTS_DEG)), 2)
        self._greys = in_threads(lambda v: grey_photo(photos[v].image, cameras[v]), range(len(photos)))
        self.anchors = in_threads(lambda grey: Anchors.of(grey, _CELLS), self._greys)
        self._features: dict[tuple[int, int], Features] = {}
        self._efforts: dict[Pair, int] = {}
        self._seeds: dict[Pair, Seeds] = {}
        self._verified: dict[Pair, Flow] = {}
        self.verified = Tracks.of({})
        """The matches that fit one epipolar geometry for each pair, whatever the cameras are."""

    def at(self, values: np.ndarray, view: int, pixels: np.ndarray) -> np.ndarray:
        """A map (h, w, ...) that covers the view's photo, at its working pixels (N, 2)."""
        size = np.array(values.shape[1::-1])
        x, y = (pixels * size / self._greys[view].shape[::-1]).clip(0, size - 1).astype(int).T
        return values[y, x]

    def likely_pairs(self, rig: Rig | None = None) -> list[Pair]:
        """The pairs that are worth matching: by their cameras if there are any, else by their features."""
        count = len(self.photos)
        pairs = list(combinations(range(count), 2))
        if count <= (self.partners if rig else 2 * self.partners) + 1:
            return pairs
        if rig:
            axes, distances = rig.rotations[:, 2], np.linalg.norm(rig.centers[:, None] - rig.centers, axis=-1)
            closeness, partners = axes @ axes.T - distances / (np.median(distances) or 1), self.partners
        else:
            self._detect(range(count), 0)
            found = in_threads(lambda pair: len(match(*(self._features[v, 0] for v in pair)).pixels), pairs)
            closeness, partners = np.zeros((count, count)), 3 * self.partners // 2
            closeness[np.triu_indices(count, 1)] = found
            closeness += closeness.T
        np.fill_diagonal(closeness, -np.inf)
        best = np.argsort(-closeness, kind="stable")[:, :partners]
        return [(a, b) for a, b in pairs if b in best[a] or a in best[b]]

    def connect(self, pairs: Sequence[Pair], effort: int) -> None:
        """Match and verify the pairs that have not had this `effort` yet.

        0 seeds from plain features, 1 adds squeezed copies for wide baselines, and 2 looks at twice the size.
        """
        pairs = [pair for pair in pairs if self._efforts.get(pair, -1) < effort]
        self._detect({view for pair in pairs for view in pair}, effort)
        for flows in in_threads(lambda pair: self._connect(*pair, effort), pairs):
            self._verified |= flows
        self._efforts |= dict.fromkeys(pairs, effort)
        self.verified = Tracks.of(self._verified)

    def weak_views(self) -> set[int]:
        """Those outside the largest group of views that plenty of matches tie together."""
        counts = self.verified.counts(len(self.photos))
        return set(np.flatnonzero(~largest_group(counts * (counts >= _PLENTY))).tolist())

    def best_pairs(self, views: Collection[int]) -> list[Pair]:
        """For each of the views, the few pairs that have come closest to matching."""
        counts = self.verified.counts(len(self.photos))
        ranked = sorted(self._seeds, key=lambda pair: (-counts[pair], -len(self._seeds[pair].pixels), pair))
        return sorted({pair for view in views for pair in [p for p in ranked if view in p][:_CLOSER_LOOKS]})

    def _detect(self, views: Collection[int], effort: int) -> None:
        def features(view: int) -> Features:
            grey, finer = self._greys[view], 2 if effort == 2 else 1
            scale, count = min(1, finer * np.sqrt(_SEED_PIXELS / grey.size)), finer * self._per_copy
            if effort == 0:
                return detect(grey, 2 * count, scale)
            return Features.joined(*(detect(grey, count, scale, tilt) for tilt in (None, *_TILTS_DEG)))

        lacking = [view for view in views if (view, effort) not in self._features]
        self._features |= zip(
            [(view, effort) for view in lacking], in_threads(features, lacking), strict=True
        )

    def _connect(self, a: int, b: int, effort: int) -> dict[Pair, Flow]:
        self._seeds[a, b] = seeds = _moving(match(self._features[a, effort], self._features[b, effort]))
        if (a, b) in self._verified:
            seeds = Seeds.joined(self._verified[a, b].seeds, seeds)
        flow = grow(self.anchors[a], self.anchors[b], seeds)
        flow = flow.subset(_moves(flow.seeds) & (np.bincount(flow.region)[flow.region] >= _SMALLEST_REGION))
        # Where the subject and its surroundings move differently, masks tell which is which.
        masked = np.ones(len(flow.anchor), bool)
        if (mask := self.photos[a].mask) is not None and self.at(mask, a, flow.pixels).sum() >= 3 * FEWEST:
            masked = self.at(mask, a, flow.pixels)
        if masked.sum() < FEWEST:
            return {}
        fundamental, _ = cv2.findFundamentalMat(flow.pixels[masked], flow.found[masked], self.ransac(FIT_PX))
        if fundamental is None:
            return {}
        lines = np.column_stack([flow.pixels, np.ones(len(masked))]) @ fundamental.T
        misses = np.abs((lines[:, :2] * flow.found).sum(1) + lines[:, 2])
        flow = flow.subset(misses < FIT_PX * np.sqrt(squared(lines[:, :2])))
        if len(flow.anchor) < FEWEST:
            return {}
        back = grow(self.anchors[b], self.anchors[a], flow.seeds.reversed(), fundamental.T, FIT_PX)
        back = back.subset(_moves(back.seeds))
        return {(a, b): flow, (b, a): back} if len(back.anchor) >= FEWEST / 2 else {}

    def ransac(self, threshold: float) -> cv2.UsacParams:
        params = cv2.UsacParams()
        params.threshold, params.confidence, params.maxIterations = threshold, 0.999, 2000
        params.randomGeneratorState = self.seed % 2**31
        return params

    def guided(self, bundle: Bundle, view: int | None = None) -> Tracks:
        """Matches grown along the epipolar lines, from all seeds and from where the points should be.

        Args:
            view: only in this one's pairs.
        """
        rig, tracks = bundle.rig, bundle.tracks
        corners = _corners(bundle)
        seeds = {pair: Seeds(tracks.pixels[span], tracks.warps[span]) for pair, span in tracks.spans.items()}
        nearby = set(self.likely_pairs(rig)) | set(seeds)
        pairs = [pair for pair in permutations(rig.placed, 2) if pair in nearby or pair[::-1] in nearby]

        pairs = [pair for pair in pairs if view is None or view in pair]

        def flow(pair: Pair) -> Flow:
            source, target = pair
            parts = [self._transferred(bundle, corners, source, target)]
            parts += [seeds[pair]] if pair in seeds else []
            parts += [seeds[target, source].reversed()] if (target, source) in seeds else []
            parts += [self._seeds[pair]] if pair in self._seeds else []
            # The epipolar lines are straight only without distortion.
            bent = max(abs(rig.radial[v]) * (rig.principals[v, 0] / rig.focals[v, 0]) ** 2 for v in pair)
            band_px = _BAND_PX + 2 * bent * rig.principals[target].max()
            anchors = self.anchors[source], self.anchors[target]
            grown = grow(*anchors, Seeds.joined(*parts), rig.fundamental(*pair), band_px)
            return grown.subset(_moves(grown.seeds))

        flows = zip(pairs, in_threads(flow, pairs), strict=True)
        return Tracks.of({pair: grown for pair, grown in flows if len(grown.anchor) >= FEWEST / 2})

    def _transferred(self, bundle: Bundle, corners: np.ndarray, source: int, target: int) -> Seeds:
        """Where the target should show the source's points, and how warped."""
        rig, tracks = bundle.rig, bundle.tracks
        (own,) = np.nonzero(tracks.source[tracks.firsts] == source)
        rays, baseline = corners[:, own, :3], rig.centers[source] - rig.centers[target]
        sights = rays + corners[:, own, 3:] * baseline
        middle, right, below = (rig.project(target, sight) for sight in sights)
        warps = np.stack([right - middle, below - middle, middle], -1)
        cosines = (rays[0] * sights[0]).sum(1) / np.sqrt(squared(rays[0]) * squared(sights[0]))
        inside = ((middle > 0) & (middle < self._greys[target].shape[::-1])).all(1) & (cosines > _WIDEST)
        (kept,) = np.nonzero(inside & np.isfinite(warps).all((1, 2)))
        kept = kept[:: len(kept) // _TRANSFERS + 1]
        return Seeds(tracks.pixels[tracks.firsts[own[kept]]], warps[kept])


def _moves(seeds: Seeds) -> np.ndarray:
    return squared(seeds.warps[..., 2] - seeds.pixels) > _STILL_PX**2


def _moving(seeds: Seeds) -> Seeds:
    return seeds.subset(_moves(seeds))


def _corners(bundle: Bundle) -> np.ndarray:
    """(3, P, 4) the ray and inverse depth at each point, a pixel to its right and a pixel below.

    The slopes come from the warp of its widest match.
    """
    rig, tracks = bundle.rig, bundle.tracks
    order = np.lexsort((-bundle.parallax, tracks.point))
    widest = tracks.subset(order[np.unique(tracks.point[order], return_index=True)[1]])
    corners = np.zeros((3, len(widest), 4))
    for corner, step in zip(corners, np.array([(0, 0), (1, 0), (0, 1)]), strict=True):
        pixels, found = widest.pixels + step, widest.warps @ (*step, 1)
        corner[:, :3] = rig.rays(widest.source, pixels)
        corner[:, 3] = inverse_depths(rig, widest.source, widest.target, pixels, found)
    corners[..., 3] += bundle.inverse_depths - corners[0, :, 3]
    return corners
