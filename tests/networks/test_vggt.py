import gc
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

from tests.networks.goldens import DATA, TOLERANCE, golden_errors, synthetic_images, synthetic_weight
from vggs.evaluation.synthetic import orbit_camera
from vggs.priors.vggt.framing import frame_photos
from vggs.priors.vggt.inference import predict
from vggs.priors.vggt.network import Vggt, load_network
from vggs.priors.vggt.sizes import FULL, TINY
from vggs.utils.errors import VggsError

CPU = torch.device("cpu")
GOLDEN = DATA / "golden_tiny.npz"


@pytest.mark.parametrize(("sizes", "table"), [(FULL, "parameters.tsv"), (TINY, "parameters_tiny.tsv")])
def test_parameters_are_the_checkpoints(sizes, table):
    rows = [line.split("\t") for line in (DATA / table).read_text().splitlines()[1:]]
    assert Vggt(sizes).shapes() == {name: tuple(map(int, shape.split(","))) for name, shape in rows}


def test_tiny_goldens(tiny_checkpoint):
    network = load_network(tiny_checkpoint, CPU)
    errors = golden_errors(network, GOLDEN)
    assert len(errors) == 9
    assert max(errors.values()) < TOLERANCE
    for index, tap in enumerate(network.aggregator(synthetic_images(3, 56, 84))):
        np.testing.assert_allclose(tap, np.load(GOLDEN)[f"tap{index}"], atol=1e-4)


@pytest.mark.skipif(not os.environ.get("VGGS_FULL_VGGT"), reason="takes 6 GB and a minute: VGGS_FULL_VGGT=1")
def test_full_goldens(shared):
    network = Vggt(FULL)
    shapes = network.shapes()
    network.fill(lambda name: synthetic_weight(name, shapes[name]), CPU, torch.float32)
    errors = golden_errors(network, shared / "vggt" / "golden_full.npz")
    assert len(errors) == 9
    assert max(errors.values()) < TOLERANCE


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_half_precision_stays_close_and_spares_the_heads(tiny_checkpoint, precision):
    network = Vggt(TINY)
    network.fill(load_file(tiny_checkpoint).get, CPU, precision)
    reduced = {name for name, values in network.named_parameters() if values.dtype == precision}
    assert reduced
    assert all(name.startswith("aggregator.") and "norm" not in name for name in reduced)
    assert max(golden_errors(network, GOLDEN).values()) < 0.01


def test_norms_that_the_goldens_cannot_tell_apart():
    network = Vggt(TINY)
    assert network.camera_head.token_norm.eps == network.depth_head.norm.eps == 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth_head.norm.bias": None}, "lacks depth_head.norm.bias"),
        ({"depth_head.norm.bias": torch.zeros(3)}, r"depth_head.norm.bias has the shape \(3,\)"),
        ({"other_head.weight": torch.zeros(3)}, "'other_head.weight' is unknown"),
    ],
)
def test_loading_is_strict(tiny_checkpoint, tmp_path, change, message):
    tensors = {
        name: values for name, values in (load_file(tiny_checkpoint) | change).items() if values is not None
    }
    save_file(tensors, tmp_path / "changed.safetensors")
    with pytest.raises(VggsError, match=f"changed.safetensors.*{message}"):
        load_network(tmp_path / "changed.safetensors", CPU)


def test_unused_heads_are_skipped_and_half_files_load(tiny_checkpoint, tmp_path):
    extra = {"point_head.norm.bias": torch.zeros(2), "track_head.x": torch.zeros(2)}
    tensors = {name: values.half() for name, values in (load_file(tiny_checkpoint) | extra).items()}
    save_file(tensors, tmp_path / "half.safetensors")
    assert max(golden_errors(load_network(tmp_path / "half.safetensors", CPU), GOLDEN).values()) < 0.01


@pytest.mark.parametrize("kept", [0, 50, 100_000])
def test_a_truncated_file_is_named(tiny_checkpoint, tmp_path, kept):
    (tmp_path / "cut.safetensors").write_bytes(tiny_checkpoint.read_bytes()[:kept])
    with pytest.raises(VggsError, match=r"cannot read .*cut\.safetensors"):
        load_network(tmp_path / "cut.safetensors", CPU)


@pytest.mark.parametrize(
    ("photos", "canvas"),
    [
        ([(1600, 1200)], (518, 392)),
        ([(1920, 1080)], (518, 294)),
        ([(3024, 4032)], (518, 518)),
        ([(1920, 1080), (800, 600)], (518, 392)),
        ([(5000, 20)], (518, 14)),
    ],
)
def test_canvas_sizes(photos, canvas):
    assert {framing.canvas for framing in frame_photos(photos, 518)} == {canvas}


@pytest.mark.parametrize("seed", range(8))
def test_a_point_keeps_its_place_between_photo_and_canvas(seed):
    rng = np.random.default_rng(seed)
    for framing in frame_photos([tuple(rng.integers(300, 900, 2).tolist()) for _ in range(3)], 518):
        camera = orbit_camera(rng.uniform(0, 360), *framing.photo)
        row, column = (int(rng.integers(20, side - 20)) for side in framing.photo[::-1])
        image = np.full((camera.height, camera.width, 3), 255, np.uint8)
        image[row - 4 : row + 5, column - 4 : column + 5] = 0
        point = camera.unproject(np.full(image.shape[:2], 2.0))[row, column]

        inner, (width, height) = camera.resized(*framing.resized), framing.canvas
        on_canvas = replace(inner, width=width, height=height, cx=width / 2, cy=height / 2)
        ink = 255.0 - framing.draw(image)[..., 0]
        centroid = (np.indices(ink.shape)[::-1] * ink).sum((1, 2)) / ink.sum() + 0.5
        np.testing.assert_allclose(centroid, on_canvas.project(point)[0], atol=0.1)

        angles = 2 * np.arctan([height / 2 / inner.fy, width / 2 / inner.fx])
        quaternion = 1.7 * Rotation.from_matrix(camera.rotation).as_quat()
        back = framing.camera(np.concatenate([camera.translation, quaternion, angles]))
        np.testing.assert_allclose(back.intrinsics, camera.intrinsics)
        np.testing.assert_allclose(back.world_to_camera, camera.world_to_camera, atol=1e-12)


def test_cameras_decode_as_in_the_goldens():
    golden, (framing,) = np.load(GOLDEN), frame_photos([(84, 56)], 84)
    for pose, extrinsics, intrinsics in zip(
        golden["pose_enc"], golden["extrinsics"], golden["intrinsics"], strict=True
    ):
        np.testing.assert_allclose(framing.camera(pose).world_to_camera[:3], extrinsics, atol=1e-5)
        np.testing.assert_allclose(framing.camera(pose).intrinsics, intrinsics, rtol=1e-4)


def test_an_angle_of_zero_gives_a_usable_camera():
    (framing,) = frame_photos([(800, 600)], 518)
    one, both = (framing.camera(np.array([0, 0, 0, 0, 0, 0, 1, 0, across])) for across in (np.pi / 2, 0))
    assert (one.fx, one.fy) == pytest.approx((400, 400))
    assert (both.fx, both.fy) == pytest.approx((960, 960))


def test_predictions_cover_each_photo_without_padding_and_free_the_network(tiny_checkpoint):
    images = [np.full((height, width, 3), 90, np.uint8) for height, width in [(60, 120), (120, 80)]]
    gc.collect()
    gc.disable()
    try:
        priors, cameras = predict(images, tiny_checkpoint, 84, CPU)
        assert not any(type(thing) is Vggt for thing in gc.get_objects())
    finally:
        gc.enable()
    assert [prior.depth.shape for prior in priors] == [(42, 84), (84, 56)]
    assert [(camera.width, camera.height) for camera in cameras] == [(120, 60), (80, 120)]
    assert all((prior.confidence > 1).all() and prior.depth.dtype == np.float32 for prior in priors)


def test_broken_weights_give_an_error_and_no_prior(tiny_checkpoint, tmp_path):
    tensors = load_file(tiny_checkpoint) | {"depth_head.norm.bias": torch.full((128,), torch.nan)}
    save_file(tensors, tmp_path / "nan.safetensors")
    with pytest.raises(VggsError, match="not finite"):
        predict([np.zeros((28, 28, 3), np.uint8)] * 2, tmp_path / "nan.safetensors", 28, CPU)
