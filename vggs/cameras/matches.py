"""Matches between photos, and which of them fit a two-view geometry."""

from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

from vggs.arguments.cameras import CameraParams
from vggs.cameras import colmap
from vggs.cameras.features import detect, nearest_neighbours
from vggs.cameras.rig import Rig
from vggs.cameras.tracks import PairMatches, among
from vggs.scene.camera import Camera
from vggs.scene.loading import in_threads
from vggs.utils.log import log

_COARSE_FEATURES = 1500
_DISTINCT_RATIO = 0.8
_WIDE_PARTNERS = 2
_STILL_PX = 2.0


def working_camera(camera: Camera, params: CameraParams) -> Camera:
    """The camera at the size in which features are found."""
    return camera.reduced(max(1, max(camera.width, camera.height) / max(params.feature_size, 16)))


class Matches:
    """Mutually nearest features of the pairs of photos that are likely to overlap."""

    def __init__(
        self,
        images: Sequence[np.ndarray],
        cameras: Sequence[Camera],
        params: CameraParams,
        *,
        posed: bool,
    ) -> None:
        """`cameras` give the working sizes and, if they are `posed`, tell which photos to compare."""
        self.cameras = cameras
        self.images = [
            cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
            for image, camera in zip(images, cameras, strict=True)
        ]
        self.greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in self.images]
        # OpenCV spreads one photo over the cores, and needs half a gigabyte for it.
        self._count = max(params.max_features, 2)
        self._features = [detect(grey, self._count) for grey in self.greys]
        pairs = self._likely_pairs(params.match_partners, posed)
        self._candidates = dict(zip(pairs, in_threads(self._match, pairs), strict=True))

    @property
    def pixels(self) -> list[np.ndarray]:
        """Each view's features (N, 2)."""
        return [features.pixels for features in self._features]

    def widen(self, views: np.ndarray, verified: PairMatches) -> None:
        """Match the `views` again with their best partners, by features that bear wider baselines."""
        log.info("Some photos are weakly matched; looking again, for features seen from wider apart")

        def promise(pair: tuple[int, int]) -> tuple[int, int]:
            return len(verified.get(pair, ())), int((self._candidates[pair][1] < _DISTINCT_RATIO).sum())

        ranked = sorted(self._candidates, key=promise, reverse=True)
        pairs = {
            pair for view in views for pair in [pair for pair in ranked if view in pair][:_WIDE_PARTNERS]
        }
        for view in {view for pair in pairs for view in pair}:
            self._features[view] = self._features[view].with_tilted(self.greys[view], self._count // 2)
        self._candidates |= dict(zip(pairs, in_threads(self._match, pairs), strict=True))

    def _likely_pairs(self, partners: int, posed: bool) -> list[tuple[int, int]]:
        count = len(self.cameras)
        pairs = list(combinations(range(count), 2))
        if count <= partners + 1:
            return pairs
        if posed:
            centers = np.array([camera.center for camera in self.cameras])
            axes = np.array([camera.rotation[2] for camera in self.cameras])
            distances = np.linalg.norm(centers[:, None] - centers, axis=-1)
            closeness = axes @ axes.T - distances / (np.median(distances) or 1)
        else:
            coarse = [features.coarsest(_COARSE_FEATURES) for features in self._features]
            closeness = np.zeros((count, count))
            for a, b in pairs:
                ratios = nearest_neighbours(coarse[a], coarse[b])[1]
                closeness[a, b] = closeness[b, a] = (ratios < _DISTINCT_RATIO).sum()
        np.fill_diagonal(closeness, -np.inf)
        best = np.argsort(-closeness, kind="stable")[:, :partners]
        return [(a, b) for a, b in pairs if b in best[a] or a in best[b]]

    def _match(self, pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of spots (M, 2), each spot once, and their ratios (M,)."""
        first, second = (self._features[view] for view in pair)
        matches, ratios = nearest_neighbours(first.descriptors, second.descriptors, second.pixels)
        spots = np.column_stack([first.spots[matches[:, 0]], second.spots[matches[:, 1]]])
        # What stays put belongs to the camera: a date stamp, or the room behind a turntable.
        motion = np.linalg.norm(first.pixels[spots[:, 0]] - second.pixels[spots[:, 1]], axis=1)
        kept = np.argsort(ratios, kind="stable")
        kept = kept[motion[kept] > _STILL_PX]
        for side in (0, 1):
            kept = kept[np.sort(np.unique(spots[kept, side], return_index=True)[1])]
        return spots[kept], ratios[kept]

    def color(self, view: int, x: int, y: int) -> np.ndarray:
        image = self.images[view]
        return image[min(max(y, 0), image.shape[0] - 1), min(max(x, 0), image.shape[1] - 1)]

    def verified(self, seed: int, max_ratio: float = _DISTINCT_RATIO) -> PairMatches:
        """The distinct matches that fit one epipolar geometry per pair, whatever the cameras' poses."""

        def verify(pair: tuple[int, int]) -> np.ndarray:
            spots, ratios = self._candidates[pair]
            sides = [(self.cameras[view], self.pixels[view]) for view in pair]
            return colmap.verify(*sides[0], *sides[1], spots[ratios < max_ratio], seed)

        inliers = zip(self._candidates, in_threads(verify, self._candidates), strict=True)
        return {pair: spots for pair, spots in inliers if len(spots)}

    def fitting(self, rig: Rig, tolerance_px: float, max_ratio: float) -> PairMatches:
        """The matches that lie on the epipolar lines of `rig`."""
        distinct = {pair: spots[ratios < max_ratio] for pair, (spots, ratios) in self._candidates.items()}
        return self.on_epipolar_lines(distinct, rig, tolerance_px)

    def on_epipolar_lines(self, matches: PairMatches, rig: Rig, tolerance_px: float) -> PairMatches:
        centers, kept = rig.centers, {}
        for (a, b), spots in among(matches, rig.placed).items():
            first, second = (
                rig.directions(np.full(len(spots), view), self.pixels[view][spots[:, side]])
                for side, view in enumerate((a, b))
            )
            planes = np.cross(centers[b] - centers[a], first)
            off_plane = np.abs((planes * second).sum(1)) * rig.cameras[b].fx
            kept[a, b] = spots[off_plane < tolerance_px * np.linalg.norm(planes, axis=1)]
        return kept
