from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest

from tests.scene.folders import assert_same_views, load, small_scene, write_text_model, write_transforms
from vggs.scene.lens import undistort
from vggs.scene.views import Prior, View

LENSES = {
    "SIMPLE_RADIAL": [500, 330, 235, -0.15],
    "OPENCV": [500, 520, 300, 250, 0.1, -0.05, 0.004, -0.003],
    "OPENCV_FISHEYE": [300, 300, 320, 240, 0, 0, 0, 0],
    "RADIAL_FISHEYE": [300, 320, 240, 0.05, 0.01],
}


def directions(lens, width, height):
    """(H, W, 2): x / z and y / z of each pixel's ray, in a picture of this size through the lens."""
    pixels = np.stack(np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), -1)
    scaled = pixels * (lens.width / width, lens.height / height)
    return lens.cam_from_img(scaled.reshape(-1, 2)).reshape(height, width, 2)


def stripes(xy):
    return 127.5 + 120 * np.sin(4 * xy[..., [0, 1, 0]] + [0, 0, 1])


@pytest.mark.parametrize("model", LENSES)
@pytest.mark.parametrize("width", [640, 160])
def test_the_photo_mask_and_prior_are_what_a_pinhole_would_see(model, width):
    lens = pycolmap.Camera(model=model, width=640, height=480, params=LENSES[model])
    seen, coarse = directions(lens, width, width * 3 // 4), directions(lens, 100, 100)
    prior = Prior((9 + coarse[..., 0]).astype(np.float32), np.full((100, 100), 3, np.float32))
    photo = View(
        "a", small_scene().views[0].camera, stripes(seen).round().astype(np.uint8), seen[..., 1] > 0.2, prior
    )
    view = undistort(photo, lens)
    rays = view.camera.rays()
    assert np.abs(view.image - stripes(rays)).mean() < 0.5
    assert (view.mask != (rays[..., 1] > 0.2)).mean() < 0.01
    depth = cv2.resize(view.prior.depth, (view.camera.width, view.camera.height))
    assert np.median(np.abs(depth - 9 - rays[..., 0])) < 1e-3
    np.testing.assert_array_equal(view.camera.world_to_camera, photo.camera.world_to_camera)


def test_a_fisheye_of_180_degrees_keeps_a_bounded_size():
    lens = pycolmap.Camera(model="OPENCV_FISHEYE", width=64, height=48, params=[18, 18, 32, 24, 0, 0, 0, 0])
    view = undistort(small_scene().views[0], lens)
    assert 32 <= view.camera.width <= 128
    assert 24 <= view.camera.height <= 96
    assert view.image.shape[:2] == view.mask.shape == (view.camera.height, view.camera.width)


def test_simple_pinhole_is_left_alone(tmp_path):
    write_text_model(tmp_path, lens="SIMPLE_PINHOLE 64 48 115.2 32 24")
    assert_same_views(load(tmp_path).views, small_scene().views)


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("OPENCV", {"k1": 0.2, "k2": -0.1, "p1": 0.01, "p2": 0.02}),
        ("OPENCV_FISHEYE", {"k1": 0.2, "k2": -0.1, "k3": 0.01, "k4": 0.02}),
    ],
)
def test_both_readers_undistort(tmp_path, model, keys):
    lens = pycolmap.Camera(model=model, width=64, height=48, params=[115.2, 115.2, 32, 24, *keys.values()])
    expected = [undistort(replace(view, prior=None), lens) for view in small_scene().views]
    write_text_model(tmp_path / "colmap", lens=f"{model} 64 48 {' '.join(map(str, lens.params))}")
    write_transforms(tmp_path / "nerf", camera_model=model, **keys)
    assert_same_views(load(tmp_path / "colmap").views, expected)
    assert_same_views(load(tmp_path / "nerf").views, expected)
