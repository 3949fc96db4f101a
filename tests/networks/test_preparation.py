import json
from dataclasses import replace
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from vggs.arguments.resolve import resolve_settings
from vggs.cameras import checking, finding
from vggs.cli import main
from vggs.evaluation.synthetic import distance_to_surface, make_scene
from vggs.meshing.formats import load_mesh
from vggs.priors import stereo
from vggs.runs import preparation
from vggs.runs.folder import RunFolder
from vggs.runs.recipe import Recipe
from vggs.runs.record import Record
from vggs.runs.run import Run
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene
from vggs.scene.views import Photo, Prior
from vggs.utils.errors import VggsError

QUICK = {"vggt_size": 84, "max_features": 1000, "normal_prior": "depth"}


def prepare(loaded, cache=None, **overrides):
    """The stages up to whole priors, on a scene that is in memory."""
    settings = resolve_settings(QUICK | {"dense_calibration": False, "source_path": "nowhere"} | overrides)
    if settings.priors.prior in ("vggt", "stereo") and not isinstance(loaded, list):
        loaded = without_priors(loaded, *range(len(loaded.views)))
    with TemporaryDirectory() as scratch, patch.object(preparation, "load_source", return_value=loaded):
        run = Run(Record(RunFolder(cache or scratch)), torch.device("cpu"))
        return preparation.prepare(run, settings, Recipe.of(settings, "", ""))


def without_priors(scene, *indices):
    views = [
        replace(view, prior=None) if index in indices else view for index, view in enumerate(scene.views)
    ]
    return replace(scene, views=views)


def contents(scene):
    arrays = [scene.points, scene.colors]
    for view in scene.views:
        arrays += [
            view.camera.intrinsics,
            view.camera.world_to_camera,
            view.image,
            view.prior.depth,
            view.prior.confidence,
            view.prior.normal,
        ]
    return [array.tobytes() for array in arrays]


@pytest.fixture(scope="module")
def scene():
    return make_scene(width=80, height=60)


@pytest.fixture
def stereo_calls(monkeypatch):
    """Replaces the stereo prior, which has tests of its own, by a marked one."""
    calls = []

    def marked(scene, *_):
        calls.append(scene)
        ramp = np.linspace(2, 3, 48, dtype=np.float32).reshape(6, 8)
        return [Prior(ramp, np.full((6, 8), 7, np.float32), origin="stereo") for _ in scene.views]

    monkeypatch.setattr(stereo, "stereo_priors", marked)
    return calls


def is_stereo(view):
    return (view.prior.confidence == 7).all()


def test_prior_files_are_taken_as_they_are(scene, tmp_path, hub):
    prepared = prepare(scene, tmp_path / "cache")
    assert (prepared.prior_source, prepared.settled.source) == ("files", "given")
    assert all(new.prior is old.prior for new, old in zip(prepared.scene.views, scene.views, strict=True))
    assert not (tmp_path / "cache/scene/priors.npz").exists()
    assert not hub.requests


def test_auto_takes_vggt_and_keeps_the_given_cameras(scene, tiny_checkpoint):
    prepared = prepare(without_priors(scene, 0, 1, 2), vggt_weights=tiny_checkpoint)
    assert (prepared.prior_source, prepared.settled.source) == ("vggt", "given")
    for new, old in zip(prepared.scene.views, scene.views, strict=True):
        assert new.prior.depth.shape == new.prior.normal.shape[:2] == (56, 84)
        np.testing.assert_allclose(
            prepared.scene.frame.to_user(new.camera.center), old.camera.center, atol=1e-12
        )


def test_auto_falls_back_to_stereo_and_says_so_but_vggt_fails(scene, hub, stereo_calls, caplog):
    bare = without_priors(scene, 0, 1, 2)
    assert prepare(bare).prior_source == "stereo"
    assert "going on without VGGT" in caplog.text
    with pytest.raises(VggsError, match="facebook/VGGT-1B"):
        prepare(bare, prior="vggt")


def test_stereo_ignores_files_and_never_asks_the_hub(scene, hub, stereo_calls):
    prepared = prepare(scene, prior="stereo")
    assert prepared.prior_source == "stereo"
    assert all(map(is_stereo, prepared.scene.views))
    assert stereo_calls[0].frame.scale == prepared.scene.frame.scale != 1
    assert not hub.requests


def test_views_without_files_are_filled_in_or_named(scene, hub, stereo_calls, caplog):
    prepared = prepare(without_priors(scene, 1))
    assert prepared.prior_source == "files+stereo"
    assert list(map(is_stereo, prepared.scene.views)) == [False, True, False]
    assert "no prior files for 0001" in caplog.text
    with pytest.raises(VggsError, match=r"0001_pred\.npy"):
        prepare(without_priors(scene, 1), prior="files")


def test_files_without_normals_get_some(scene):
    views = [replace(view, prior=replace(view.prior, normal=None)) for view in scene.views]
    prepared = prepare(replace(scene, views=views))
    assert prepared.prior_source == "files"
    cosines = (prepared.scene.views[0].prior.normal * scene.views[0].prior.normal).sum(-1)
    assert np.median(cosines) > 0.99


def test_a_scene_without_points_gets_some_once(textured_scene, tmp_path, monkeypatch):
    bare = replace(textured_scene, points=np.zeros((0, 3)), colors=np.zeros((0, 3), np.uint8))
    first = prepare(bare, tmp_path).scene
    assert np.median(distance_to_surface(first.frame.to_user(first.points))) < 0.005
    monkeypatch.delattr(checking, "check_cameras")
    assert contents(prepare(bare, tmp_path).scene) == contents(first)


def test_given_cameras_are_refined_on_request_held_out_ones_too(textured_scene):
    views = [replace(v, camera=replace(v.camera, fx=750.0, fy=750.0)) for v in textured_scene.views]
    prepared = prepare(replace(textured_scene, views=views[:3], test_views=views[3:]), refine_cameras=True)
    assert prepared.settled.source == "refined"
    for view in prepared.scene.views + prepared.scene.test_views:
        assert view.camera.fx == pytest.approx(720, rel=0.01)


def test_a_second_call_gives_the_same_bytes_and_warnings_without_computing(
    textured_scene, tmp_path, hub, stereo_calls, monkeypatch, caplog
):
    photos = [Photo(view.name, view.image) for view in textured_scene.views]
    first = prepare(photos, tmp_path / "cache")
    assert (first.prior_source, first.settled.source) == ("stereo", "colmap")
    warnings = caplog.messages
    caplog.clear()
    monkeypatch.delattr(finding, "find_cameras")
    assert contents(prepare(photos, tmp_path / "cache").scene) == contents(first.scene)
    assert set(caplog.messages) == {
        message for message in warnings if "arbitrary" in message or "VGGT" in message
    }
    assert len(stereo_calls) == len(hub.requests) == 1

    # As after an interruption: the cameras are kept, and only the priors are made again.
    (tmp_path / "cache/scene/priors.npz").unlink()
    assert contents(prepare(photos, tmp_path / "cache").scene) == contents(first.scene)
    assert len(stereo_calls) == 2


def test_photos_are_split_once_they_have_cameras(textured_scene, tmp_path, stereo_calls):
    photos = [Photo(view.name, view.image) for view in textured_scene.views]
    scene = prepare(photos, prior="stereo", eval=True, source_path=tmp_path).scene
    assert [view.name for view in scene.test_views] == ["0000"]


@pytest.fixture
def photo_flags(textured_scene, tiny_checkpoint, hub, tmp_path):
    """Names a folder of photos alone, while the hub offers the tiny checkpoint as VGGT-1B."""
    hub.files["facebook/VGGT-1B/model.safetensors"] = tiny_checkpoint.read_bytes()
    (tmp_path / "photos").mkdir()
    for view in textured_scene.views:
        Image.fromarray(view.image).save(tmp_path / "photos" / f"{view.name}.jpg", quality=95)
    return ["-s", str(tmp_path / "photos"), *(f"--{key}={value}" for key, value in QUICK.items())]


def test_reconstruct_from_photos_with_a_downloaded_checkpoint(photo_flags, tmp_path):
    brief = ["-r", "4", "--iterations", "20", "--match_megapixels", "0.02", "--report", "off"]
    assert main(["reconstruct", *photo_flags, "-m", str(tmp_path / "run"), *brief]) == 0
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["prior"] == "vggt"
    assert len(load_mesh(tmp_path / "run" / "mesh" / "tsdf_fusion_post.ply").faces) > 100


def test_prepare_from_photos_with_a_downloaded_checkpoint(photo_flags, tmp_path, capsys):
    assert main(["prepare", *photo_flags, "-m", str(tmp_path / "scene")]) == 0
    assert "CC BY-NC 4.0" in capsys.readouterr().err
    assert json.loads((tmp_path / "scene" / "prepared.json").read_text())["prior"] == "vggt"
    assert np.load(tmp_path / "scene" / "depth_vggt" / "0003_pred.npy").shape == (56, 84)
    assert np.load(tmp_path / "scene" / "normal" / "0003_normal.npy").shape == (56, 84, 3)
    written = load_scene(tmp_path / "scene", resolve_settings({}).scene, with_priors=False)
    assert [view.camera.fx for view in written.views] == pytest.approx([720] * 4, rel=0.02)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_prepare_never_touches_other_files(scene, tmp_path, capsys):
    source, out = tmp_path / "scene", tmp_path / "out"
    save_scene(scene, source)

    def run(folder, *flags):
        return main(["prepare", "-s", str(source), "-m", str(folder), *flags]), capsys.readouterr().err

    assert run(out)[0] == 0
    assert contents(load_scene(out, resolve_settings({}).scene))[-4:] == contents(scene)[-4:]
    status, message = run(out)
    assert status == 1
    assert "--overwrite" in message
    assert run(out, "--overwrite")[0] == 0

    (out / "images" / "mine.png").write_text("mine")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    for folder in (
        out,
        tmp_path / "other",
        tmp_path / "other" / "notes.txt",
        source,
        source / "in",
        tmp_path,
    ):
        assert run(folder, "--overwrite")[0] == 1
    assert snapshot(tmp_path) == before


def test_prepare_goes_on_after_an_interrupted_move(scene, tmp_path):
    save_scene(scene, tmp_path / "scene")
    command = ["prepare", "-s", str(tmp_path / "scene"), "-m", str(tmp_path / "out")]
    assert main(command) == 0
    whole = snapshot(tmp_path / "out")
    manifest = tmp_path / "out" / "prepared.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"finished": False}))
    (tmp_path / "out" / ".partial-scene").mkdir()
    (tmp_path / "out" / "images").rename(tmp_path / "out" / ".partial-scene" / "images")
    assert main(command) == 0
    assert snapshot(tmp_path / "out") == whole
