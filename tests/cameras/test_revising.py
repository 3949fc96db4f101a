"""Wrong cameras that only stereo shows up."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import vggs
from benchmarks.spoiled_cameras import worst_turn_deg
from tests.cameras.test_verdict import true_surfaces
from vggs.arguments.cameras import CameraParams
from vggs.cameras.placement import Placement
from vggs.cameras.rig import Similarity
from vggs.cameras.settling import Settled, placed_scene
from vggs.evaluation.synthetic import distance_to_surface, make_scene
from vggs.scene.views import Scene
from vggs.verdict.revising import revised

ASTRAY = Similarity(
    np.zeros(3), Rotation.from_rotvec([0.05, 0, 0.1]).as_matrix(), 1.03, np.array([0.05, 0, 0.25])
)
LAST_TWO = ["0003", "0004"]


@pytest.fixture(scope="module")
def five():
    return make_scene(views=5, width=240, height=180, points=1).views


def astray(items):
    return [*items[:3], *(replace(each, camera=ASTRAY.camera(each.camera)) for each in items[3:])]


def of_another_subject(views):
    return [*views[:3], *make_scene(views=5, width=240, height=180, points=1, seed=5).views[3:]]


def revision(views, source, **fields):
    scene = Scene(astray(views))
    cameras = {view.name: view.camera for view in scene.views if source != "given"}
    settled = Settled(source, Placement(cameras), **{"checked": True} | fields)
    surfaces = true_surfaces(views)
    surfaces[3:] = [replace(each, depth=each.depth * ASTRAY.scale) for each in surfaces[3:]]
    return scene, revised(scene, astray(surfaces), settled, CameraParams(), 0)


@pytest.mark.parametrize("source", ["given", "colmap"])
def test_a_group_is_placed_again_and_the_rest_stay(five, source, caplog):
    scene, settled = revision(five, source)
    cameras = [view.camera for view in placed_scene(scene, settled.placement).views]
    assert worst_turn_deg(cameras, [view.camera for view in five]) < 0.2
    for camera, view in zip(cameras[:3], five, strict=False):
        assert np.array_equal(camera.world_to_camera, view.camera.world_to_camera)
    assert np.median(distance_to_surface(settled.placement.points)) < 0.01
    assert settled.placed_again == LAST_TWO and settled.source != "given"
    assert "placed again: turned by up to 6." in caplog.text


def test_a_group_that_fits_nowhere_is_left_out_unless_the_user_gave_its_cameras(five):
    views = of_another_subject(five)
    assert revision(views, "colmap")[1].placement.left_out == dict.fromkeys(LAST_TWO, "unplaced")
    assert revision(views, "given")[1] is None


def test_a_group_that_still_conflicts_is_not_placed_twice(five):
    assert list(revision(five, "colmap", placed_again=LAST_TWO)[1].placement.left_out) == LAST_TWO


def test_right_cameras_and_unchecked_ones_stay(five):
    settled = Settled("given", Placement(), checked=True)
    assert revised(Scene(five), true_surfaces(five), settled, CameraParams(), 0) is None
    assert revision(five, "given", checked=False)[1] is None


@pytest.mark.parametrize("factor", [0.0, 1.03])
def test_a_right_camera_stays_though_its_surface_is_missing_or_off(five, factor):
    surfaces = true_surfaces(five)
    surfaces[4] = replace(surfaces[4], depth=surfaces[4].depth * factor)
    assert revised(Scene(five), surfaces, Settled("given", Placement(), True), CameraParams(), 0) is None


@pytest.mark.parametrize("fits", [True, False])
def test_a_run_ends_with_one_surface(five, fits, tmp_path, monkeypatch, caplog):
    views = five if fits else of_another_subject(five)
    (tmp_path / "photos").mkdir()
    for view in views:
        cv2.imwrite(str(tmp_path / "photos" / f"{view.name}.png"), view.image[..., ::-1])
    cloud = make_scene(3, 64, 48, points=500)
    found = Placement({view.name: view.camera for view in astray(views)}, {}, cloud.points, cloud.colors)
    monkeypatch.setattr("vggs.runs.preparation.settle_cameras", lambda *_: Settled("colmap", found, True))
    options = {"prior": "stereo", "iterations": 0, "report": False, "device": "cpu"}
    run = vggs.reconstruct(tmp_path / "photos", tmp_path / "run", **options)
    assert run.metrics["verdict"] == ("good" if fits else "doubtful")
    assert run.metrics["verdict_details"]["at_fault"] == ([] if fits else LAST_TWO)
    assert len(run.cameras) == (5 if fits else 3)
    assert np.quantile(distance_to_surface(run.mesh.vertices), 0.9) < 0.03
    (said,) = [
        warning for warning in run.metrics["warnings"] if "0003" in warning and "verdict" not in warning
    ]
    assert caplog.text.count(said) == 1
