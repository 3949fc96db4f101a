from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.scene.folders import (
    assert_same_views,
    load,
    save_picture,
    small_scene,
    write_text_model,
    write_transforms,
)
from vggs.scene.lens import Lens, undistort
from vggs.scene.views import Prior, View
from vggs.utils.colmap import pycolmap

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
    model = pycolmap.Camera(model=lens.model_name, width=lens.width, height=lens.height, params=lens.params)
    return model.cam_from_img(scaled.reshape(-1, 2)).reshape(height, width, 2)


def stripes(xy):
    return 127.5 + 120 * np.sin(4 * xy[..., [0, 1, 0]] + [0, 0, 1])


@pytest.mark.parametrize("model", LENSES)
@pytest.mark.parametrize("width", [640, 160])
def test_the_photo_mask_and_prior_are_what_a_pinhole_would_see(model, width):
    lens = Lens(model, 640, 480, LENSES[model])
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
    lens = Lens("OPENCV_FISHEYE", 64, 48, (18, 18, 32, 24, 0, 0, 0, 0))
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
    lens = Lens(model, 64, 48, (115.2, 115.2, 32, 24, *keys.values()))
    expected = [undistort(replace(view, prior=None), lens) for view in small_scene().views]
    write_text_model(tmp_path / "colmap", lens=f"{model} 64 48 {' '.join(map(str, lens.params))}")
    write_transforms(tmp_path / "nerf", camera_model=model, **keys)
    assert_same_views(load(tmp_path / "colmap").views, expected)
    assert_same_views(load(tmp_path / "nerf").views, expected)
    listed = [keys.get(key, 0) for key in ("k1", "k2", "k3", "k4", "p1", "p2")]
    write_transforms(tmp_path / "nerf", camera_model=model, distortion_params=listed)
    assert_same_views(load(tmp_path / "nerf").views, expected)


@pytest.mark.parametrize("radial", [(0, 0, 0, 0.9), (0.1, -0.5, 1.2, -0.9)])
def test_metashapes_k4_multiplies_the_eighth_power(tmp_path, radial):
    seen = xy = (np.stack(np.meshgrid(np.arange(320), np.arange(240)), -1) + 0.5 - (160, 120)) / 280
    for _ in range(50):
        xy = seen / np.polyval([*radial[::-1], 1], (xy**2).sum(-1, keepdims=True))
    keys = dict(zip(("k1", "k2", "k3", "k4"), radial, strict=True))
    write_transforms(
        tmp_path, camera_model="OPENCV", fl_x=280, fl_y=280, cx=160, cy=120, w=320, h=240, **keys
    )
    for path in (tmp_path / "images").iterdir():
        save_picture(path, stripes(xy * 4).round().astype(np.uint8))
    view = load(tmp_path).views[0]
    # A pixel's shift changes these stripes by up to 7 levels.
    assert np.abs(view.image - stripes(view.camera.rays() * 4))[1:-1, 1:-1].max() < 1.5
