"""Layouts, splits, limits, and saving."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.scene.folders import (
    assert_same_views,
    load,
    moved,
    refusal,
    save_picture,
    small_scene,
    with_poses,
    write_photos,
    write_text_model,
    write_transforms,
)
from vggs.arguments.scene import SceneParams
from vggs.scene.loading import hold_out_views, input_files
from vggs.scene.normalization import normalize
from vggs.scene.saving import save_scene

SCENE = small_scene()
ABOUT_TURN = np.diag([-1.0, 1, -1, 1])


def names(views):
    return [view.name for view in views]


def assert_same_priors(prior, expected):
    for part in ("depth", "confidence", "normal"):
        assert getattr(prior, part).tobytes() == getattr(expected, part).tobytes()


def test_reading_does_not_import_torch():
    code = "import sys, vggs.scene.saving; sys.exit(bool({'torch', 'pycolmap', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_readers_are_tried_in_order(tmp_path, caplog):
    caplog.set_level("INFO")
    write_photos(tmp_path / "images", SCENE)
    assert names(load(tmp_path)) == names(SCENE.views)
    assert "as photos alone" in caplog.text
    (tmp_path / "cameras.npz").touch()
    assert "cameras.npz" in refusal(tmp_path)
    write_transforms(tmp_path)
    assert not len(load(tmp_path).points)
    write_text_model(tmp_path)
    assert len(load(tmp_path).points)
    write_text_model(tmp_path / "dense", small_scene(4))
    assert len(load(tmp_path).views) == 4
    assert f"{tmp_path / 'dense' / 'sparse'} as COLMAP" in caplog.text


@pytest.mark.parametrize("given", ["", "dense"])
def test_masks_beside_dense_are_never_used(tmp_path, given, caplog):
    write_text_model(tmp_path / "dense")
    save_picture(tmp_path / "mask" / "002.png", SCENE.views[2].mask)
    assert load(tmp_path / given).views[2].mask is None
    assert "mask is not used" in caplog.text
    assert tmp_path / "mask" / "002.png" not in input_files(tmp_path / given, SceneParams())
    (tmp_path / "mask").rename(tmp_path / "dense" / "mask")
    np.testing.assert_array_equal(load(tmp_path / given).views[2].mask, SCENE.views[2].mask)


def test_dense_may_be_a_link_and_the_path_relative(tmp_path, monkeypatch):
    write_text_model(tmp_path / "elsewhere")
    (tmp_path / "scan").mkdir()
    (tmp_path / "scan" / "split.json").write_text('{"test": ["0002"]}')
    (tmp_path / "scan" / "dense").symlink_to(tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    assert names(load(Path("scan")).test_views) == ["0002"]
    relative, absolute = (input_files(base / "scan" / "dense", SceneParams()) for base in (Path(), tmp_path))
    assert [tmp_path / path for path in relative] == absolute


@pytest.mark.parametrize("name", ["", "absent", "notes.txt"])
def test_a_wrong_path_lists_the_layouts(tmp_path, name):
    (tmp_path / "notes.txt").touch()
    message = refusal(tmp_path / name)
    for word in (str(tmp_path / name), "dense/", "sparse/", "transforms.json", "cameras.npz", "photos"):
        assert word in message


def test_leftovers_are_listed(tmp_path, caplog):
    write_text_model(tmp_path)
    (tmp_path / "images" / "0001.png").rename(tmp_path / "images" / "other.png")
    assert_same_views(load(tmp_path).views, SCENE.views[::2])
    assert "photo is missing: 0001.png" in caplog.text
    assert "no camera: other.png" in caplog.text


def test_one_photo(tmp_path):
    save_picture(tmp_path / "only.png", SCENE.views[0].image)
    assert "only one photo to train on (only)" in refusal(tmp_path)


def test_views_that_share_nothing(tmp_path, caplog):
    poses = [view.camera.world_to_camera for view in SCENE.views]
    scene = with_poses(SCENE, [poses[0], poses[1], ABOUT_TURN @ poses[2]])
    write_text_model(tmp_path, scene)
    assert len(load(tmp_path).views) == 3
    assert caplog.text.rstrip().endswith("nothing can check: 0002")
    write_text_model(tmp_path, replace(scene, views=scene.views[1:]))
    assert "no two views" in refusal(tmp_path)
    write_text_model(tmp_path, with_poses(SCENE, [poses[0]] * 3))
    assert "all at one spot" in refusal(tmp_path)


def test_points_in_another_frame_are_not_used(tmp_path, caplog):
    write_text_model(tmp_path, replace(SCENE, points=SCENE.points + np.array([0, 0, 50])))
    assert not len(load(tmp_path).points)
    assert "sees the starting points" in caplog.text


def test_limits_are_checked_before_decoding(tmp_path):
    for name in write_photos(tmp_path, SCENE):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    assert "3 photos and the limit is 2" in refusal(tmp_path, max_views=2)
    assert "pass --max_photo_size 42" in refusal(tmp_path, max_megapixels=0.004)


def test_every_eighth_photo_is_held_out(tmp_path):
    write_text_model(tmp_path, small_scene(9))
    scene = load(tmp_path, hold_out=True)
    assert (len(scene.views), names(scene.test_views)) == (7, ["0000", "0008"])
    assert names(hold_out_views(load(tmp_path), tmp_path).test_views) == ["0000", "0008"]


@pytest.mark.parametrize(
    ("split", "train"),
    [
        ({"train": ["0000", "0003"], "test": ["0001"]}, ["0000", "0003"]),
        ({"train": ["3.jpg", 0], "test": ["images/0001.png"]}, ["0000", "0003"]),
        ({"test": ["0001"]}, ["0000", "0002", "0003"]),
    ],
)
@pytest.mark.parametrize("hold_out", [False, True])
def test_split_json_is_followed_with_or_without_eval(tmp_path, split, train, hold_out):
    write_text_model(tmp_path, small_scene(4))
    (tmp_path / "split.json").write_text(json.dumps(split))
    scene = load(tmp_path, hold_out)
    assert (names(scene.views), names(scene.test_views)) == (train, ["0001"])
    shutil.rmtree(tmp_path / "sparse")
    photos = names(load(tmp_path, hold_out))
    assert photos == sorted([*train, "0001"])
    placed = replace(scene, views=[view for view in small_scene(4).views if view.name in photos])
    scene = hold_out_views(placed, tmp_path, hold_out)
    assert (names(scene.views), names(scene.test_views)) == (train, ["0001"])


def test_a_split_without_test_photos_holds_the_others_out_only_for_eval(tmp_path):
    write_text_model(tmp_path)
    assert not hold_out_views(SCENE, tmp_path, hold_out=False).test_views
    (tmp_path / "split.json").write_text('{"train": ["0000", "0002"]}')
    assert [names(load(tmp_path, hold_out).test_views) for hold_out in (False, True)] == [[], ["0001"]]
    assert names(load(tmp_path).views) == ["0000", "0002"]


def test_a_list_of_photos_is_read_as_a_folder_of_just_those(tmp_path):
    photos = [tmp_path / name for name in write_photos(tmp_path, small_scene(4))]
    save_picture(tmp_path / "mask" / "0001.png", SCENE.views[1].mask)
    (tmp_path / "split.json").write_text('{"test": ["0001"]}')
    listed = [photos[3], photos[1], tmp_path / "mask", tmp_path / "split.json", tmp_path / "mask/../0001.png"]
    first, second = load(listed)
    assert (first.name, second.name, second.mask) == ("0001", "0003", None)
    np.testing.assert_array_equal(first.mask, SCENE.views[1].mask)
    assert input_files(listed, SceneParams()) == [photos[1], photos[3], tmp_path / "mask" / "0001.png"]
    assert names(load([tmp_path / "000[02].png"])) == names(load(tmp_path / "*[02].png")) == ["0000", "0002"]
    assert "only one photo" in refusal(photos[:1])
    assert "cannot find" in refusal([*photos, tmp_path / "typo.png"])
    assert "is a photo" in refusal([tmp_path, tmp_path / "mask"])


def test_listed_photos_of_one_name_stay_apart(tmp_path):
    photos = [tmp_path / name for name in write_photos(tmp_path, SCENE, ["a/x.png", "b/x.png", "b/y.png"])]
    assert names(load(photos)) == ["a/x", "b/x", "b/y"]


def test_raw_files_are_named_with_the_remedy(tmp_path, caplog):
    raw = [tmp_path / name for name in ("0000.DNG", "b.cr3")]
    for path in raw:
        path.touch()
    for source in tmp_path, raw:
        assert re.search(r"0000.DNG, b.cr3 .*export them as JPEG", refusal(source))
    write_photos(tmp_path, SCENE)
    assert len(load(tmp_path)) == 3
    assert "left out 1 photos: CR3 files are not read (b.cr3" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"train": ["0000", "0001"], "test": ["0001"]}', "0001 under both"),
        ('{"test": ["0000"], "test": ["0001"]}', "given twice"),
        ('{"test": "0000"}', "a list of photo names"),
        ('{"Train": ["0001"], "test": ["0000"]}', "spell its keys"),
        ('{"test": ["0000", "0001"]}', "hold fewer out"),
    ],
)
def test_bad_splits(tmp_path, text, cause):
    write_text_model(tmp_path)
    (tmp_path / "split.json").write_text(text)
    assert cause in refusal(tmp_path, hold_out=True)


def test_a_run_inside_the_scene_is_no_input(tmp_path):
    photos = [tmp_path / name for name in write_photos(tmp_path, SCENE)]
    write_photos(tmp_path / "out" / "renders", SCENE)
    (tmp_path / "out" / "config.yaml").write_text("format_version: 1\n")
    save_scene(SCENE, tmp_path / "prepared")
    assert input_files(tmp_path, SceneParams()) == photos
    assert names(load(tmp_path)) == names(SCENE.views)


def test_input_files_hold_all_that_is_read(tmp_path):
    save_scene(replace(small_scene(4), views=SCENE.views[:2], test_views=SCENE.views[2:]), tmp_path / "a")
    write_transforms(tmp_path / "b")
    for folder in (tmp_path / "a", tmp_path / "b"):
        written = [path for path in folder.rglob("*.*") if path.stem not in ("rigs", "frames")]
        assert input_files(folder, SceneParams()) == sorted(written)


@pytest.mark.parametrize("normalised", [False, True])
def test_a_saved_scene_comes_back(tmp_path, normalised):
    far = moved(small_scene(4), 1000, (1e6, 0, 0))
    views = [replace(view, name=f"é {view.name}/a.b") for view in far.views]
    scene = replace(far, views=views[1:], test_views=views[:1], bounds=np.array([[0.0, 1, 2], [3, 4, 5]]))
    save_scene(normalize(scene, SceneParams()) if normalised else scene, tmp_path)
    back = load(tmp_path, hold_out=True)
    assert_same_views(back.test_views + back.views, views)
    assert names(back.test_views + back.views) == names(views)
    for view, expected in zip(back.test_views + back.views, views, strict=True):
        np.testing.assert_array_equal(view.mask, expected.mask)
        assert_same_priors(view.prior, expected.prior)
    np.testing.assert_allclose(back.points, scene.points, rtol=0, atol=1e-9 * normalised)
    np.testing.assert_array_equal(back.colors, scene.colors)
    np.testing.assert_allclose(back.bounds, scene.bounds, atol=1e-9)
