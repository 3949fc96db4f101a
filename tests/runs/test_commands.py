import json
import shutil

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vggs as api
from tests.runs.commands import ROOT, SHORT_PAPER, contents, script, vggs
from vggs.arguments import GROUPS
from vggs.cli import COMMANDS
from vggs.cli.flags import describe_fields
from vggs.evaluation.synthetic import distance_to_surface, make_scene, trace
from vggs.gaussian_renderer import render
from vggs.pipeline import Reconstruction
from vggs.scene.saving import save_scene
from vggs.training.state import load_checkpoint


@pytest.fixture(scope="module")
def paper_run(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    assert (
        vggs(f"reconstruct {SHORT_PAPER} --save_iterations 10 --test_iterations 50 -s", scene, "-m", folder)
        == 0
    )
    return folder


def test_the_authors_command_lines(scene, tmp_path):
    before = contents(scene)
    short = tmp_path / "out"
    # The authors' config files name no preset.
    (tmp_path / "theirs.yaml").write_text("depth_conf_thrsh: 2.0\nmulti_view_max_dis: 3\n")
    line = "train.py --quiet -r2 --ncc_scale 0.5 --iterations 60 --config"
    trained = script(line, tmp_path / "theirs.yaml", "-s", scene, "-m", short)
    assert trained.returncode == 0, trained.stderr
    state = load_checkpoint(short / "checkpoint.safetensors", "cpu")
    assert all(curve[-3:].all() for curve in state.loss_curves([]).values()), "every loss is reached"
    assert Reconstruction(short).settings.preset == "paper" and len(state.alignments) == 3
    line = "render.py --quiet --num_cluster 1 --voxel_size 0.002 --max_depth 5.0 --config configs/dtu.yaml -m"
    rendered = script(line, short)
    assert rendered.returncode == 0, rendered.stderr
    assert (short / "mesh/tsdf_fusion_post.ply").exists() and (
        short / "train/ours_60/renders/0001.png"
    ).exists()
    assert contents(scene) == before


def test_flags_beat_the_config_which_beats_the_preset(scene, tmp_path, caplog):
    (tmp_path / "c.yaml").write_text("preset: paper\niterations: 9\ntopk: 7\nmulti_view_min_dis: 0.01\n")
    assert (
        vggs(
            "train --iterations 2 --data_device cpu -s",
            scene,
            "-m",
            tmp_path / "out",
            "--config",
            tmp_path / "c.yaml",
        )
        == 0
    )
    stored = yaml.safe_load((tmp_path / "out/config.yaml").read_text())
    assert [stored[key] for key in ("format_version", "iterations", "topk", "weight_rdc")] == [2, 2, 7, 2]
    assert "data_device has no effect" in caplog.text and "multi_view_min_dis has no effect" in caplog.text


def test_the_paper_preset_reconstructs_and_logs(paper_run):
    result = Reconstruction(paper_run)
    assert np.median(distance_to_surface(result.mesh.vertices)) < 0.02
    assert {"train_seconds", "peak_gpu_mb", "gaussians"} <= set(result.metrics)
    events = EventAccumulator(str(paper_run / "tensorboard")).Reload()
    losses = [f"loss/{name}" for name in ("l1", "dssim", "scale", "single_view", "normal", "rdc", "depth")]
    assert {*losses, "w/0000", "q/0000", "unreliable/0000", "train_psnr"} <= set(events.Tags()["scalars"])
    assert "anchors and target/0000" in events.Tags()["images"]
    assert 2 < events.Scalars("w/0001")[-1].value < 3, "the simulated prior is about 0.4 of the truth"
    assert events.Scalars("loss/l1")[-1].value < events.Scalars("loss/l1")[0].value / 2


def test_the_api_returns_results_in_the_users_frame(scene, tmp_path):
    def opacity_loss(rendering, inputs):
        return 0.1 * (1 - inputs.gaussians.opacities).mean()

    result = api.reconstruct(
        scene, tmp_path, iterations=10, mesh_formats=["glb"], losses={"opacity": opacity_loss}
    )
    assert np.median(distance_to_surface(result.mesh.vertices)) < 0.005
    camera = result.cameras["0001"]
    assert np.median(abs(render(camera, result.gaussians).depth.numpy() - trace(camera)[0])) < 0.01
    assert "opacity" in result.metrics["losses"] and (tmp_path / "mesh/tsdf_fusion_post.glb").exists()


def test_held_out_views_are_scored(tmp_path):
    save_scene(make_scene(9, 96, 72), tmp_path / "scene")
    assert vggs("train --eval --iterations 30 -s", tmp_path / "scene", "-m", tmp_path / "out") == 0
    assert vggs("render --skip_train -m", tmp_path / "out") == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["views"] == 7 and metrics["test_psnr"] > 15 and 0 < metrics["test_ssim"] < 1
    assert sorted(path.name for path in (tmp_path / "out/test/ours_30/renders").iterdir()) == [
        "0000.png",
        "0008.png",
    ]
    depth = np.load(tmp_path / "out/test/ours_30/renders_depth/0008.npy")
    assert np.median(abs(depth - trace(Reconstruction(tmp_path / "out").cameras["0008"])[0])) < 0.05
    assert not (tmp_path / "out/train").exists() and not (tmp_path / "out/mesh").exists()


@pytest.mark.parametrize(
    ("command", "broken"),
    [
        ("extract-mesh", "config.yaml"),
        ("extract-mesh", "cameras.json"),
        ("extract-mesh", "point_cloud/iteration_120/point_cloud.ply"),
        ("render --iteration 10", "point_cloud/iteration_10/point_cloud.ply"),
    ],
)
@pytest.mark.parametrize("harm", ["missing", "cut"])
def test_a_broken_run_file_is_named_in_one_line(paper_run, tmp_path, capsys, command, broken, harm):
    shutil.copytree(paper_run, tmp_path / "run")
    path = tmp_path / "run" / broken
    path.write_bytes(path.read_bytes()[: 9 if broken == "config.yaml" else 900])
    if harm == "missing":
        path.unlink()
    assert vggs(f"{command} --quiet -m", tmp_path / "run") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error:") and str(path) in line


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--iterations 2.5", "iterations must be a whole number"),
        ("--iterations 0 --preset paper", "iterations must be 1 or more"),
        ("--match_megapixels 0", "match_megapixels must be"),
        ("--voxel_size 0", "voxel_size must be more than 0"),
        ("--sh_degree 4", "sh_degree must be"),
        ("--adam_beta1 1", "adam_beta1 must be"),
        ("--weight_rcd 0", "unrecognized arguments: --weight_rcd"),
        ("--config nowhere.yaml", "nowhere.yaml"),
        ("-r 32", "too few"),
    ],
)
def test_bad_flags_give_one_line(scene, tmp_path, capsys, flags, said):
    assert vggs(f"train --quiet {flags} -s", scene, "-m", tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line


def test_help_imports_nothing_heavy():
    program = (
        "import contextlib, sys; from vggs.cli import main\n"
        f"for name in {list(COMMANDS)}:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "assert not {'torch', 'numba', 'scipy', 'cv2'} & set(sys.modules)"
    )
    result = script("-c", program)
    assert result.returncode == 0 and result.stdout.count("usage:") == len(COMMANDS), result.stderr


def test_every_setting_is_described_and_named_once():
    names = [name for group in GROUPS.values() for name in describe_fields(group)]
    assert sorted(names) == sorted(name for group in GROUPS.values() for name in group.__dataclass_fields__)
    assert len(names) == len(set(names))


def test_importing_beside_a_users_own_modules(tmp_path):
    for name in ("utils", "scene", "arguments"):
        (tmp_path / f"{name}.py").write_text("MINE = True")
    program = f"import sys; sys.path.append({str(ROOT)!r})\n"
    program += "import vggs.pipeline, utils, scene; assert utils.MINE and scene.MINE"
    assert script("-c", program, folder=tmp_path).returncode == 0


def test_edits_to_a_default_and_to_a_formula_take_effect(scene, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("vggs", "arguments", "scene", "utils", "gaussian_renderer", "submodules"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))

    def edit(name, old, new):
        text = (checkout / name).read_text()
        assert old in text
        (checkout / name).write_text(text.replace(old, new))

    def train(*flags):
        line = "-B -m vggs train --preset paper --iterations 3 --report off -s"
        return script(line, scene, "-m", tmp_path / "out", *flags, folder=checkout)

    assert train().returncode == 0
    first = Reconstruction(tmp_path / "out").gaussians
    edit("vggs/training/optimizer.py", "- change", "- 0.0 * change")
    assert "differs in the source code" in train().stderr
    edit("arguments/optimization.py", "start_opacity: float = 0.1", "start_opacity: float = 0.3")
    assert train("--overwrite").returncode == 0
    assert first.opacities.std() > 0.001
    assert Reconstruction(tmp_path / "out").gaussians.opacities.numpy() == pytest.approx(0.3)
