"""Aligning and downsampling point clouds, with the conventions of Open3D that the protocols rest on."""

import numpy as np

from vggs.evaluation.point_tree import PointTree

_RANSAC_ROUNDS = 1000
_RANSAC_SAMPLE = 4


def transform(points: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """Points (N, 3) moved by a (4, 4) matrix."""
    moved = points @ similarity[:3, :3].T
    moved += similarity[:3, 3]
    return moved


def fit_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """The (4, 4) similarity that takes source (N, 3) nearest to target (N, 3), by Umeyama's formula.

    None if the points lie on a line, which leaves a turn free.
    """
    if len(source) < 3:
        return None
    weights = np.full(len(source), 1 / len(source))
    source_mean, target_mean = weights @ source, weights @ target
    centered = source - source_mean
    left, spread, right = np.linalg.svd((target - target_mean).T @ centered)
    if spread[1] <= 1e-12 * spread[0]:
        return None
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    similarity = np.eye(4)
    similarity[:3, :3] = (left * signs) @ right * (spread @ signs) / np.vdot(centered, centered)
    similarity[:3, 3] = target_mean - similarity[:3, :3] @ source_mean
    return similarity


def fit_similarity_robustly(
    source: np.ndarray, target: np.ndarray, tolerance: float, seed: int
) -> np.ndarray | None:
    """`fit_similarity` on the largest set of pairs that RANSAC finds to agree within `tolerance`."""
    rng = np.random.default_rng(seed)
    inliers = np.zeros(len(source), bool)
    for _ in range(_RANSAC_ROUNDS):
        sample = rng.permutation(len(source))[:_RANSAC_SAMPLE]
        if (guess := fit_similarity(source[sample], target[sample])) is not None:
            agree = np.linalg.norm(transform(source, guess) - target, axis=1) < tolerance
            inliers = agree if agree.sum() > inliers.sum() else inliers
        if inliers.all():
            break
    return fit_similarity(source[inliers], target[inliers])


def icp(source: np.ndarray, target: PointTree, limit: float, iterations: int, tolerance: float) -> np.ndarray:
    """The (4, 4) similarity of point-to-point ICP with scale, on pairs closer than `limit`.

    It stops once the share of source points (N, 3) that have a pair changes by less than `tolerance`.
    """
    similarity, last_share = np.eye(4), np.inf
    for _ in range(iterations):
        rows = target.nearest(transform(source, similarity), limit)[1]
        paired = np.flatnonzero(rows >= 0)
        share = len(paired) / len(source)
        if abs(share - last_share) < tolerance:
            break
        fitted = fit_similarity(source.take(paired, axis=0), target.points.take(rows[paired], axis=0))
        similarity, last_share = similarity if fitted is None else fitted, share
    return similarity


def voxel_average(points: np.ndarray, voxel: float) -> np.ndarray:
    """The mean of the points (N, 3) in each voxel, on a grid that starts half a voxel below them."""
    cells = [np.floor((values - (values.min() - voxel / 2)) / voxel).astype(np.int64) for values in points.T]
    keys = np.ravel_multi_index(cells, [values.max() + 1 for values in cells])
    del cells
    _, owners, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(owners, values) / counts for values in points.T], axis=1)


def skip_evenly(points: np.ndarray, about: int) -> np.ndarray:
    """Every k-th point, with k rounded so that about this many are left."""
    return points[:: max(1, round(len(points) / about))]
