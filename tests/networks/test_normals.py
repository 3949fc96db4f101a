from dataclasses import replace

import numpy as np
import pytest

from vggs.arguments.priors import PriorParams
from vggs.evaluation.synthetic import make_scene, orbit_camera, trace
from vggs.priors import metric3d
from vggs.priors.normals import add_normals, depth_normals
from vggs.scene.views import Prior
from vggs.utils.errors import VggsError

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


def degrees_between(first, second):
    return np.degrees(np.arccos((first * second).sum(-1).clip(-1, 1)))


def colours_as_normals(path, sign=1.0, output="predicted_normal"):
    """A graph with Metric3D's interface, at half size, that reads each normal off the pixel's colour."""
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        stand_in (float[1, 3, 616, 1064] pixel_values) => (float[1, 3, 308, 532] {output})
        <float middle = {{127.5}}, float sign = {{{sign}}}> {{
            small = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (pixel_values)
            centred = Sub (small, middle)
            {output} = Mul (centred, sign)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def painted(normal):
    return (127.5 + 127 * normal).round().astype(np.uint8)


@pytest.fixture(scope="module")
def scene():
    """Photos that show their own normals, and exact depth with a wrong scale and shift."""
    made = make_scene(views=2)
    views = []
    for view in made.views:
        depth, normal = trace(view.camera)
        prior = Prior((0.4 * depth + 2).astype(np.float32), np.full(depth.shape, 5, np.float32))
        views.append(replace(view, image=painted(normal), prior=prior))
    return replace(made, views=views)


def first_normals(scene, **params):
    priors = add_normals(scene, {view.name: view.prior for view in scene.views}, PriorParams(**params))
    return priors[scene.views[0].name].normal


@pytest.mark.parametrize("seed", range(5))
def test_a_planes_normal_whatever_the_camera_and_scale(seed):
    rng = np.random.default_rng(seed)
    camera = replace(orbit_camera(0, 90, 70), fy=120.0, cx=rng.uniform(20, 70), cy=rng.uniform(20, 50))
    normal = np.append(rng.uniform(-0.7, 0.7, 2), -1)
    normal /= np.linalg.norm(normal)
    depth = -(10 ** rng.uniform(-3, 3)) / (camera.resized(60, 30).rays() @ normal)
    assert degrees_between(depth_normals(depth.astype(np.float32), camera), normal).max() < 0.1


def test_a_step_in_depth_tilts_nothing():
    depth = np.where(np.arange(40) < 20, 1, 2).astype(np.float32) * np.ones((30, 1), np.float32)
    assert degrees_between(depth_normals(depth, orbit_camera(0, 40, 30)), (0, 0, -1)).max() < 0.1


def test_the_points_take_the_priors_shift_out_of_its_normals(scene):
    truth = trace(scene.views[0].camera)[1]
    assert np.median(degrees_between(first_normals(scene, normal_prior="depth"), truth)) < 1
    pointless = replace(scene, points=np.zeros((0, 3)))
    assert np.median(degrees_between(first_normals(pointless, normal_prior="depth"), truth)) > 15


@pytest.mark.parametrize("size", [(200, 100), (90, 160), (1400, 1000)])
def test_metric3d_covers_the_photo_and_none_of_the_padding(tmp_path, size):
    network = metric3d.Metric3D(colours_as_normals(tmp_path / "model.onnx"))
    camera = orbit_camera(0, *size, elevation_deg=70)
    normal = network.normals(painted(trace(camera)[1]))
    assert normal.shape[1] / normal.shape[0] == pytest.approx(size[0] / size[1], rel=0.01)
    errors = degrees_between(normal, trace(camera.resized(*normal.shape[1::-1]))[1])
    assert np.quantile(errors, 0.9) < 1


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_metric3d_is_downloaded_and_turned_to_face_the_camera(scene, hub, tmp_path, sign):
    content = colours_as_normals(tmp_path / "model.onnx", sign).read_bytes()
    hub.files["onnx-community/metric3d-vit-small/onnx/model.onnx"] = content
    normal = first_normals(scene)
    assert normal.shape == (616, 821, 3)
    assert np.median(degrees_between(normal, trace(scene.views[0].camera.resized(821, 616))[1])) < 1


def test_normals_unrelated_to_the_depth_are_refused(scene, tmp_path, caplog):
    sideways = [replace(view, image=painted(np.ones((120, 160, 1)) * (1, 0, 0))) for view in scene.views]
    weights = str(colours_as_normals(tmp_path / "model.onnx"))
    normal = first_normals(replace(scene, views=sideways), metric3d_weights=weights)
    np.testing.assert_array_equal(normal, first_normals(scene, normal_prior="depth"))
    assert "0000: Metric3D's normals disagree" in caplog.text


def test_other_graphs_and_broken_files_are_named(tmp_path):
    with pytest.raises(VggsError, match=r"other\.onnx is not a Metric3D export.*logits"):
        metric3d.Metric3D(colours_as_normals(tmp_path / "other.onnx", output="logits"))
    (tmp_path / "broken.onnx").write_bytes(b"not a graph")
    with pytest.raises(VggsError, match=r"cannot read .*broken\.onnx"):
        metric3d.Metric3D(tmp_path / "broken.onnx")


@pytest.mark.parametrize("lacking", ["weights", "onnxruntime"])
def test_without_metric3d_auto_takes_the_depth_and_insisting_fails(scene, hub, monkeypatch, lacking):
    if lacking == "onnxruntime":
        monkeypatch.setattr(metric3d, "find_spec", lambda _: None)
    np.testing.assert_array_equal(first_normals(scene), first_normals(scene, normal_prior="depth"))
    with pytest.raises(VggsError, match=lacking):
        first_normals(scene, normal_prior="metric3d")
