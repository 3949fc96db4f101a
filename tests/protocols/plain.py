"""The protocols' steps written in the plainest way, and shapes to try them on."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation


def plain_samples(vertices, faces, spacing):
    samples = [np.zeros((0, 3))]
    for a, b, c in vertices[faces]:
        sides = np.linalg.norm([b - a, c - a], axis=1)
        if area := np.linalg.norm(np.cross(b - a, c - a)):
            steps = np.floor(sides / (spacing * np.sqrt(sides.prod() / area)))
            u, v = np.meshgrid(*((np.arange(n) + 0.5) / n for n in steps), indexing="ij")
            inside = u + v < 1
            samples.append((b - a) * u[inside, None] + (c - a) * v[inside, None] + a)
    return np.concatenate(samples)


def plain_thinning(points, radius):
    tree, removed, kept = KDTree(points), set(), []
    for index, point in enumerate(points):
        if index not in removed:
            kept.append(point)
            removed.update(tree.query_ball_point(point, radius))
    return np.array(kept)


def random_similarity(rng):
    similarity = np.eye(4)
    similarity[:3] = np.c_[
        rng.uniform(0.5, 3) * Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(size=3)
    ]
    return similarity


def rolling_surface(rng, count):
    """Points on a surface over [-1, 1]² that no motion maps to itself."""
    x, y = rng.uniform(-1, 1, (2, count))
    return np.stack([x, y, 0.3 * np.sin(4 * x) * np.cos(5 * y + x)], axis=1)
