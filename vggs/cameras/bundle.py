"""From rough cameras to ones that fit the matches to a fraction of a pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vggs.cameras.colmap import adjust_bundle
from vggs.cameras.matches import Matches
from vggs.cameras.patches import align_patches, extend_tracks
from vggs.cameras.placement import Placement
from vggs.cameras.rig import Rig, Similarity
from vggs.cameras.tracks import PairMatches, Tracks, among, components, triangulate_tracks
from vggs.scene.names import some_of
from vggs.utils.log import log

_MIN_OBSERVATIONS = 15
"""A view with fewer keeps the pose that it came with."""
_ROUGH_ERROR = np.radians(5)
"""How far off a ray of the rough cameras may be."""
_WELL_OBSERVED = 40
_MAX_ZOOM, _MAX_RADIAL = 2.0, 0.5


@dataclass(frozen=True, eq=False)
class Bundle:
    rig: Rig
    tracks: Tracks
    points: np.ndarray
    """(P, 3)"""
    free_focal: bool = False
    free_radial: bool = False

    @property
    def observations(self) -> np.ndarray:
        """(V,) how many points each view sees."""
        return np.bincount(self.tracks.view, minlength=len(self.rig.cameras))

    @property
    def errors(self) -> np.ndarray:
        return self.tracks.errors(self.rig, self.points)

    @property
    def weak_views(self) -> np.ndarray:
        """Those outside the largest group, or short of points seen thrice, which fix baselines and lenses."""
        views, labels = len(self.rig.cameras), _groups(self)
        long = np.bincount(self.tracks.point)[self.tracks.point] >= min(3, views)
        few = np.bincount(self.tracks.view[long], minlength=views) < _MIN_OBSERVATIONS
        return np.flatnonzero(few | (labels != np.bincount(labels).argmax()))

    @property
    def focal_is_known(self) -> bool:
        """Two views of a subject that both face from one distance fit any focal length; three do not."""
        return int((np.bincount(self.tracks.point) >= 3).sum()) >= _MIN_OBSERVATIONS

    def with_tracks(self, tracks: Tracks, tolerance_px: float) -> "Bundle":
        """With those of the tracks that fit, in the views that have enough of them."""
        while True:
            tracks, points = triangulate_tracks(self.rig, tracks, tolerance_px)
            enough = np.bincount(tracks.view)[tracks.view] >= _MIN_OBSERVATIONS
            if enough.all():
                return replace(self, tracks=tracks, points=points)
            tracks = tracks.subset(enough)

    def adjusted(self, robust_px: float) -> "Bundle":
        if not self.tracks.count:
            return self
        rig, points = adjust_bundle(
            self.rig, self.tracks, self.points, robust_px, focal=self.free_focal, radial=self.free_radial
        )
        return replace(self, rig=rig, points=points)

    def report(self, names: Sequence[str], in_use: np.ndarray | bool = True) -> None:
        if self.tracks.count:
            log.info(
                f"Adjusted {np.count_nonzero(self.observations)} cameras on {self.tracks.count} points, "
                f"to a median error of {np.median(self.errors):.2f} pixels"
            )
        if lone := [names[view] for view in np.flatnonzero(in_use & (self.observations == 0)).tolist()]:
            log.warning(f"too few matches to refine the cameras of {some_of(lone)}; they may be a little off")

    def placement(self, matches: Matches) -> Placement:
        """The points alone, coloured."""
        firsts = self.tracks.firsts
        spots = zip(self.tracks.view[firsts], self.tracks.pixels[firsts].astype(int), strict=True)
        colors = [matches.color(view, x, y) for view, (x, y) in spots]
        return Placement(points=self.points, colors=np.array(colors, np.uint8).reshape(-1, 3))


def triangulated(matches: Matches, rig: Rig) -> Bundle:
    """The points that the matches give with these cameras, where their patches bear them out."""
    tracks = Tracks.link(matches.fitting(rig, 2.0, max_ratio=0.9), matches.pixels)
    tracks, aligned = align_patches(matches.greys, rig, *triangulate_tracks(rig, tracks, 2.0))
    return Bundle(rig, *triangulate_tracks(rig, tracks.subset(aligned), 2.0))


def refined(matches: Matches, verified: PairMatches, rough: Rig, distortion: bool) -> Bundle:
    """Bundle adjustment with ever tighter tolerances. The result is in the frame of the `rough` cameras.

    Args:
        verified: matches that were found to be right without the cameras' help.
        distortion: the photos may have some.
    """
    # Far from the origin, a rotation and a translation are too entangled for the solver.
    spread = float(rough.centers.std(0).max()) or 1.0
    centred = Similarity(rough.centers.mean(0), np.eye(3), 1 / spread, np.zeros(3))
    rig = replace(rough, cameras=list(map(centred.camera, rough.cameras)))
    rough_px = _ROUGH_ERROR * max(camera.fx for camera in rig.cameras)
    tracks = Tracks.link(matches.on_epipolar_lines(verified, rig, 2 * rough_px), matches.pixels)
    bundle = Bundle(rig, tracks, np.zeros((0, 3))).with_tracks(tracks, rough_px)
    bundle = _widened(
        bundle.adjusted(rough_px / 10).with_tracks(tracks, rough_px / 5), 2.0, rough, distortion
    )

    # The cameras now vouch for matches that were not distinct enough on their own.
    tracks = Tracks.link(matches.fitting(bundle.rig, 4.0, max_ratio=0.97), matches.pixels)
    # Only a point in three views ties one baseline's length to another's, and it may not fit yet.
    bundle = bundle.with_tracks(tracks, rough_px / 5).adjusted(2.0).with_tracks(tracks, 4.0)
    tracks, aligned = align_patches(matches.greys, bundle.rig, bundle.tracks, bundle.points)
    scarce = np.bincount(tracks.subset(aligned).view, minlength=len(rig.cameras)) < _WELL_OBSERVED
    tracks = _with_verified(
        tracks.subset(aligned), Tracks.link(among(verified, rig.placed), matches.pixels), scarce
    )
    bundle = bundle.with_tracks(tracks, 4.0).adjusted(1.0).with_tracks(tracks, 2.0)
    if len(bundle.weak_views) and len(rig.cameras) > 2:
        views = np.intersect1d(bundle.weak_views, bundle.tracks.view)
        tracks = extend_tracks(matches.greys, bundle.rig, bundle.tracks, bundle.points, views)
        bundle = _widened(bundle.with_tracks(tracks, rough_px / 5), 1.0, rough, distortion=False)
        bundle = bundle.with_tracks(tracks, 2.0)
    noise_px = float(np.clip(2 * np.median(bundle.errors), 0.05, 1.0)) if bundle.tracks.count else 1.0
    return _in_frame_of(rough, _widened(bundle, noise_px, rough, distortion))


def _with_verified(aligned: Tracks, verified: Tracks, scarce: np.ndarray) -> Tracks:
    """A blurred view has few patches that align; it is still better placed by SIFT's positions than not."""
    extra = verified.subset(verified.sum_by_point(scarce[verified.view])[verified.point] > 0)
    return Tracks.joined([aligned, replace(extra, point=extra.point + aligned.count)])


def _widened(bundle: Bundle, robust_px: float, rough: Rig, distortion: bool) -> Bundle:
    """Adjust, then free the focal lengths, the distortion and each view's lens, if the fit calls for it.

    A few photos do not always determine these, and then the rough values are the better ones.
    """
    views = np.arange(len(rough.cameras))
    bundle = bundle.adjusted(robust_px)
    freedom = 2 * len(bundle.tracks.view) - 3 * bundle.tracks.count - 6 * len(views)
    if freedom <= 0:
        return bundle

    def loss(fit: Bundle) -> float:
        return float(np.log1p((fit.errors.clip(max=1e3) / robust_px) ** 2).sum())

    def better(current: Bundle, wider: Bundle, least_gain: float) -> Bundle:
        wider = wider.adjusted(robust_px)
        zooms = np.array([a.fx / b.fx for a, b in zip(wider.rig.cameras, rough.cameras, strict=True)])
        plausible = (zooms > 1 / _MAX_ZOOM) & (zooms < _MAX_ZOOM) & (np.abs(wider.rig.radial) < _MAX_RADIAL)
        # Each new parameter lowers the loss by about 1 / freedom by chance alone.
        gain = max(least_gain, 10 * len(set(wider.rig.lens)) / freedom)
        return wider if plausible.all() and loss(wider) < (1 - gain) * loss(current) else current

    if not bundle.free_focal:
        bundle = better(bundle, replace(bundle, free_focal=True), 0.0)
    if distortion and not bundle.free_radial:
        bundle = better(bundle, replace(bundle, free_radial=True), 0.02 * len(set(bundle.rig.lens)))
    if (bundle.rig.lens != views).any() and len(bundle.weak_views) < len(views) / 2 and len(views) > 2:
        bundle = better(bundle, replace(bundle, rig=replace(bundle.rig, lens=views), free_focal=True), 0.15)
    return bundle


def _groups(bundle: Bundle) -> np.ndarray:
    """(V,) labels: views with one label are tied together by points."""
    view = bundle.tracks.view
    return components(view, view[bundle.tracks.firsts][bundle.tracks.point], len(bundle.rig.cameras))


def _in_frame_of(rough: Rig, bundle: Bundle) -> Bundle:
    """Each group of views drifts on its own in the adjustment, so each is taken back on its own."""
    labels, cameras, points = _groups(bundle), list(bundle.rig.cameras), bundle.points.copy()
    for label in np.unique(labels):
        (members,) = np.nonzero(labels == label)
        back = Similarity.between(
            [cameras[view] for view in members], [rough.cameras[view] for view in members]
        )
        for view in members:
            cameras[view] = back.camera(cameras[view])
        own = labels[bundle.tracks.view[bundle.tracks.firsts]] == label
        points[own] = back.points(points[own])
    return replace(bundle, rig=replace(bundle.rig, cameras=cameras), points=points)
