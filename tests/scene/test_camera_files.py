"""transforms.json and cameras.npz."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from tests.scene.folders import (
    WIDTH,
    assert_same_cameras,
    assert_same_views,
    edit,
    load,
    opengl_pose,
    refusal,
    save_picture,
    small_scene,
    write_photos,
    write_text_model,
    write_transforms,
)
from vggs.scene.point_cloud import write_points

VIEWS = small_scene().views


@pytest.mark.parametrize("prefix", ["images/", "./images/", "images\\\\", "C:\\\\Users\\\\ana\\\\images\\\\"])
def test_instant_ngp(tmp_path, prefix):
    edit(write_transforms(tmp_path), "images/", prefix)
    scene = load(tmp_path)
    assert_same_views(scene.views, VIEWS)
    assert [view.name for view in scene.views] == ["0000", "0001", "0002"]


def test_nerfstudio_with_values_for_each_frame_masks_and_points(tmp_path):
    path = write_transforms(tmp_path, ply_file_path="sparse_pc.ply", camera_model="OPENCV", k1=0)
    content = json.loads(path.read_text())
    content["frames"][1] |= {"fl_x": 100.0, "cx": 20.0, "mask_path": "cut/b.png"}
    path.write_text(json.dumps(content))
    assert "cut/b.png is missing" in refusal(tmp_path)
    save_picture(tmp_path / "cut" / "b.png", VIEWS[1].mask)
    write_points(tmp_path / "sparse_pc.ply", small_scene().points, small_scene().colors)
    scene = load(tmp_path)
    own = replace(VIEWS[1], camera=replace(VIEWS[1].camera, fx=100.0, cx=20.0))
    assert_same_cameras(scene.views, [VIEWS[0], own, VIEWS[2]])
    np.testing.assert_array_equal(scene.views[1].mask, VIEWS[1].mask)
    np.testing.assert_array_equal(scene.points, small_scene().points)


@pytest.mark.parametrize(
    ("lists", "test"),
    [
        ({"train": [0, 2], "test": [1], "val": [3]}, ["0001"]),
        ({"train": [0, 2], "val": [3]}, ["0003"]),
        ({"train": [0, 2], "test": [0, 1, 2]}, ["0001"]),
        ({"train": [0, 2]}, []),
        ({"test": [1, 3]}, ["0001", "0003"]),
    ],
)
def test_nerfstudios_lists_split_the_photos(tmp_path, lists, test):
    keys = {f"{part}_filenames": [f"images/{n:04}.png" for n in numbers] for part, numbers in lists.items()}
    write_transforms(tmp_path, small_scene(4), **keys)
    scene = load(tmp_path)
    assert [view.name for view in scene.views] == ["0000", "0002"]
    assert [view.name for view in scene.test_views] == test


def test_blender(tmp_path):
    for part, views in (("train", VIEWS[:2]), ("test", VIEWS[2:])):
        frames = []
        for number, view in enumerate(views):
            alpha = view.mask.astype(np.uint8) * 255
            save_picture(tmp_path / part / f"r_{number}.png", np.dstack([view.image, alpha]))
            frames.append({"file_path": f"./{part}/r_{number}", "transform_matrix": opengl_pose(view.camera)})
        angle = 2 * math.atan(WIDTH / 2 / VIEWS[0].camera.fx)
        (tmp_path / f"transforms_{part}.json").write_text(
            json.dumps({"camera_angle_x": angle, "frames": frames})
        )
    scene = load(tmp_path, hold_out=True)
    assert_same_views(scene.views + scene.test_views, VIEWS)
    assert [view.name for view in scene.views + scene.test_views] == ["train/r_0", "train/r_1", "test/r_0"]
    np.testing.assert_array_equal(scene.views[0].mask, VIEWS[0].mask)
    assert [view.name for view in load(tmp_path).views] == ["train/r_0", "train/r_1"]


@pytest.mark.parametrize("beside_colmap", [False, True])
def test_aabb_range(tmp_path, beside_colmap):
    write_transforms(tmp_path, aabb_range=[[-1, 1], [-2, 2], [0, 3]])
    if beside_colmap:
        write_text_model(tmp_path)
    assert load(tmp_path).bounds.tolist() == [[-1, -2, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"cx": 32.0', '"cx": 32.0, "cx": 30', "'cx' is given twice"),
        ('"cx": 32.0', '"cx": "32,0"', "cx must hold finite numbers with a decimal point"),
        ('"cx": 32.0', '"cx": 32,0', "line 1"),
        ('"cx": 32.0', '"cx": NaN', "cx must hold finite"),
        ('"fl_', '"focal_', "needs a positive fl_x"),
        ('"fl_x"', '"camera_angle_x"', "radians"),
        ('"frames"', '"views"', "lacks 'frames'"),
        ('"transform_matrix"', '"matrix"', "lacks 'transform_matrix'"),
        ("[0.0, 0.0, 0.0, 1.0]", "[1.0, 0.0, 0.0, 1.0]", "the last 0, 0, 0, 1"),
        ('"cx"', '"camera_model": "EQUIRECTANGULAR", "cx"', "not supported"),
        ('"cx"', '"aabb_range": [0, 1], "cx"', "aabb_range must be"),
        ('"cx"', '"distortion_params": [0, 1], "cx"', "distortion_params must be"),
        (".png", "_x.png", "none of its photos"),
    ],
)
def test_bad_transforms_are_named(tmp_path, old, new, cause):
    edit(write_transforms(tmp_path), old, new)
    message = refusal(tmp_path)
    assert "transforms.json" in message
    assert cause in message


def write_idr(folder, scale_mat=None, factor=1.0, names=None):
    write_photos(folder / "image", small_scene(), names)
    matrices = {}
    for number, view in enumerate(VIEWS):
        whole_centers = np.eye(4)
        whole_centers[:3, :3] = view.camera.intrinsics - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
        projection = factor * whole_centers @ view.camera.world_to_camera
        matrices[f"world_mat_{number}"] = projection
        if scale_mat is not None:
            matrices[f"world_mat_{number}"] = projection @ np.linalg.inv(scale_mat)
            matrices[f"scale_mat_{number}"] = scale_mat
    np.savez(folder / "cameras.npz", **matrices)


@pytest.mark.parametrize("factor", [1.0, -2.5])
@pytest.mark.parametrize(
    "scale_mat", [None, np.array([[300, 0, 0, 5], [0, 300, 0, -9], [0, 0, 300, 600], [0, 0, 0, 1]])]
)
def test_idr(tmp_path, scale_mat, factor):
    write_idr(tmp_path, scale_mat, factor)
    assert_same_views(load(tmp_path).views, VIEWS)


def test_idr_photos_go_by_number(tmp_path, caplog):
    write_idr(tmp_path / "unpadded", names=["8.png", "9.png", "10.png"])
    assert_same_views(load(tmp_path / "unpadded").views, [VIEWS[2], VIEWS[0], VIEWS[1]])
    (tmp_path / "unpadded" / "image" / "9.png").unlink()
    assert "3 cameras for 2 photos" in refusal(tmp_path / "unpadded")
    write_idr(tmp_path / "gap")
    (tmp_path / "gap" / "image" / "0001.png").unlink()
    assert_same_views(load(tmp_path / "gap").views, VIEWS[::2])
    assert "world_mat_1" in caplog.text


def test_reduced_idr_photos_are_refused(tmp_path):
    write_idr(tmp_path)
    save_picture(tmp_path / "image" / "0001.png", VIEWS[1].image[::2, ::2])
    assert "for a larger photo than 0001.png" in refusal(tmp_path)


def test_bad_idr_files_are_named(tmp_path):
    write_idr(tmp_path)
    path = tmp_path / "cameras.npz"
    path.write_bytes(path.read_bytes()[:200])
    assert "cameras.npz" in refusal(tmp_path)
    np.savez(path, K=np.eye(3))
    assert "lacks 'world_mat_0'" in refusal(tmp_path)
    np.savez(path, world_mat_0=np.array([{}]))
    assert "cameras.npz" in refusal(tmp_path)
