import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.runs.commands import ROOT, SHORT_PAPER, contents, vggs
from vggs.runs.claiming import locked
from vggs.runs.fingerprints import losses_fingerprint
from vggs.runs.folder import RunFolder

RESULTS = ("*.ply", "*.safetensors", "cameras.json")
RECIPES = {"paper": SHORT_PAPER, "default": "--prior stereo --iterations 60"}


def reconstruct(scene, folder, flags="--preset paper -r 2 --iterations 20"):
    return vggs(f"reconstruct {flags} --checkpoint_seconds 0 -s", scene, "-m", folder)


@pytest.mark.parametrize("recipe", RECIPES)
def test_stopping_before_each_write_ends_with_the_same_bytes(scene, tmp_path, monkeypatch, recipe):
    """Each attempt gets one file further than any before it, and is then interrupted."""
    assert reconstruct(scene, tmp_path / "unbroken", RECIPES[recipe]) == 0
    replace, allowed, attempts = Path.replace, 0, 0

    def interrupting(partial, target):
        nonlocal allowed
        allowed -= 1
        if allowed < 0:
            raise KeyboardInterrupt
        return replace(partial, target)

    monkeypatch.setattr(Path, "replace", interrupting)
    written = budget = None
    while status := reconstruct(scene, tmp_path / "broken", RECIPES[recipe]):
        assert status == 130 and attempts < 80
        now = contents(tmp_path / "broken", *RESULTS, "progress.json")
        budget = budget + 1 if now == written else 2
        written, allowed, attempts = now, budget, attempts + 1
    assert attempts > 8
    assert contents(tmp_path / "broken", *RESULTS) == contents(tmp_path / "unbroken", *RESULTS)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_process_is_resumed(scene, tmp_path, caplog, stop):
    flags, folder = f"{SHORT_PAPER} --iterations 300", tmp_path / "killed"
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
    assert "differs in iterations; add --overwrite" in capsys.readouterr().err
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
    assert capsys.readouterr().err.count("holds other files") == 2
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
        ("vggs.training.step.rgb_loss", torch.OutOfMemoryError("CUDA out of memory"), "GPU is out of memory"),
        ("vggs.training.step.rgb_loss", RuntimeError("Failed to find C compiler."), "install gcc"),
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


def test_an_added_loss_is_told_apart_by_the_values_that_it_uses():
    def weighted(weights):
        return {"mine": lambda rendering, inputs: (rendering.alpha * weights).mean()}

    weights = torch.ones(100, 100)
    before = losses_fingerprint(weighted(weights))
    assert losses_fingerprint(weighted(weights.clone())) == before
    weights[50, 50] = 2
    assert losses_fingerprint(weighted(weights)) != before
