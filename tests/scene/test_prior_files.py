import cv2
import numpy as np
import pytest

from tests.scene.folders import load, refusal, small_scene, with_points
from vggs.arguments.scene import SceneParams
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene

PRIOR = small_scene().views[1].prior
DEPTH, NORMAL = PRIOR.depth, PRIOR.normal
RAMP = np.linspace(0, 1, DEPTH.size, dtype=np.float32).reshape(DEPTH.shape)


def prior_from(folder, scene=None, **files):
    """The middle view's prior, after replacing its pred, conf or normal file; None deletes one."""
    save_scene(scene or small_scene(), folder)
    for part, values in files.items():
        path = folder / ("normal" if part == "normal" else "depth_vggt") / f"0001_{part}.npy"
        path.unlink() if values is None else np.save(path, values)
    first, middle, last = load(folder).views
    assert first.prior
    assert last.prior
    return middle.prior


@pytest.mark.parametrize(
    ("depth", "normal"),
    [
        (DEPTH[..., None].astype(np.float64), NORMAL.transpose(2, 0, 1)),
        (DEPTH[None].astype(np.float16), NORMAL.transpose(2, 0, 1)[None].astype(np.float16)),
        (np.asfortranarray(DEPTH).astype(">f4"), NORMAL * 7),
        (DEPTH, (NORMAL * 127.5 + 127.5).round().astype(np.uint8)),
        (DEPTH, NORMAL / 2 + 0.5),
        (DEPTH, -NORMAL),
        (DEPTH, NORMAL * [1, -1, -1]),
    ],
    ids=["channel axes", "batch axes", "byte order", "8-bit", "colours", "facing away", "OpenGL"],
)
def test_shapes_types_and_axes(tmp_path, depth, normal, caplog):
    prior = prior_from(tmp_path, pred=depth, normal=normal)
    assert prior.depth.dtype == prior.normal.dtype == prior.confidence.dtype == np.float32
    np.testing.assert_allclose(prior.depth, DEPTH, atol=1e-3)
    np.testing.assert_allclose(prior.normal, NORMAL, atol=0.01)
    assert not caplog.text


def test_each_map_has_its_own_size(tmp_path):
    millimetres = (cv2.resize(DEPTH, (40, 40)) * 1000).astype(np.uint16)
    prior = prior_from(tmp_path, pred=millimetres, normal=NORMAL[::2, ::2])
    np.testing.assert_array_equal(prior.depth, millimetres)
    assert (prior.confidence.shape, prior.normal.shape) == ((40, 40), (24, 32, 3))


def test_depth_alone_is_trusted(tmp_path):
    prior = prior_from(tmp_path, conf=None, normal=None)
    assert prior.normal is None
    assert (prior.confidence > 2).all()


@pytest.mark.parametrize("marker", [np.nan, np.inf, 0, -1])
def test_holes_are_filled_and_marked(tmp_path, marker):
    hole = np.zeros(DEPTH.shape, bool)
    hole[2:5, 3:6] = hole[-1] = True
    normal = np.where(hole[..., None], np.nan, NORMAL)
    prior = prior_from(tmp_path, pred=np.where(hole, marker, DEPTH), normal=normal)
    np.testing.assert_array_equal(prior.confidence == 0, hole)
    np.testing.assert_allclose(prior.depth, DEPTH, atol=0.04)
    np.testing.assert_allclose(prior.normal, NORMAL, atol=1e-5)


def test_depth_shifted_below_zero_stays_whole(tmp_path):
    prior = prior_from(tmp_path, pred=DEPTH - DEPTH.mean())
    assert prior.depth.min() > 0
    assert np.ptp(prior.depth - DEPTH) < 1e-5


@pytest.mark.parametrize(
    "confidence",
    [
        RAMP,
        0.9 + RAMP / 10,
        RAMP * 1.1,
        RAMP * 3,
        RAMP * 9 - 5,
        (RAMP * 255).astype(np.uint8),
        100 + RAMP * 900,
    ],
)
def test_confidence_on_another_scale_is_cut_by_quantile(tmp_path, confidence):
    reliable = prior_from(tmp_path, conf=confidence).confidence > 2
    assert reliable[RAMP > 0.21].all()
    assert not reliable[RAMP < 0.19].any()


@pytest.mark.parametrize("peak", [0.001, 0.5, 20])
@pytest.mark.parametrize("interpolation", [cv2.INTER_CUBIC, cv2.INTER_LANCZOS4])
def test_resizing_does_not_hide_vggts_scale(tmp_path, peak, interpolation):
    patches = np.random.default_rng(0).random((6, 8)).repeat(4, 0).repeat(4, 1) > 0.65
    resized = cv2.resize(1 + np.float32(peak) * patches, DEPTH.shape[::-1], interpolation=interpolation)
    assert resized.min() < 1
    np.testing.assert_array_equal(prior_from(tmp_path, conf=resized).confidence, resized.clip(1))


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_as_confidence(tmp_path, dtype):
    np.testing.assert_array_equal(
        prior_from(tmp_path, conf=(RAMP > 0.7).astype(dtype)).confidence > 2, RAMP > 0.7
    )


def test_low_confidence_is_reported(tmp_path, caplog):
    np.testing.assert_array_equal(prior_from(tmp_path, conf=1 + RAMP / 2).confidence, 1 + RAMP / 2)
    assert "confidence of 0001 is nowhere above 2" in caplog.text
    caplog.clear()
    load_scene(tmp_path, SceneParams(), tau=1.2)
    assert not caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pred": DEPTH * np.nan}, "0001_pred.npy is all NaN"),
        ({"pred": DEPTH * 0 + 3}, "0001_pred.npy is constant"),
        ({"pred": 1 / DEPTH}, "prior of 0001 falls as distance grows, like inverse depth"),
        ({"pred": 1 / DEPTH, "normal": None}, "inverse depth"),
    ],
)
def test_useless_depth_is_reported_and_not_used(tmp_path, files, cause, caplog):
    assert prior_from(tmp_path, **files) is None
    assert cause in caplog.text


def test_normals_reveal_inverse_depth_where_there_are_no_points(tmp_path, caplog):
    assert prior_from(tmp_path, with_points(small_scene(), []), pred=1 / DEPTH) is None
    assert "inverse depth" in caplog.text


@pytest.mark.parametrize("normal", [NORMAL * np.nan, NORMAL * [-1, -1, 1]])
def test_useless_normals_are_reported_and_not_used(tmp_path, normal, caplog):
    assert prior_from(tmp_path, normal=normal).normal is None
    assert "0001" in caplog.text


@pytest.mark.parametrize("content", [np.ones(5), np.ones((4, 5, 3)), np.array([[{}] * 2] * 2), None])
def test_bad_files_are_named_unless_priors_are_not_wanted(tmp_path, content):
    save_scene(small_scene(), tmp_path)
    path = tmp_path / "depth_vggt" / "0001_pred.npy"
    path.write_bytes(path.read_bytes()[:500]) if content is None else np.save(path, content)
    assert "0001_pred.npy" in refusal(tmp_path)
    assert not any(view.prior for view in load_scene(tmp_path, SceneParams(), with_priors=False).views)
