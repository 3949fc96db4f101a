from dataclasses import replace

import numpy as np
import pytest

from tests.protocols.downloads import world_mat, write_idr, write_tnt_set
from tests.protocols.plain import random_similarity
from tests.scene.folders import write_text_model, write_transforms
from vggs.arguments.scene import SceneParams
from vggs.cli import main
from vggs.evaluation.layouts import TntFiles
from vggs.evaluation.registration import transform
from vggs.evaluation.synthetic import make_scene
from vggs.evaluation.trajectory import read_trajectory
from vggs.scene.colmap import write_colmap
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene
from vggs.utils.pictures import save_png


@pytest.fixture(scope="module")
def full():
    return make_scene(30, 32, 24, points=100)


def pick(source, *words):
    output = source.parent / "picked set"
    assert main(["pick-views", "-s", str(source), "-m", str(output), *map(str, words)]) == 0
    return output / source.name


def assert_holds(folder, views, to_original=None):
    """Those photos with their cameras, and nothing that the other photos gave."""
    scene = load_scene(folder, SceneParams())
    assert len(scene.points) == 0
    probes = np.random.default_rng(0).normal(0, 0.2, (9, 3))
    originals = probes if to_original is None else transform(probes, to_original)
    for picked, view in zip(scene.views, views, strict=True):
        assert picked.prior is None
        np.testing.assert_array_equal(picked.image, view.image)
        np.testing.assert_allclose(
            picked.camera.project(probes)[0], view.camera.project(originals)[0], atol=1e-5
        )
    return scene


@pytest.mark.parametrize("with_model", [False, True])
def test_dtu_defaults_to_the_papers_views(full, tmp_path, with_model):
    source, wanted = tmp_path / "scan24", [full.views[view] for view in (22, 25, 28)]
    write_idr(source, full.views, "images" if with_model else "image")
    if with_model:
        write_colmap(source / "sparse" / "0", full.views, full.points, full.colors)
    folder = pick(source)
    for picked, view in zip(assert_holds(folder, wanted).views, wanted, strict=True):
        np.testing.assert_array_equal(picked.mask, view.mask)
    assert sorted(path.name for path in (folder / "images").iterdir()) == ["0022.png", "0025.png", "0028.png"]
    with np.load(folder / "cameras.npz") as cameras:
        np.testing.assert_array_equal(cameras["world_mat_1"], world_mat(wanted[1].camera))


def test_dtu_rectified_photos_count_from_one_and_get_a_normalised_frame(full, tmp_path, complaint):
    for number, view in enumerate(full.views, 1):
        save_png(tmp_path / "scan24" / f"rect_{number:03d}_3_r5000.png", view.image)
        save_png(tmp_path / "scan24" / f"rect_{number:03d}_0_r5000.png", view.image // 2)
        np.savetxt(tmp_path / f"pos_{number:03d}.txt", world_mat(view.camera)[:3])
    assert "--calibration" in complaint(
        "pick-views", "-s", tmp_path / "scan24", "-m", tmp_path / "picked set"
    )
    assert not (tmp_path / "picked set").exists()
    folder = pick(tmp_path / "scan24", "--calibration", tmp_path, "--views", 0, 2)
    # The generated cameras look at (0, 0, 0.15) from 2.6 away.
    assert_holds(folder, [full.views[0], full.views[2]], np.c_[np.eye(4, 3), [0, 0, 0.15, 1]])


def test_tnt_is_spaced_evenly_and_put_into_the_frame_of_the_log(full, tmp_path):
    source, log_to_model = tmp_path / "Barn", random_similarity(np.random.default_rng(0))
    write_tnt_set(source, full)
    moved = []
    for view in full.views:
        pose = view.camera.world_to_camera @ np.linalg.inv(log_to_model)
        pose[:3] /= np.linalg.norm(pose[0, :3])
        moved.append(replace(view, camera=replace(view.camera, world_to_camera=pose)))
    save_scene(replace(full, views=moved), source)
    folder = pick(source, "--count", 5)
    assert_holds(folder, full.views[::6])
    assert TntFiles(folder).required()
    assert len(read_trajectory(TntFiles(folder).log)) == 30


def test_tnt_photos_without_a_model_need_a_focal_length(full, tmp_path, complaint):
    write_tnt_set(tmp_path / "whole" / "Barn", full)
    source = (tmp_path / "whole" / "Barn" / "images").rename(tmp_path / "Barn")
    for path in TntFiles(tmp_path / "whole" / "Barn").required():
        path.rename(source / path.name)
    assert "--focal_px" in complaint("pick-views", "-s", source, "-m", tmp_path / "out", "--count", 10)
    assert_holds(pick(source, "--count", 10, "--focal_px", full.views[0].camera.fx), full.views[::3])


def test_a_cropped_dtu_download_is_masked_by_its_alpha(full, tmp_path):
    source, cropped = tmp_path / "scan24", []
    write_idr(source, full.views)
    for view in full.views:
        camera = replace(view.camera, width=30, height=20, cx=view.camera.cx - 2, cy=view.camera.cy - 4)
        cropped.append(replace(view, camera=camera, image=view.image[4:, 2:], mask=view.mask[4:, 2:]))
        rgba = np.dstack([cropped[-1].image, cropped[-1].mask * np.uint8(255)])
        save_png(source / "images" / f"{view.name}.png", rgba)
    write_colmap(source / "sparse" / "0", cropped, full.points, full.colors)
    folder = pick(source)
    for picked, view in zip(assert_holds(folder, cropped[22::3]).views, cropped[22::3], strict=True):
        np.testing.assert_array_equal(picked.mask, view.mask)
        np.testing.assert_array_equal(picked.alpha, view.mask * 255)
    assert (folder / "mask" / "0022.png").read_bytes() == (source / "mask" / "022.png").read_bytes()


@pytest.mark.parametrize("write", [write_text_model, write_transforms])
def test_any_scene_with_cameras_is_picked_from(full, tmp_path, write, complaint):
    source = tmp_path / "garden"
    source.mkdir()
    write(source, full)
    save_png(source / "images" / "0000 unregistered.png", full.views[0].image)
    save_png(source / "masks" / "0010.png", full.views[10].mask)
    words = ["pick-views", "-s", source, "-m", tmp_path / "out"]
    assert "give --count" in complaint(*words)
    assert "--focal_px is for" in complaint(*words, "--count", 3, "--focal_px", 50)
    scene = assert_holds(pick(source, "--count", 3), full.views[::10])
    np.testing.assert_array_equal(scene.views[1].mask, full.views[10].mask)


def test_nothing_is_replaced_and_views_must_exist(full, tmp_path, complaint):
    source = tmp_path / "scan24"
    write_idr(source, full.views)
    assert pick(source) == pick(source)
    words = ["pick-views", "-s", source, "-m"]
    assert "not this pick" in complaint(*words, tmp_path / "picked set", "--views", 1, 2)
    assert "into the full scene" in complaint(*words, tmp_path)
    assert "0 to 29" in complaint(*words, tmp_path / "out", "--views", 23, 24, 33)
