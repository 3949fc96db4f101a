import errno
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from tests.runs.commands import ROOT, SHORT_PAPER, contents, vggs
from vggs.pipeline import Reconstruction
from vggs.runs.claiming import locked
from vggs.runs.folder import RunFolder
from vggs.runs.record import Record

RESULTS = ("*.ply", "*.safetensors", "cameras.json")
RECIPES = {"paper": SHORT_PAPER, "default": "--prior stereo --iterations 60"}
QUICK = "--iterations 5"


def reconstruct(scene, folder, flags="--preset paper -r 2 --iterations 20"):
    return vggs(f"reconstruct {flags} --checkpoint_seconds 0 -s", scene, "-m", folder)


@pytest.mark.parametrize("recipe", RECIPES)
def test_stopping_before_each_write_ends_with_the_same_bytes(scene, tmp_path, monkeypatch, recipe):
    """Each attempt may write one file more than the one before it, and is then interrupted."""
    assert reconstruct(scene, tmp_path / "unbroken", RECIPES[recipe]) == 0
    replace, allowed, attempts = Path.replace, 0, 0

    def interrupting(partial, target):
        nonlocal allowed
        allowed -= 1
        if allowed < 0:
            raise KeyboardInterrupt
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", interrupting)
    while status := reconstruct(scene, tmp_path / "broken", RECIPES[recipe]):
        assert status == 130 and attempts < 80
        allowed = attempts = attempts + 1
    assert attempts > 8 and not contents(tmp_path / "broken", "*kept*", ".partial*")
    assert contents(tmp_path / "broken", *RESULTS) == contents(tmp_path / "unbroken", *RESULTS)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_process_is_resumed(scene, tmp_path, caplog, stop):
    flags, folder = f"{SHORT_PAPER} --iterations 200", tmp_path / "killed"
    words = [*flags.split(), "--checkpoint_seconds", "0", "--device", "cpu", "-s", scene, "-m", folder]
    with subprocess.Popen([sys.executable, "-m", "vggs", "reconstruct", *words], cwd=ROOT) as process:
        while not (folder / "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
    assert process.returncode in (-signal.SIGKILL, 130)
    assert reconstruct(scene, folder, flags) == reconstruct(scene, tmp_path / "unbroken", flags) == 0
    assert "going on from step" in caplog.text
    assert contents(folder, *RESULTS) == contents(tmp_path / "unbroken", *RESULTS)


def test_finished_stages_are_skipped_and_stale_ones_never_reused(scene, tmp_path, capsys):
    scene, folder = shutil.copytree(scene, tmp_path / "scene"), tmp_path / "run"
    assert reconstruct(scene, folder) == 0
    (folder / "notes.md").write_text("mine")
    first, times = (
        contents(folder, *RESULTS),
        {path: path.stat().st_mtime_ns for path in folder.rglob("*.ply")},
    )
    assert reconstruct(scene, folder) == 0
    assert times == {path: path.stat().st_mtime_ns for path in times}

    assert reconstruct(scene, folder, "--preset paper -r 2 --iterations 10") == 1
    assert "differs in iterations" in capsys.readouterr().err
    shutil.copy(scene / "depth_vggt/0000_pred.npy", scene / "depth_vggt/0001_pred.npy")
    assert reconstruct(scene, folder) == 1
    assert "differs in the input files" in capsys.readouterr().err
    assert reconstruct(tmp_path / "mistyped", folder, "--overwrite") == 1
    assert contents(folder, *RESULTS) == first

    assert reconstruct(scene, folder, "--preset paper -r 2 --iterations 10 --overwrite") == 0
    assert not (folder / "point_cloud/iteration_20").exists() and (folder / "notes.md").exists()
    trained = contents(folder, "point_cloud.ply"), contents(folder / "mesh")
    assert reconstruct(scene, folder, "--preset paper -r 2 --iterations 10 --voxel_size 0.05") == 0
    assert contents(folder, "point_cloud.ply") == trained[0] and contents(folder / "mesh") != trained[1]


def test_other_files_and_busy_folders_are_refused(scene, tmp_path, capsys):
    (tmp_path / "mesh").mkdir()
    (tmp_path / "mesh/mine.ply").write_text("mine")
    assert reconstruct(scene, tmp_path, "--overwrite") == reconstruct(scene, scene) == 1
    assert re.search("holds other files.*lies where the run", capsys.readouterr().err, re.DOTALL)
    assert contents(tmp_path) == {"mesh/mine.ply": b"mine"}
    with locked(RunFolder(tmp_path / "busy")):
        assert reconstruct(scene, tmp_path / "busy") == 1
    assert "another process" in capsys.readouterr().err


def test_a_moved_run_opens_without_its_scene(scene, tmp_path):
    scene = shutil.copytree(scene, tmp_path / "scene")
    assert reconstruct(scene, tmp_path / "run", "--iterations 5") == 0
    moved, mesh = (tmp_path / "run").rename(tmp_path / "moved"), contents(tmp_path / "moved/mesh")
    shutil.rmtree(scene)
    shutil.rmtree(moved / "mesh")
    assert vggs("extract-mesh -m", moved) == vggs("render -m", moved) == 0
    assert contents(moved / "mesh") == mesh


@pytest.mark.parametrize(
    ("place", "error", "said"),
    [
        (
            "plyfile.PlyData.write",
            OSError(errno.ENOSPC, "No space left on device"),
            "point_cloud.ply: No space left",
        ),
        (
            "vggs.training.fused_rgb.rgb_loss",
            torch.OutOfMemoryError("CUDA out of memory"),
            "GPU is out of memory",
        ),
    ],
)
def test_a_failing_machine_gives_one_line_and_no_broken_file(
    scene, tmp_path, monkeypatch, capsys, place, error, said
):
    def fail(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(place, fail)
        assert reconstruct(scene, tmp_path) == 1
    assert said in capsys.readouterr().err.splitlines()[-1]
    assert not contents(tmp_path, "*.ply", ".partial*")
    assert reconstruct(scene, tmp_path) == 0


@pytest.fixture(scope="module")
def finished(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    assert reconstruct(scene, folder, f"{QUICK} --mesh_formats obj") == vggs("render -m", folder) == 0
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_a_scene_where_the_run_writes_is_refused(scene, tmp_path, capsys):
    assert reconstruct(scene, tmp_path, "-r 32") == 1
    shutil.rmtree(tmp_path / "scene")
    photos = contents(shutil.copytree(scene, tmp_path / "scene"))
    (tmp_path / "link").symlink_to(tmp_path / "scene")
    for source in ("scene", "link", "scene/images"):
        assert reconstruct(tmp_path / source, tmp_path, f"{QUICK} --overwrite") == 1
        assert "where the run" in capsys.readouterr().err
    # Nor does a run on another scene take them for its own.
    assert reconstruct(scene, tmp_path, f"{QUICK} --overwrite") == 0
    assert photos.items() <= contents(tmp_path / "scene").items()


def test_overwriting_removes_what_the_run_wrote_and_nothing_else(scene, run):
    mine = [
        "mesh/cleaned.ply",
        "mesh/results.json",
        "scene/a.jpg",
        "tensorboard/mine",
        "train/ours_5/renders/x.png",
    ]
    edited = [
        "mesh/tsdf_fusion_post.obj",
        "point_cloud/iteration_5/point_cloud.ply",
        "mesh/tsdf_fusion_post.ply",
    ]
    for name in mine + edited:
        (run / name).write_text(name)
    assert reconstruct(scene, run, "--iterations 6 --overwrite") == 0
    kept = {name: name for name in mine + edited[:2]} | {"mesh/tsdf_fusion_post.kept-1.ply": edited[2]}
    assert {name: (run / name).read_text() for name in kept} == kept
    assert (
        list(contents(run / "train")) == ["ours_5/renders/x.png"] and len(contents(run / "tensorboard")) == 2
    )
    assert len(Reconstruction(run).mesh.faces) and len(Reconstruction(run).gaussians)
    assert not (run / "replacement").exists()


def test_the_old_result_stays_if_its_replacement_fails(scene, run, tmp_path):
    before, copies = contents(run), tmp_path / "copies"
    copies.mkdir()
    for name in "abc":
        shutil.copy(scene / "images/0000.png", copies / f"{name}.png")
    assert reconstruct(copies, run, "--overwrite") == 1
    assert reconstruct(scene, run, f"{QUICK} --overwrite --max_depth 0.01") == 1
    assert before.items() <= contents(run).items()


def test_a_replacement_that_is_stopped_anywhere_leaves_one_whole_run(scene, run, tmp_path, monkeypatch):
    """Each attempt is stopped at a later write than the one before."""
    flags, replace, old = (
        "--iterations 6 --tensorboard off --report off",
        Path.replace,
        contents(run, *RESULTS),
    )
    assert reconstruct(scene, tmp_path / "new", flags) == 0
    new, seen = contents(tmp_path / "new", *RESULTS), []

    def interrupting(partial, target):
        nonlocal allowed
        allowed -= Record(RunFolder(folder / "replacement")).is_complete
        if allowed < 0:
            raise KeyboardInterrupt
        return replace(partial, target)

    with monkeypatch.context() as patch:
        patch.setattr(Record, "replace_by", Mock(side_effect=KeyboardInterrupt))
        assert reconstruct(scene, run, f"{flags} --overwrite") == 130
    assert old.items() <= contents(run, *RESULTS).items()
    for writes in range(18):
        folder, allowed = shutil.copytree(run, tmp_path / str(writes)), writes
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", interrupting)
            Reconstruction(folder)
        seen.append(allowed < 0)
        assert Reconstruction(folder).metrics["steps"] == 6
        assert contents(folder, *RESULTS) == new != old and not (folder / "train").exists()
    assert sum(seen) > 8 and not seen[-1]


@pytest.mark.parametrize("flags", [f"{QUICK} --mesh_formats obj", "--iterations 6"])
def test_an_interrupted_replacement_goes_on_without_overwrite(scene, run, monkeypatch, caplog, flags):
    with monkeypatch.context() as patch:
        patch.setattr("vggs.pipeline.make_mesh", Mock(side_effect=KeyboardInterrupt))
        assert reconstruct(scene, run, f"{flags} --overwrite") == 130
    assert reconstruct(scene, run, flags) == 0
    assert (
        "already trained" in caplog.text
        and not (run / "replacement").exists()
        and not (run / "train").exists()
    )


def test_a_mesh_whose_training_files_are_gone_is_still_a_result(scene, run, capsys):
    shutil.rmtree(run / "point_cloud")
    for name in ("checkpoint.safetensors", "surfaces.safetensors", "mesh/tsdf_fusion.ply"):
        (run / name).unlink()
    mesh = contents(run / "mesh")
    assert reconstruct(scene, run, "--iterations 6") == 1
    assert "differs in iterations" in capsys.readouterr().err
    assert reconstruct(scene, run, f"{QUICK} --mesh_formats obj") == 0
    assert contents(run / "mesh") == mesh and not (run / "point_cloud").exists()


def test_deleted_masks_come_from_the_scene_or_stop_the_meshing(run, tmp_path, capsys):
    shutil.rmtree(run / "scene")
    mesh = contents(run / "mesh")
    assert vggs("extract-mesh -m", run) == 0 and contents(run / "mesh") == mesh
    assert vggs("extract-mesh -m", run, "-s", tmp_path / "gone") == 1 and contents(run / "mesh") == mesh
    assert "0000.png is missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["mesh/tsdf_fusion_post.ply", "mesh/tsdf_fusion_post.obj", "report.html", "metrics.json"]
)
def test_a_truncated_result_is_made_again(scene, run, name):
    whole = (run / name).read_bytes()
    (run / name).write_bytes(whole[:200])
    assert reconstruct(scene, run, f"{QUICK} --mesh_formats obj") == 0
    assert (
        (run / name).read_bytes() == whole if name.startswith("mesh") else (run / name).stat().st_size > 300
    )


@pytest.mark.parametrize("name", ["progress.json", "config.yaml"])
def test_a_truncated_record_is_named_and_can_be_overwritten(scene, run, name, capsys):
    (run / name).write_bytes((run / name).read_bytes()[:9])
    assert reconstruct(scene, run, QUICK) == 1 and name in capsys.readouterr().err
    assert reconstruct(scene, run, "--iterations 6 --overwrite") == 0
    assert RunFolder(run).saved_iterations() == [6] and not contents(run, "*kept*")


def test_a_record_cannot_name_files_outside_its_run(scene, run, tmp_path):
    (tmp_path / "mine").write_text("mine")
    record = json.loads((run / "progress.json").read_text())
    record["stages"]["mesh"]["files"]["../mine"] = ["*"]
    (run / "progress.json").write_text(json.dumps(record))
    assert reconstruct(scene, run, f"{QUICK} --overwrite") == 0 and (tmp_path / "mine").exists()
