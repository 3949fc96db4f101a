import numpy as np
import pytest

from tests.meshing.scenes import depth_map, fused
from vggs.demo import assess, disparity_errors, motorcycle


@pytest.fixture(scope="module")
def pair():
    scene, truth = motorcycle()
    return scene, truth, 994.978 * 193.001 / (truth + 31.086)


def test_the_cameras_agree_with_the_true_disparity(pair):
    scene, truth, depth = pair
    left, right = scene.views
    rows, columns = np.nonzero(np.isfinite(truth))
    pixels = right.camera.project(left.camera.unproject(depth)[rows, columns])[0]
    assert np.abs(pixels - np.stack([columns - truth[rows, columns], rows], 1) - 0.5).max() < 1e-3


def test_a_hole_is_wrong_and_a_pixel_without_truth_does_not_count():
    truth = np.array([[40, 40, 40, np.inf, np.inf]])
    depth = 994.978 * 193.001 / (np.array([[40.5, 38, np.inf, 40, np.inf]]) + 31.086)
    assert disparity_errors(depth, truth)[0] == pytest.approx([0.5, 2, np.inf, np.nan, np.nan], nan_ok=True)


def test_fusing_the_truth_loses_little_of_the_score(pair):
    scene, truth, depth = pair
    figures, picture = assess(fused([depth_map(scene.views[0].camera, depth)]), scene.views[0], truth)
    assert figures["demo_score_percent"] > 97
    assert 0 < figures["demo_holes_percent"] < 100 - figures["demo_score_percent"]
    assert picture.shape == (1000, 1482, 3)
