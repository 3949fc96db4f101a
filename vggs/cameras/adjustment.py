"""Bundle adjustment, with what is known of the cameras beforehand as priors.

Both the matches and the priors have Cauchy's loss. So a wrong match has no say, and neither has a prior
that many matches refute: one wrong camera comes free, and leaves the others where they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from scipy.spatial.transform import Rotation

from vggs.cameras.rig import Rig, posed, squared
from vggs.cameras.tracks import Bundle, Tracks

_TURN, _SHIFT, _ZOOM, _RADIAL, _ASPECT = slice(0, 3), slice(3, 6), 6, 7, 8
"""A view's parameters: a rotation vector and a move in the world, the log of fx, k, and the log of fy / fx.

The principal point is not among them: a few photos move it by their noise, and the poses with it.
"""
_PER_VIEW, _PER_LENS = 9, 3
"""The last of a view's parameters are also those of a lens. Only the zoom is free in both."""
_CAUCHY = 2.0
"""The loss flattens beyond this many standard deviations."""
_WRONG = 10.0
"""And beyond this many it is level, or wrong matches would bend what the right ones hold loosely."""
_BLOCKS, _HARMLESS = 4, 0.005
"""Residuals are compared within blocks, so many along a photo. Up to this covariance they count in full."""
_STEPS = 12
"""The most steps at one tolerance."""
_CONVERGED = 1e-3
"""A step that gains less than this share of the loss is the last; before the last tolerance, ten times it."""


@dataclass(frozen=True, eq=False)
class Leeway:
    """How far the cameras may be from those of `about`, as standard deviations. 0 holds a value fixed."""

    about: Rig
    turn: np.ndarray | float = 0.0
    """In radians; one for all views, or (V,)."""
    shift: np.ndarray | float = 0.0
    """In the scene's units."""
    own_zoom: np.ndarray | float = 0.0
    """Of the log of a view's focal length, against the others of its lens."""
    zoom: np.ndarray | float = 0.0
    """Of the log of a lens's focal length. It and those below are read at the lens's first view."""
    radial: float = 0.0
    """Of a lens's distortion k."""
    aspect: float = 0.0
    """Of the log of its fy / fx."""
    trust: float = 1.0
    """The weight of the matches against all this."""

    @property
    def deviations(self) -> np.ndarray:
        """(V, 12): each view's own parameters, then its lens's."""
        views = len(self.about.cameras)
        table = np.zeros((views, _PER_VIEW + _PER_LENS))
        table[:, _TURN], table[:, _SHIFT] = np.reshape(self.turn, (-1, 1)), np.reshape(self.shift, (-1, 1))
        table[:, _ZOOM], table[:, _PER_VIEW] = self.own_zoom, self.zoom
        table[:, _PER_VIEW + 1 :] = self.radial, self.aspect
        table[self.about.lens != np.arange(views), _PER_VIEW:] = 0
        table[sorted(self.about.unplaced), :_PER_VIEW] = 0
        return table

    def departures(self, rig: Rig) -> np.ndarray:
        """(V, 12) of `rig` from `about`."""
        about, table = self.about, np.zeros((len(rig.cameras), _PER_VIEW + _PER_LENS))
        table[:, _TURN] = Rotation.from_matrix(rig.rotations.mT @ about.rotations).as_rotvec()
        table[:, _SHIFT] = rig.centers - about.centers
        zooms, zoom_is_free = np.log(rig.focals[:, 0] / about.focals[:, 0]), self.deviations[:, _PER_VIEW] > 0
        for first in np.flatnonzero(zoom_is_free):
            table[first, _PER_VIEW] = np.median(zooms[about.lens == first])
        table[:, _ZOOM] = zooms - table[about.lens, _PER_VIEW]
        table[:, _PER_VIEW + 1] = rig.radial - about.radial
        table[:, -1] = np.log(rig.focals[:, 1] / about.focals[:, 1]) - zooms
        return table


class _Problem:
    """The loss at one tolerance, over the F free parameters, each in units of its standard deviation."""

    def __init__(self, tracks: Tracks, leeway: Leeway, tolerance_px: np.ndarray | float) -> None:
        self.tracks, self.leeway = tracks, leeway
        self.weights = leeway.trust * tracks.weights
        self.whitening = _whitening(tracks.covariance, tolerance_px)
        deviations, lens = leeway.deviations, leeway.about.lens
        self.free = deviations > 0
        self.deviations = deviations[self.free]
        views, columns = np.nonzero(self.free)
        own = columns < _PER_VIEW
        members = np.where(own, np.arange(len(lens))[:, None] == views, lens[:, None] == views)
        slots = np.arange(_PER_VIEW)[:, None] == np.where(own, columns, columns - _PER_LENS)
        self.basis = (members[:, None] & slots).reshape(len(lens) * _PER_VIEW, -1) * self.deviations
        """(9 V, F) from the free parameters to the views'."""

    def priors(self, rig: Rig) -> np.ndarray:
        return self.leeway.departures(rig)[self.free] / self.deviations

    def loss(self, bundle: Bundle) -> float:
        matches = self.weights @ _losses(_whitened(bundle, self.whitening))
        return float(matches + np.log1p((self.priors(bundle.rig) / _CAUCHY) ** 2).sum())

    def equations(self, bundle: Bundle) -> "_Equations":
        """The normal equations, with the depths eliminated."""
        tracks, size = self.tracks, len(self.basis)
        residuals = _whitened(bundle, self.whitening)
        squares = squared(residuals)
        roots = np.sqrt(self.weights * (squares < _WRONG**2) / (1 + squares / _CAUCHY**2))[:, None]
        rows = (self.whitening * roots[..., None]) @ _jacobian(bundle)
        by_depth, rows[..., -1] = rows[..., -1].copy(), residuals * roots
        stiffness = np.bincount(tracks.point, squared(by_depth)) + 1e-6 * bundle.depth**2
        coupled = np.einsum("ni,nij->nj", by_depth, rows)
        # The gradient rides along as a last row and column.
        system, couplings = np.zeros((size + 1, size + 1)), []
        for source, group in groupby(tracks.spans.items(), lambda item: item[0][0]):
            targets, spans = zip(*((pair[1], span) for pair, span in group), strict=True)
            own = tracks.point[spans[0].start : spans[-1].stop]
            points = slice(own.min(), own.max() + 1)
            columns = np.append(
                np.add.outer(np.multiply((source, *targets), _PER_VIEW), range(_PER_VIEW)), size
            )
            block, coupling = (
                np.zeros((len(columns),) * 2),
                np.zeros((points.stop - points.start, len(columns))),
            )
            for slot, span in enumerate(spans, 1):
                used = np.r_[:_PER_VIEW, slot * _PER_VIEW : (slot + 1) * _PER_VIEW, -1]
                flat = rows[span].reshape(-1, len(used))
                block[np.ix_(used, used)] += flat.T @ flat
                coupling[np.ix_(tracks.point[span] - points.start, used)] += coupled[span]
            eliminated = coupling / stiffness[points, None]
            system[np.ix_(columns, columns)] += block - coupling.T @ eliminated
            couplings.append((columns, eliminated))
        priors = self.priors(bundle.rig)
        holds = 1 / (1 + (priors / _CAUCHY) ** 2)
        hessian = self.basis.T @ system[:size, :size] @ self.basis + np.diag(holds)
        return _Equations(hessian, self.basis.T @ system[:size, size] + holds * priors, couplings)

    def stepped(self, bundle: Bundle, equations: "_Equations", damping: float) -> Bundle:
        hessian = equations.hessian + damping * np.diag(np.diag(equations.hessian))
        step = self.basis @ np.linalg.solve(hessian, -equations.gradient)
        full = np.append(step, 1 / (1 + damping))
        deeper = np.concatenate([eliminated @ full[columns] for columns, eliminated in equations.couplings])
        rig = _moved(bundle.rig, step.reshape(-1, _PER_VIEW))
        return Bundle(rig, self.tracks, (bundle.inverse_depths - deeper).clip(0))


@dataclass(frozen=True, eq=False)
class _Equations:
    hessian: np.ndarray
    gradient: np.ndarray
    couplings: list[tuple[np.ndarray, np.ndarray]]
    """For each view, the parameters that its points' depths follow, and by how much."""


def adjust(rig: Rig, tracks: Tracks, leeway: Leeway, tolerances_px: Sequence[float]) -> Bundle:
    """The cameras and depths that fit best, by Levenberg-Marquardt steps from `rig`.

    Args:
        tolerances_px: in turn, how far off a right match may be, beyond its own uncertainty. A pair that
            already fits better is held to that, down to the last of them.
    """
    if not len(tracks):
        return Bundle.triangulated(rig, tracks, 1.0)
    for tolerance_px in tolerances_px:
        converged = _CONVERGED if tolerance_px == tolerances_px[-1] else 10 * _CONVERGED
        bundle, tolerances = Bundle.triangulated(rig, tracks, tolerance_px), np.zeros(len(tracks))
        for span in tracks.spans.values():
            tolerances[span] = np.clip(
                1.5 * np.quantile(bundle.errors[span], 0.7), tolerances_px[-1], tolerance_px
            )
        problem = _Problem(tracks, leeway, tolerances)
        least, damping = problem.loss(bundle), 1e-7
        for _ in range(_STEPS):
            equations, before = problem.equations(bundle), least
            while damping < 1e3 and least == before:
                trial = problem.stepped(bundle, equations, damping)
                if (trial_loss := problem.loss(trial)) < least:
                    bundle, least, damping = trial, trial_loss, damping / 10
                else:
                    damping = max(damping * 30, 1e-5)
            if before - least < converged * before:
                break
        rig = bundle.rig
    return bundle


def loss(bundle: Bundle, leeway: Leeway, tolerance_px: float) -> float:
    """What `adjust` lowers. A parameter that was freed in vain lowers it by about 1/4."""
    return _Problem(bundle.tracks, leeway, tolerance_px).loss(bundle)


def misfit(bundle: Bundle, tolerance_px: float) -> float:
    """The matches' mean loss, by which two fits to the same ones compare."""
    whitened = _whitened(bundle, _whitening(bundle.tracks.covariance, tolerance_px))
    return float(np.average(_losses(whitened), weights=bundle.tracks.weights))


def deserved_trust(bundle: Bundle, tolerance_px: float) -> float:
    """The `Leeway.trust` for a bundle that has been adjusted, from how alike neighbouring residuals are.

    Noise averages out. What a rolling shutter or a poor model of the lens leaves does not, and the adjustment
    has bent the cameras to hide more of the same.
    """
    tracks = bundle.tracks
    whitened = _whitened(bundle, _whitening(tracks.covariance, tolerance_px))
    whitened /= np.sqrt(1 + squared(whitened) / _CAUCHY**2)[:, None]
    x, y = (tracks.pixels * _BLOCKS // (tracks.pixels.max(initial=0) + 1)).astype(int).T
    blocks = ((tracks.source * len(bundle.rig.cameras) + tracks.target) * _BLOCKS + x) * _BLOCKS + y
    _, blocks, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    products = sum(np.bincount(blocks, axis) ** 2 - np.bincount(blocks, axis**2) for axis in whitened.T)
    shared = np.sum(products / counts) / max((counts - 1).sum(), 1)
    return float(_HARMLESS / max(shared, _HARMLESS))


def spreads_deg(bundle: Bundle, leeway: Leeway, tolerance_px: float) -> np.ndarray:
    """(V,) the standard deviation of each placed view's pose against the others'.

    It is that of its rotation or, if larger, of its position as the subject sees it.
    """
    problem, placed = _Problem(bundle.tracks, leeway, tolerance_px), bundle.rig.placed
    poses = problem.basis.reshape(len(bundle.rig.cameras), _PER_VIEW, -1)[placed, :6]
    poses[:, _SHIFT] /= bundle.depth
    centers = (bundle.rig.centers[placed] - bundle.rig.centers[placed].mean(0)) / bundle.depth
    # Turning, moving or scaling all the cameras together changes nothing.
    gauge = np.zeros((len(placed), 6, 7))
    gauge[:, _TURN, :3], gauge[:, _SHIFT, :3] = np.eye(3), np.cross(np.eye(3), centers[:, None]).mT
    gauge[:, _SHIFT, 3:6], gauge[:, _SHIFT, 6] = np.eye(3), centers
    poses, idle = poses.reshape(6 * len(placed), -1), gauge.reshape(-1, 7)
    poses -= idle @ np.linalg.lstsq(idle, poses)[0]
    variances = (poses * np.linalg.solve(problem.equations(bundle).hessian, poses.T).T).sum(1)
    spreads = np.zeros(len(bundle.rig.cameras))
    spreads[placed] = np.degrees(np.sqrt(variances.reshape(-1, 2, 3).sum(2).max(1).clip(0)))
    return spreads


def _whitening(covariance: np.ndarray, tolerance_px: np.ndarray | float) -> np.ndarray:
    """(O, 2, 2) the inverses of the Cholesky factors of covariances (O, 2, 2) that the tolerance widens."""
    first = 1 / np.sqrt(covariance[:, 0, 0] + tolerance_px**2)
    mixed = covariance[:, 0, 1] * first
    second = 1 / np.sqrt(covariance[:, 1, 1] + tolerance_px**2 - mixed**2)
    return np.stack([first, 0 * first, -mixed * first * second, second], 1).reshape(-1, 2, 2)


def _losses(whitened: np.ndarray) -> np.ndarray:
    return np.log1p(squared(whitened).clip(max=_WRONG**2) / _CAUCHY**2)


def _whitened(bundle: Bundle, whitening: np.ndarray) -> np.ndarray:
    """(O, 2) the residuals in standard deviations."""
    return np.einsum("nij,nj->ni", whitening, bundle.residuals)


def _lens_jacobian(rig: Rig, views: np.ndarray, plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A pixel's derivatives by its place (O, 2) on the plane z = 1, (O, 2, 2), and by its lens, (O, 2, 3)."""
    radial, focals, radii = rig.radial[views, None], rig.focals[views], squared(plane)[:, None]
    by_plane = (2 * radial * plane * focals)[..., None] * plane[:, None]
    by_lens = np.zeros((len(plane), 2, _PER_LENS))
    by_lens[..., 0], by_lens[..., 1] = focals * plane * (1 + radial * radii), focals * plane * radii
    for axis in range(2):
        by_plane[:, axis, axis] += focals[:, axis] * (1 + radial * radii)[:, 0]
    by_lens[:, 1, 2] = by_lens[:, 1, 0]
    return by_plane, by_lens


def _jacobian(bundle: Bundle) -> np.ndarray:
    """(O, 2, 19) each residual's derivatives by its source's parameters, its target's, and its depth."""
    rig, tracks = bundle.rig, bundle.tracks
    rotations = rig.rotations[tracks.target]
    local = np.einsum("nij,nj->ni", rotations, bundle.sights)
    nearness = np.divide(1, local[:, 2:], out=np.zeros((len(local), 1)), where=local[:, 2:] > 1e-3)
    plane = local[:, :2] * nearness
    by_plane, by_lens = _lens_jacobian(rig, tracks.target, plane)
    by_sight = by_plane @ ((rotations[:, :2] - plane[..., None] * rotations[:, 2:]) * nearness[..., None])

    rows = np.empty((len(tracks), 2, 2 * _PER_VIEW + 1))
    source, target = rows[..., :_PER_VIEW], rows[..., _PER_VIEW:-1]
    source[..., _TURN] = np.cross(bundle.rays[:, None], by_sight)
    target[..., _TURN] = np.cross(by_sight, bundle.sights[:, None])
    source[..., _SHIFT] = by_sight * bundle.inverse_depths[tracks.point, None, None]
    target[..., _SHIFT], target[..., _ZOOM:] = -source[..., _SHIFT], by_lens * (nearness > 0)[..., None]
    # The anchor's pixel stays put, so its ray moves against what its lens does.
    by_plane, by_lens = _lens_jacobian(rig, tracks.source, rig.to_plane(tracks.source, tracks.pixels))
    (xx, xy), (yx, yy) = by_plane.transpose(1, 2, 0)
    to_plane = np.stack([yy, -xy, -yx, xx], 1).reshape(-1, 2, 2) / (xx * yy - xy * yx)[:, None, None]
    source[..., _ZOOM:] = -(by_sight @ rig.rotations[tracks.source, :2].mT @ to_plane) @ by_lens
    rows[..., -1] = np.einsum("nij,nj->ni", by_sight, bundle.baselines)
    return rows


def _moved(rig: Rig, steps: np.ndarray) -> Rig:
    """After a step (V, 9). What has no step stays exactly as it is."""
    cameras, turns = [], Rotation.from_rotvec(steps[:, _TURN]).as_matrix()
    for camera, center, step, turn in zip(rig.cameras, rig.centers, steps, turns, strict=True):
        if step[:_ZOOM].any():
            camera = posed(camera, camera.rotation @ turn.T, center + step[_SHIFT])
        zoom, aspect = np.exp(step[[_ZOOM, _ASPECT]].clip(-0.5, 0.5)).tolist()
        cameras.append(replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom * aspect))
    return replace(rig, cameras=cameras, radial=(rig.radial + steps[:, _RADIAL]).clip(-0.5, 0.5))
