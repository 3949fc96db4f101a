"""Making priors meet the contract of `Prior`, and noticing those that cannot."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.overlap import thinned, visible
from vggs.scene.prior_files import PriorFiles, read_map
from vggs.scene.views import Prior, View
from vggs.utils.log import log

RELIABLE_CONFIDENCE = 2.0
"""On VGGT's scale: the paper's tau for DTU."""
_ASSUMED_CONFIDENCE = 5.0
"""For depth that comes without any: above each of the paper's thresholds."""
_UNRELIABLE_SHARE = 0.2
"""Of a map whose confidence is on another scale."""
_FEWEST_POINTS = 20
"""In a view, for their order in depth to judge its prior."""
_CHECK_WIDTH = 64
"""Maps are compared at this width in pixels, where their noise has averaged out."""
_CLEAR_AGREEMENT = 0.5
"""A correlation that chance does not give."""
_HIGHEST_VGGT_MEDIAN = 50
"""A map whose median confidence is higher is on another scale, such as percent or bytes."""
_MOST_RINGING = 0.15
"""What bicubic or Lanczos resizing leaves under a map's floor, as a share of what lies above it."""


def load_prior(files: PriorFiles) -> Prior | None:
    """The files' maps, finite and on our scales; None, with a warning, if the depth says nothing."""
    depth = _as_float(read_map(files.depth))
    known = np.isfinite(depth) & (depth != 0)
    negative = depth[known & (depth < 0)]
    if negative.size and negative.min() == negative.max():
        known &= depth > 0  # One negative value marks holes; many mean a shifted depth.
    if not known.any() or _is_constant(depth[known]):
        cause = "is constant" if known.any() else "is all NaN, infinite or zero"
        log.warning(f"{files.depth} {cause}, so this prior is not used")
        return None
    depth = _filled(depth, known)
    if depth.min() < 0:
        depth = depth - depth.min() + np.ptp(depth)
    if files.confidence:
        confidence = _on_vggt_scale(read_map(files.confidence), files.confidence)
    else:
        confidence = np.full(depth.shape, _ASSUMED_CONFIDENCE, np.float32)
    if confidence.shape != depth.shape:
        confidence = _sampled(confidence, depth.shape[::-1])
    confidence[~known] = 0
    return Prior(depth, confidence, _unit_normals(files.normal) if files.normal else None)


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= 1e-6 * np.abs(values).max())


def _as_float(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def _sampled(values: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _filled(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each unknown pixel takes the nearest known one's value."""
    if known.all():
        return values
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return values[known][nearest - 1]


def _on_vggt_scale(stored: np.ndarray, path: Path) -> np.ndarray:
    """Confidence on another scale is mapped by its quantiles."""
    confidence = _as_float(stored)
    finite = np.isfinite(confidence)
    values = confidence[finite]
    if not values.size or (stored.dtype.kind == "f" and _could_be_vggt(values)):
        return np.where(finite & (confidence != 0), confidence.clip(1), np.float32(0))
    log.info(f"{path} is not on VGGT's scale; its lowest {_UNRELIABLE_SHARE:.0%} counts as unreliable")
    ordered = np.sort(values)
    # Ties share their highest rank, except that the lowest of several values is never trusted.
    rank = np.searchsorted(ordered, confidence, side="right") / len(ordered)
    if ordered[0] < ordered[-1] or ordered[0] == 0:
        rank[confidence == ordered[0]] = 0
    return np.where(finite, 1 + rank / _UNRELIABLE_SHARE * (RELIABLE_CONFIDENCE - 1), 0).astype(np.float32)


def _could_be_vggt(values: np.ndarray) -> bool:
    """VGGT's confidence is 1 + exp(x), and ours may also be 0. Resizing leaves some a little under 1."""
    is_a_mask = values.min() == 0 and values.max() == 1
    is_huge = np.median(values[::16]) > _HIGHEST_VGGT_MEDIAN
    excess = values[values != 0] - 1
    under, over = -excess.clip(max=0).sum(), excess.clip(min=0).sum()
    rounding = 1e-4 * len(excess)
    return not (is_a_mask or is_huge) and under <= _MOST_RINGING * over + rounding


def _unit_normals(path: Path) -> np.ndarray | None:
    stored = read_map(path, 3)
    normal = _as_float(stored)
    if stored.dtype.kind == "u":
        normal = normal / np.float32(np.iinfo(stored.dtype).max)
    length = _lengths(normal)
    known = np.isfinite(length) & (length > 1e-6)
    if not known.any():
        log.warning(f"{path} holds no normals, so they are taken from the depth")
        return None
    if not (normal < 0).any() and abs(np.median(length[known]) - 1) > 0.01:
        normal = normal * 2 - 1  # Stored as colours.
        length = _lengths(normal)
        known &= length > 1e-6
    # Leaving unit normals alone lets a saved scene come back bit for bit.
    if np.abs(length[known] - 1).max() > 1e-5:
        normal = normal / np.where(known, length, np.float32(1))[..., None]
    return _filled(normal, known)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def check_prior(view: View, points: np.ndarray, tau: float = RELIABLE_CONFIDENCE) -> View:
    """`view` with its normals in our axes, and without a prior that the points (N, 3) or normals refute."""
    prior = view.prior
    if prior is None:
        return view
    if _is_constant(prior.depth):
        log.warning(f"the prior depth of {view.name} is constant, so it is not used")
        return replace(view, prior=None)
    small = view.camera.reduced(max(1, view.camera.width / _CHECK_WIDTH))
    by_points, by_normals = _agreement_with_points(prior, small, points), 0.0
    if prior.normal is not None:
        slopes = _depth_normals(prior.depth, small)
        prior = replace(prior, normal=_in_our_axes(prior.normal, slopes, small, view.name))
        by_normals = _agreement_with_normals(prior, slopes)
    # Points on the far side of an object also fall as its near side rises, so good normals overrule them.
    if (by_normals if by_points is None else by_points) < -_CLEAR_AGREEMENT and by_normals < _CLEAR_AGREEMENT:
        log.warning(
            f"the prior of {view.name} falls as distance grows, like inverse depth or disparity, "
            "so it is not used; " + ("save depth instead" if prior.origin == "files" else "check the cameras")
        )
        return replace(view, prior=None)
    if by_normals < -_CLEAR_AGREEMENT / 2:
        log.warning(f"the prior normals of {view.name} contradict its depth, so they are not used")
        prior = replace(prior, normal=None)
    if prior.confidence.max() <= tau:
        log.warning(
            f"the prior confidence of {view.name} is nowhere above {tau:g}, so this view has no anchors; "
            "lower --depth_conf_thrsh, or use --prior stereo"
        )
    return replace(view, prior=prior)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).sum() / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def _agreement_with_points(prior: Prior, camera: Camera, points: np.ndarray) -> float | None:
    """The rank correlation of the prior with the nearest point in each pixel; None if there are too few."""
    pixels, depth = visible(camera, thinned(points))
    nearest = np.full((camera.height, camera.width), np.inf)
    np.minimum.at(nearest, (pixels[:, 1], pixels[:, 0]), depth)
    size = camera.width, camera.height
    hit = np.isfinite(nearest) & (_sampled(prior.confidence, size) > 0)
    if hit.sum() < _FEWEST_POINTS:
        return None
    ranks = [values[hit].argsort().argsort() for values in (nearest, _sampled(prior.depth, size))]
    return _correlation(*ranks)


def _agreement_with_normals(prior: Prior, slopes: np.ndarray) -> float:
    """How the prior's normals correlate in tilt with its depth's, (H, W, 3)."""
    assert prior.normal is not None
    sampled = _sampled(prior.normal, slopes.shape[1::-1])
    tilts = float(np.mean([_correlation(sampled[..., axis], slopes[..., axis]) for axis in (0, 1)]))
    # Normals in the world's frame may vary in step with the depth's, and still point elsewhere.
    return tilts if (sampled * slopes).sum(-1).mean() > 0.2 else min(tilts, -_CLEAR_AGREEMENT)


def _depth_normals(depth: np.ndarray, camera: Camera) -> np.ndarray:
    """(H, W, 3). An unknown shift changes how far they tilt, not which way."""
    import torch

    from vggs.scene.surface import depth_normals

    small = cv2.resize(depth, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return depth_normals(torch.from_numpy(small / small.mean()), camera).permute(1, 2, 0).numpy()


def _in_our_axes(normal: np.ndarray, slopes: np.ndarray, camera: Camera, name: str) -> np.ndarray:
    """Normals that face away are either negated or in OpenGL's axes; the depth's slope along x says which."""
    sampled = _sampled(normal, (camera.width, camera.height))
    if np.median((sampled * camera.rays()).sum(-1)) <= 0:
        return normal
    is_opengl = _correlation(sampled[..., 0], slopes[..., 0]) > 0.1
    log.info(
        f"the prior normals of {name} {'have OpenGL axes' if is_opengl else 'face away'}; converted them"
    )
    return normal * np.array([1 if is_opengl else -1, -1, -1], np.float32)
