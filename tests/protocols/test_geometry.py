"""The protocols' building blocks, against their plain definitions."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tests.protocols.plain import plain_samples, plain_thinning, random_similarity, rolling_surface
from vggs.evaluation.crop import CropVolume
from vggs.evaluation.point_tree import PointTree
from vggs.evaluation.registration import (
    fit_similarity,
    fit_similarity_robustly,
    icp,
    skip_evenly,
    transform,
    voxel_average,
)
from vggs.evaluation.sampling import sample_triangles
from vggs.utils.errors import VggsError

BOX = np.array([[-3.0, -4.0, -2.0], [4.0, 3.0, 5.0]])


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 1000, 5003])
@pytest.mark.parametrize("limit", [0.05, np.inf])
def test_nearest_is_exact_with_duplicates_and_outliers(count, limit):
    rng = np.random.default_rng(count)
    points = rng.normal(size=(count, 3)).round(1) * (1, 1, 0.1)
    points[::97] *= 1e6
    queries = rng.normal(size=(1300, 3)) * (1, 1, 0.1)
    tree = PointTree(points)
    distances, rows = tree.nearest(queries, limit)
    assert sorted(map(tuple, tree.points)) == sorted(map(tuple, points))
    np.testing.assert_allclose(distances, KDTree(points).query(queries, distance_upper_bound=limit)[0])
    found = rows >= 0
    assert (found == np.isfinite(distances)).all()
    np.testing.assert_allclose(
        np.linalg.norm(tree.points[rows[found]] - queries[found], axis=1), distances[found]
    )


def test_thinning_is_greedy_in_the_given_order():
    rng = np.random.default_rng(0)
    tree, ranks = PointTree(rng.random((3000, 3)) * (4, 4, 0.3)), rng.permutation(3000)
    kept = tree.thinned(0.2, ranks)
    assert sorted(map(tuple, kept)) == sorted(map(tuple, plain_thinning(tree.points[ranks.argsort()], 0.2)))


@pytest.mark.parametrize("seed", range(6))
def test_samples_are_those_of_the_plain_grid_inside_the_box(seed):
    rng = np.random.default_rng(seed)
    vertices = rng.normal(size=(30, 3)) * rng.choice([0.2, 2, 8], (30, 1))
    if seed % 2:  # Edges along the axes, and cell centres right on the long edge.
        vertices = vertices.round() + 0.01
    faces = rng.integers(0, 30, (60, 3))
    expected = plain_samples(vertices, faces, 0.2)
    expected = expected[((expected >= BOX[0]) & (expected <= BOX[1])).all(1)]
    np.testing.assert_allclose(sample_triangles(vertices, faces, 0.2, BOX), expected, atol=1e-12)


def test_a_huge_triangle_costs_only_its_part_in_the_box():
    vertices = np.array([[-1e9, -1e9, 0], [3e9, -1e9, 0], [-1e9, 3e9, 0]])
    assert len(sample_triangles(vertices, np.array([[0, 1, 2]]), 0.2, BOX)) == pytest.approx(
        49 / 0.04, rel=0.06
    )


def test_more_surface_than_memory_holds_is_refused():
    vertices = np.array([[0, 0, 0], [1e4, 0, 0], [0, 1e4, 0]])
    with pytest.raises(VggsError, match="stray triangles"):
        sample_triangles(vertices, np.array([[0, 1, 2]]), 0.2, BOX * 1e4)


@pytest.mark.parametrize("seed", range(5))
def test_similarity_is_recovered_from_flat_points_and_despite_outliers(seed):
    rng = np.random.default_rng(seed)
    source, similarity = rng.normal(size=(50, 3)) * (1, 1, 0), random_similarity(rng)
    target = transform(source, similarity)
    np.testing.assert_allclose(fit_similarity(source, target), similarity, atol=1e-9)
    target[::3] += rng.uniform(1, 3, (17, 3))
    np.testing.assert_allclose(fit_similarity_robustly(source, target, 0.2, seed), similarity, atol=1e-9)


def test_points_on_a_line_fix_no_similarity():
    line = np.arange(9.0)[:, None] * (1, 2, 3)
    assert fit_similarity(line, line) is None
    assert fit_similarity_robustly(line, line, 0.2, 0) is None


def test_icp_recovers_a_small_turn_shift_and_scale():
    target = rolling_surface(np.random.default_rng(0), 3000)
    similarity = np.eye(4)
    similarity[:3] = np.c_[1.01 * Rotation.from_rotvec([0.01, -0.01, 0.01]).as_matrix(), [0.01, 0, -0.01]]
    source = transform(target, np.linalg.inv(similarity))
    np.testing.assert_allclose(icp(source, PointTree(target), 0.05, 30, 0), similarity, atol=1e-9)
    np.testing.assert_array_equal(icp(source + 9, PointTree(target), 0.02, 30, 1e-6), np.eye(4))


def test_voxels_start_half_a_voxel_below_the_lowest_point():
    points = np.array([0.0, 0.4, 0.6, 1.4, 1.6])[:, None] * (1, 0, 0)
    np.testing.assert_allclose(voxel_average(points, 1.0)[:, 0], [0.2, 1.0, 1.6])


@pytest.mark.parametrize(("count", "left"), [(3, 3), (59, 59), (61, 31), (120, 40)])
def test_even_skipping_rounds_its_stride(count, left):
    assert len(skip_evenly(np.zeros((count, 3)), 40)) == left


def test_crop_follows_a_concave_polygon_along_any_axis():
    ell = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]], float)
    points = np.array([[0.5, 0, 1.5], [1.5, 0, 0.5], [1.5, 0, 1.5], [0.5, 1.1, 0.5], [0.5, 1, 1], [-1, 0, 1]])
    assert CropVolume((0, 2, 1), ell, -1, 1).contains(points).tolist() == [1, 1, 0, 0, 1, 0]
