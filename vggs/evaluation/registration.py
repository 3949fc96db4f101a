"""Aligning and downsampling point clouds, with the conventions of Open3D that the protocols rest on."""

import numba
import numpy as np

from vggs.evaluation.point_tree import PointTree

_RANSAC_ROUNDS = 1000
"""Enough to draw a clean sample when a third of the pairs agree."""
_RANSAC_SAMPLE = 4
"""Pairs in each round: one more than a similarity needs."""


# BLAS is slow on three columns, and its idle threads spin against those of the searches.
@numba.njit(cache=True)
def transform(points: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """Points (N, 3) moved by a (4, 4) matrix."""
    moved = np.empty((len(points), 3))
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        for k in range(3):
            moved[row, k] = (
                similarity[k, 0] * x + similarity[k, 1] * y + similarity[k, 2] * z + similarity[k, 3]
            )
    return moved


@numba.njit(cache=True)
def _moments(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Both means (2, 3), and the sums about them of target x source (3, 3) and of source squared."""
    means, covariance, variance = np.zeros((2, 3)), np.zeros((3, 3)), 0.0
    for row in range(len(source)):
        for k in range(3):
            means[0, k] += source[row, k]
            means[1, k] += target[row, k]
    means /= len(source)
    for row in range(len(source)):
        for k in range(3):
            offset = source[row, k] - means[0, k]
            variance += offset * offset
            for j in range(3):
                covariance[j, k] += (target[row, j] - means[1, j]) * offset
    return means, covariance, variance


def fit_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """The (4, 4) similarity that takes source (N, 3) nearest to target (N, 3), by Umeyama's formula.

    None if the points lie on a line, which leaves a turn free.
    """
    if len(source) < 3:
        return None
    (source_mean, target_mean), covariance, variance = _moments(source, target)
    left, spread, right = np.linalg.svd(covariance)
    if spread[1] <= 1e-12 * spread[0]:
        return None
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    similarity = np.eye(4)
    similarity[:3, :3] = (left * signs) @ right * (spread @ signs) / variance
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
