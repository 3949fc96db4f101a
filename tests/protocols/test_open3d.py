"""Cropping, downsampling and ICP against Open3D, on which the benchmark's own script is built.

These run where open3d-cpu 0.19 can be imported.
"""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.protocols.plain import rolling_surface
from vggs.evaluation.crop import read_crop_volume
from vggs.evaluation.point_tree import PointTree
from vggs.evaluation.registration import icp, skip_evenly, voxel_average
from vggs.evaluation.tnt import compare

o3d = pytest.importorskip("open3d")
registration = o3d.pipelines.registration


def cloud(points):
    return o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points))


def their_icp(source, target, limit):
    with_scale = registration.TransformationEstimationPointToPoint(True)
    by_share_alone = registration.ICPConvergenceCriteria(1e-6, np.inf, 30)
    return registration.registration_icp(
        source, target, limit, np.eye(4), with_scale, by_share_alone
    ).transformation


def write_star(path, axis):
    turns = np.arange(14) * np.pi / 7
    star = (np.c_[np.cos(turns), np.sin(turns)] * np.tile([[1.2], [0.7]], (7, 1))).round(1)
    corners = np.insert(star, "XYZ".index(axis), 0, axis=1).tolist()
    content = {"class_name": "SelectionPolygonVolume", "version_major": 1, "version_minor": 0}
    content |= {"orthogonal_axis": axis, "axis_min": -0.2, "axis_max": 0.5, "bounding_polygon": corners}
    path.write_text(json.dumps(content))
    return path


def assert_same_crop(path, points):
    theirs = o3d.visualization.read_selection_polygon_volume(str(path)).crop_point_cloud(cloud(points))
    assert 0 < len(theirs.points) < len(points)
    np.testing.assert_array_equal(points[read_crop_volume(path).contains(points)], theirs.points)


def misplaced_copy(rng, count):
    points = rolling_surface(rng, count)
    points[:, 2] += 0.012 * np.sin(9 * points[:, 0]) + rng.normal(0, 0.003, count)
    points[::50] += rng.normal(0, 0.3, points[::50].shape)
    return 1.02 * Rotation.from_rotvec([0.02, -0.01, 0.03]).apply(points[points[:, 1] < 0.6]) + 0.02


@pytest.mark.parametrize("axis", "XYZ")
def test_crop_with_points_on_its_corners_and_edges(tmp_path, axis):
    points = np.random.default_rng(0).uniform(-1.3, 1.3, (30_000, 3)).round(1)
    assert_same_crop(write_star(tmp_path / "crop.json", axis), points)


def test_crop_of_barn(shared):
    points = np.random.default_rng(0).uniform((-18, -6, -40), (4, 8, 0), (30_000, 3))
    assert_same_crop(shared / "data" / "inputs" / "tnt_barn" / "Barn.json", points)


def test_downsampling():
    points = rolling_surface(np.random.default_rng(0), 20_000)
    ours, theirs = voxel_average(points, 0.05), np.asarray(cloud(points).voxel_down_sample(0.05).points)
    np.testing.assert_allclose(ours[ours[:, 0].argsort()], theirs[theirs[:, 0].argsort()], atol=1e-12)
    np.testing.assert_array_equal(skip_evenly(points, 7000), cloud(points).uniform_down_sample(3).points)


@pytest.mark.parametrize("limit", [0.02, 0.2, 5.0])
def test_icp(limit):
    rng = np.random.default_rng(0)
    source, target = misplaced_copy(rng, 8000), rolling_surface(rng, 20_000)
    ours = icp(source, PointTree(target), limit, 30, 1e-6)
    np.testing.assert_allclose(ours, their_icp(cloud(source), cloud(target), limit), atol=1e-9)


def test_the_whole_protocol(tmp_path):
    rng, tau, path = np.random.default_rng(0), 0.01, write_star(tmp_path / "crop.json", "Z")
    points, scan = misplaced_copy(rng, 40_000), rolling_surface(rng, 100_000)
    volume, similarity = o3d.visualization.read_selection_polygon_volume(str(path)), np.eye(4)

    def both(voxel):
        cropped = map(volume.crop_point_cloud, (cloud(points).transform(similarity), cloud(scan)))
        return [part.voxel_down_sample(voxel) if voxel else part for part in cropped]

    for voxel, limit in (tau, 80 * tau), (tau / 2, 20 * tau), (None, 2 * tau):
        similarity = their_icp(*both(voxel), limit) @ similarity
    source, target = both(tau / 2)
    distances = source.compute_point_cloud_distance(target), target.compute_point_cloud_distance(source)
    for ours, theirs in zip(
        compare(points, scan, np.eye(4), read_crop_volume(path), tau), distances, strict=True
    ):
        assert 0.2 < (ours.distances < tau).mean() == (np.asarray(theirs) < tau).mean() < 0.9
