"""Every flag is checked before any work, and none is accepted and then ignored."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from plyfile import PlyData

from tests.runs.commands import ROOT, contents, vggs
from vggs.arguments import Settings
from vggs.arguments.idle import idle_settings, renews_anchors
from vggs.arguments.ranges import POSITIVE, RANGES
from vggs.arguments.resolve import FIELDS, resolve_settings
from vggs.cli import main
from vggs.evaluation.synthetic import distance_to_surface, make_scene
from vggs.pipeline import Reconstruction
from vggs.scene.camera import Frame
from vggs.scene.saving import save_scene
from vggs.utils.errors import VggsError


@pytest.fixture(scope="module")
def finished(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags") / "run"
    assert vggs("reconstruct --iterations 20 --report off -r -1 -s", scene, "-m", folder) == 0
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_ranges_are_of_real_settings_and_bind():
    assert RANGES.keys() | set(POSITIVE) <= FIELDS.keys()
    for key in [*POSITIVE, *(key for key, (low, _) in RANGES.items() if low > 0)]:
        with pytest.raises(VggsError, match=f"{key} must be"):
            resolve_settings({key: 0})


def test_the_paper_is_exactly_what_arguments_holds():
    assert resolve_settings({"preset": "paper"}) == Settings()
    for config in (ROOT / "configs").glob("[dt]*.yaml"):
        settings = resolve_settings({}, config)
        assert settings.optimization.weight_depth == Settings().optimization.weight_depth
        assert not idle_settings(settings)


@pytest.mark.parametrize(
    "given",
    [
        {"dense_calibration": False},
        {"dense_calibration": False, "iterations": 200},
        {"preset": "paper", "iterations": 700},
    ],
)
def test_depth_is_always_supervised(given):
    params = resolve_settings(given).optimization
    assert renews_anchors(params) and params.weight_depth == Settings().optimization.weight_depth


@pytest.mark.parametrize(
    ("given", "idle"),
    [
        ({"topk": 15, "rdc_margin": 1, "weight_ncc": 2}, ["rdc_margin", "topk"]),
        (
            {"preset": "paper", "topk": 15, "surface_spacing": 1, "exposure_lr": 1},
            ["exposure_lr", "surface_spacing"],
        ),
        (
            {"preset": "paper", "iterations": 300, "percent_dense": 1, "save_iterations": 301},
            ["percent_dense", "save_iterations"],
        ),
        ({"preset": "paper", "geometry_from_iter": 9999, "weight_rdc": 1}, ["weight_rdc"]),
        ({"depth_filter_angle": 70, "weight_rdc": 0, "exposure_compensation": False}, ["depth_filter_angle"]),
    ],
)
def test_settings_that_cannot_act_are_named(given, idle):
    assert sorted(idle_settings(resolve_settings(given))) == idle


def test_a_run_prints_its_recipe_and_its_idle_settings(scene, tmp_path, capsys):
    assert vggs("train --iterations 2 --topk 9 --report off -s", scene, "-m", tmp_path) == 0
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith("recipe: preset default") and "iterations 2," in lines[0]
    assert lines[1].startswith("warning: topk has no effect")
    assert lines[-1].startswith("verdict: good")
    assert not idle_settings(resolve_settings({}, tmp_path / "config.yaml")).keys() - {"topk"}


def test_no_steps_fuse_the_surfaces_alone(scene, tmp_path):
    assert vggs("reconstruct --iterations 0 -s", scene, "-m", tmp_path) == vggs("render -m", tmp_path) == 0
    assert np.median(distance_to_surface(Reconstruction(tmp_path).mesh.vertices)) < 0.005


def test_render_takes_a_size_and_a_background_and_scores_inside_the_masks(run):
    assert vggs("render -r 2 -w -m", run) == 0
    picture, photo = (
        np.asarray(Image.open(run / f"train/ours_20/{kind}/0001.png")) for kind in ("renders", "gt")
    )
    assert picture.shape == (48, 64, 3) and (photo[0, 0] == 255).all()
    assert vggs("render -m", run) == 0
    picture, photo = (
        np.asarray(Image.open(run / f"train/ours_20/{kind}/0001.png")) / 255 for kind in ("renders", "gt")
    )
    mask, metrics = np.asarray(Image.open(run / "scene/mask/0001.png")) > 0, Reconstruction(run).metrics
    expected = -10 * np.log10(((picture - photo)[mask] ** 2).mean())
    assert metrics["train_views"]["0001"]["psnr"] == pytest.approx(expected, abs=0.05)
    assert metrics["train_psnr"] == pytest.approx(
        np.mean([view["psnr"] for view in metrics["train_views"].values()])
    )


def test_a_preset_chooses_the_fusion_of_a_trained_run(run):
    meshes = []
    for flags in ("", "--preset paper", "--preset default"):
        assert vggs(f"extract-mesh {flags} -m", run) == 0
        meshes.append(contents(run / "mesh"))
    assert meshes[0] == meshes[2] != meshes[1]


@pytest.mark.parametrize("line", ["extract-mesh -r 2", "render --eval", "render --seed 1"])
def test_what_training_has_fixed_is_refused(run, capsys, line):
    assert vggs(f"{line} -m", run) == 1
    assert "only a new run can change that" in capsys.readouterr().err


def test_flags_that_a_trained_run_cannot_use_are_named(run, caplog):
    assert vggs("render --skip_train --preset paper --tensorboard off --seed 0 -m", run) == 0
    assert [message.split()[0] for message in caplog.messages if "no effect" in message] == [
        "preset",
        "tensorboard",
    ]


def test_help_is_short_and_help_all_is_whole(capsys):
    shown = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main(["reconstruct", flag])
        text = capsys.readouterr().out
        shown.append([name for name in FIELDS if f"--{name} " in text])
    assert len(shown[0]) <= 14 and shown[1] == list(FIELDS)


def test_reconstruct_exports_and_checks_that_first(scene, run, tmp_path, capsys):
    line, before = "reconstruct --iterations 20 --report off -s", contents(scene)
    for flags in (
        ["--size", 50],
        ["--export", tmp_path / "a.fbx"],
        ["--export", scene / "sparse/0/points3D.ply"],
    ):
        assert vggs(line, scene, "-m", tmp_path / "new", *flags) == 1
    assert not (tmp_path / "new").exists() and contents(scene) == before
    assert vggs(line, scene, "-m", run, "--export", tmp_path / "a.glb", "--size", 50, "--triangles", 500) == 0
    assert trimesh.load(tmp_path / "a.glb").extents.max() == pytest.approx(0.05, rel=0.02)
    with pytest.raises(VggsError, match="choose another name"):
        Reconstruction(run).export(run / "mesh/tsdf_fusion_post.ply")


def test_a_list_of_photos_is_the_scene(tmp_path):
    save_scene(make_scene(4, 320, 240), tmp_path / "scene")
    photos = sorted((tmp_path / "scene/images").iterdir())[1:]
    assert vggs("train --iterations 2 --report off --prior stereo -m", tmp_path / "out", "-s", *photos) == 0
    assert [view.name for view in Reconstruction(tmp_path / "out").views] == ["0001", "0002", "0003"]


def test_far_gaussians_are_also_saved_about_a_stated_origin(tmp_path):
    far = np.array([4.1e6, 6.3e5, 4.8e6]) + 0.37
    save_scene(replace(make_scene(3, 96, 72), frame=Frame(tuple(far), 0.1)), tmp_path / "scene")
    assert vggs("train --iterations 2 --report off -s", tmp_path / "scene", "-m", tmp_path / "out") == 0
    exact, local = (
        PlyData.read(tmp_path / f"out/point_cloud/iteration_2/point_cloud{end}.ply") for end in ("", "_local")
    )
    origin = [json.loads(word) for word in local.comments[0].removeprefix("origin ").split()]
    assert local["vertex"]["x"].dtype == np.float32
    for axis, shift in zip("xyz", origin, strict=True):
        assert local["vertex"][axis].astype(float) + shift == pytest.approx(
            exact["vertex"][axis], rel=0, abs=1e-5
        )
