"""Inputs whose right result shows only in the mesh."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tests.scene.folders import moved, with_points, with_poses
from vggs.arguments.resolve import resolve_settings
from vggs.cli import main
from vggs.evaluation.synthetic import distance_to_surface, make_scene, orbit_camera
from vggs.pipeline import Reconstruction, reconstruct
from vggs.scene.saving import save_scene
from vggs.utils.errors import VggsError

SCENE = make_scene(3, 128, 96, points=2000)
PIXEL = 2.6 / SCENE.views[0].camera.fx
"""The width of a pixel on the subject."""
TURN = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()


def run(folder, scene, mesh=True, **settings):
    save_scene(scene, folder / "scene")
    paths = {"source_path": folder / "scene", "model_path": folder / "out"}
    quick = {"iterations": 60, "resolution": 1, "device": "cpu", "tensorboard": False, "report": False}
    return reconstruct(resolve_settings(paths | quick | settings), mesh=mesh)


def error(vertices):
    return np.median(distance_to_surface(vertices))


def gap(first, second):
    """The mean distance from each of the first points to the nearest of the second."""
    return KDTree(second).query(first)[0].mean()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    result = run(tmp_path_factory.mktemp("plain"), SCENE)
    assert error(result.mesh.vertices) < 0.5 * PIXEL
    return result


@pytest.mark.parametrize(
    ("scale", "shift", "turn"),
    [(0.001, 0, np.eye(3)), (1000, 0, np.eye(3)), (1, 1e6, np.eye(3)), (1000, 1e6, TURN)],
    ids=["small", "large", "far", "turned"],
)
def test_the_frame_does_not_matter(tmp_path, plain, scale, shift, turn):
    result = run(tmp_path, moved(SCENE, scale, shift, turn))
    vertices = (result.mesh.vertices - shift) @ turn / scale
    assert error(vertices) < 1.1 * error(plain.mesh.vertices)
    assert gap(plain.mesh.vertices, vertices) < (0.5 if turn is TURN else 0.05) * PIXEL
    means = (np.asarray(result.gaussians.means, np.float64) - shift) @ turn / scale
    # Adam scales each axis on its own, so its path depends a little on how the axes are turned.
    assert gap(np.asarray(plain.gaussians.means), means) < (0.25 if turn is TURN else 0.1) * PIXEL
    for view in SCENE.views:
        center = (result.cameras[view.name].center - shift) @ turn / scale
        np.testing.assert_allclose(center, plain.cameras[view.name].center, atol=0.1 * PIXEL)


def off_centre(azimuth_deg, width, height):
    """Turned aside, with a principal point 20% off centre that brings the subject back."""
    camera = orbit_camera(azimuth_deg, width, height)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([0.2 * height / camera.fy, -0.2 * width / camera.fx, 0]).as_matrix()
    return replace(camera, cx=0.7 * width, cy=0.7 * height, world_to_camera=turn @ camera.world_to_camera)


def mixed(azimuth_deg, width, height):
    """Three sizes, two of them with fx != fy."""
    size = {-20: (width, height), 0: (160, 84), 20: (111, 115)}[azimuth_deg]
    return orbit_camera(azimuth_deg, width, height).resized(*size)


@pytest.mark.parametrize("cameras", [off_centre, mixed])
def test_unusual_cameras_are_as_accurate(tmp_path, monkeypatch, plain, cameras):
    monkeypatch.setattr("vggs.evaluation.synthetic.orbit_camera", cameras)
    vertices = run(tmp_path, make_scene(3, 128, 96, points=2000)).mesh.vertices
    assert error(vertices) < 1.2 * error(plain.mesh.vertices)
    assert gap(plain.mesh.vertices, vertices) < PIXEL


FEW_POINTS = {
    "one": SCENE.points[:1],
    "hundred": SCENE.points[::20],
    "duplicates": [*SCENE.points[::400]] * 50,
    "at a camera": [SCENE.views[1].camera.center, [np.inf, 0, 0], [1e30, 0, 0], *SCENE.points[::20]],
}


@pytest.mark.parametrize("points", FEW_POINTS)
def test_poor_starting_points_give_the_mesh(tmp_path, plain, points):
    vertices = run(tmp_path, with_points(SCENE, FEW_POINTS[points])).mesh.vertices
    assert error(vertices) < 1.2 * error(plain.mesh.vertices)
    assert gap(plain.mesh.vertices, vertices) < PIXEL


@pytest.mark.parametrize("points", FEW_POINTS)
def test_gaussians_started_on_poor_points_stay_finite(tmp_path, points):
    own_points = {"preset": "paper", "min_points": 0, "min_start_points": 0}
    early = {
        "geometry_from_iter": 20,
        "anchor_interval": 20,
        "densify_from_iter": 5,
        "densification_interval": 20,
    }
    try:
        run(tmp_path, with_points(SCENE, FEW_POINTS[points]), False, **own_points, **early)
    except VggsError as error:  # So few steps from so few points make no surface, and the run says so.
        assert str(error).startswith("verdict: failed")
    gaussians = Reconstruction(tmp_path / "out").gaussians
    assert gaussians.packed.isfinite().all()
    assert 0 < len(gaussians.means) < 5000


def about_turn(view):
    return np.diag([-1.0, 1, -1, 1]) @ view.camera.world_to_camera


def test_a_view_that_shares_nothing_is_kept_and_reported(tmp_path, plain):
    poses = [view.camera.world_to_camera for view in SCENE.views]
    lone = replace(SCENE.views[2], name="lone", image=make_scene(3, 128, 96, seed=1).views[2].image)
    scene = replace(SCENE, views=[*SCENE.views, lone])
    result = run(tmp_path, with_poses(scene, [*poses, about_turn(SCENE.views[2])]))
    assert "lone" in result.cameras
    assert any("lone" in warning for warning in result.metrics["warnings"])
    assert gap(plain.mesh.vertices, result.mesh.vertices) < PIXEL


TWO = replace(SCENE, views=SCENE.views[:2])
POSE = TWO.views[0].camera.world_to_camera
ELSEWHERE = make_scene(2, 128, 96, seed=1).views[1]
UNRELATED = [
    replace(view, prior=None)
    for view in (TWO.views[0], replace(TWO.views[1], image=ELSEWHERE.image[::-1, ::-1]))
]


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        (None, "does not exist"),
        (replace(SCENE, views=SCENE.views[:1]), "only one photo"),
        (with_poses(TWO, [POSE, about_turn(TWO.views[1])]), "overlap"),
        (with_points(replace(TWO, views=UNRELATED), []), "overlap"),
    ],
    ids=["wrong path", "one photo", "cameras face apart", "unrelated photos"],
)
def test_hopeless_scenes_fail_in_one_line(tmp_path, capsys, scene, cause):
    if scene:
        save_scene(scene, tmp_path / "scene")
    words = ["reconstruct", "-s", str(tmp_path / "scene"), "-m", str(tmp_path / "out"), "--prior", "stereo"]
    assert main([*words, "--quiet", "--device", "cpu"]) == 1
    *warnings, message = capsys.readouterr().err.splitlines()
    assert all(line.startswith("warning: ") for line in warnings)
    assert message.startswith("error: ")
    assert cause in message
    assert not list(tmp_path.glob("out/mesh/*"))
