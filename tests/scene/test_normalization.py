from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.scene.folders import assert_same_cameras, moved, small_scene, with_points, with_poses
from vggs.arguments.scene import SceneParams
from vggs.scene.normalization import normalize, to_user_frame

PARAMS = SceneParams()
SCENE = small_scene()


def side_by_side(points):
    poses = [np.eye(4) for _ in SCENE.views]
    for index, pose in enumerate(poses):
        pose[0, 3] = 0.1 * index
    return with_points(with_poses(SCENE, poses), points)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([SCENE, with_points(SCENE, []), side_by_side([])]),
    st.floats(-3, 3),
    st.tuples(*[st.floats(-1e6, 1e6)] * 3),
    st.tuples(*[st.floats(-3, 3)] * 3),
)
def test_equivariance(scene, log_scale, shift, rotation):
    turn = Rotation.from_rotvec(rotation).as_matrix()
    expected = moved(normalize(scene, PARAMS), turn=turn)
    result = normalize(moved(scene, 10**log_scale, shift, turn), PARAMS)
    tolerance = 1e-12 + 2e-13 * np.abs(shift).max() / 10**log_scale
    assert_same_cameras(result.views, expected.views, tolerance)
    np.testing.assert_allclose(result.points, expected.points, atol=tolerance)


@pytest.mark.parametrize(
    "points",
    [
        SCENE.points,
        [],
        SCENE.points[:1],
        [SCENE.views[0].camera.center],
        [SCENE.points[0]] * 50,
        [*SCENE.points, *SCENE.points[:100] * 500, SCENE.views[1].camera.center],
    ],
    ids=["all", "none", "one", "at a camera", "duplicates", "outliers"],
)
def test_the_subject_is_at_its_depth(points):
    scene = normalize(moved(with_points(SCENE, points), 40, (5, 6, 7)), PARAMS)
    assert scene.frame.scale == pytest.approx(1 / 40, rel=0.25)
    for view in scene.views:
        assert view.camera.project(np.zeros(3))[1] == pytest.approx(2.6, rel=0.1)


def test_parallel_cameras_facing_a_far_wall():
    wall = np.random.default_rng(0).uniform((-5, -5, 50), (5, 5, 50), (40, 3))
    assert normalize(side_by_side(wall), PARAMS).frame.scale == pytest.approx(2.6 / 50)
    assert normalize(side_by_side(wall[:2]), PARAMS).frame.scale == pytest.approx(2.6 / 50)


def test_impossible_points_are_dropped():
    points = [[np.nan, 0, 0], [0, np.inf, 0], [1e300, 1e300, -1e300], *SCENE.points]
    scene = normalize(with_points(SCENE, points), PARAMS)
    assert len(scene.colors) == len(SCENE.points)
    np.testing.assert_allclose(scene.frame.to_user(scene.points), SCENE.points, atol=1e-12)


def test_everything_moves_together_and_comes_back():
    scene = moved(SCENE, 7, (1, 2, 3))
    scene = replace(scene, views=scene.views[:2], test_views=scene.views[2:], bounds=scene.points[:2])
    twice = normalize(normalize(scene, PARAMS), SceneParams(subject_depth=1))
    np.testing.assert_allclose(twice.bounds, twice.points[:2])
    pixels, expected = (each.test_views[0].camera.project(each.points)[0] for each in (twice, scene))
    np.testing.assert_allclose(pixels, expected, atol=1e-9)
    assert_same_cameras(to_user_frame(twice).views, scene.views)
