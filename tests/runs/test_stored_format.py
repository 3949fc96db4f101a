"""Run folders that earlier releases wrote must open whole. Never regenerate the samples."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests.runs.commands import contents, vggs
from vggs.arguments.resolve import resolve_settings
from vggs.pipeline import Reconstruction
from vggs.runs.folder import RunFolder
from vggs.training.state import load_checkpoint

SAMPLES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("version", ["format_1", "format_2"])
def test_every_format_opens(tmp_path, version, preset):
    folder = RunFolder(shutil.copytree(SAMPLES.with_name(version) / preset, tmp_path / "run"))
    stored = Reconstruction(folder.path)
    assert list(stored.cameras) == ["0000", "0001"]
    assert (len(stored.gaussians), len(stored.mesh.faces)) == (
        stored.metrics["gaussians"],
        stored.metrics["triangles"],
    )

    state = load_checkpoint(folder.checkpoint, torch.device("cpu"))
    assert state.step == 40 and state.loss_curves([])["l1"].all()
    assert bool(state.anchors) == (preset == "paper")
    np.testing.assert_allclose(
        folder.read_cameras().frame.to_user(state.gaussians.means.numpy()), stored.gaussians.means, atol=1e-5
    )

    folder.mesh.unlink()
    assert vggs("extract-mesh -m", folder.path) == vggs("render -m", folder.path) == 0
    distances = KDTree(Reconstruction(folder.path).mesh.vertices).query(stored.mesh.vertices)[0]
    assert np.median(distances) < 0.06, "within a voxel of the stored mesh"


def test_replacing_a_run_of_format_1_removes_its_files_and_no_others(scene, tmp_path):
    folder = shutil.copytree(SAMPLES / "default", tmp_path / "run")
    mine = {
        "mesh/cleaned.ply": b"1",
        "scene/mask/other.png": b"2",
        "point_cloud/iteration_40/notes.txt": b"3",
    }
    for name, content in mine.items():
        (folder / name).write_bytes(content)
    before = contents(folder)
    assert vggs("reconstruct --iterations 5 -s", scene, "-m", folder) == 1
    assert before.items() <= contents(folder).items()
    assert vggs("reconstruct --iterations 5 --overwrite -s", scene, "-m", folder) == 0
    assert mine.items() <= contents(folder).items() and not contents(folder, "*kept*")
    assert RunFolder(folder).saved_iterations() == [5]


def test_a_run_with_other_settings_than_this_versions_opens(tmp_path, caplog):
    folder = RunFolder(shutil.copytree(SAMPLES / "paper", tmp_path / "run"))
    lines = [
        line for line in folder.config.read_text().splitlines() if not line.startswith(("report", "topk"))
    ]
    folder.config.write_text(
        "\n".join([*lines, "weight_of_mine: 3"]).replace("preset: paper", "preset: mine")
    )
    assert vggs("extract-mesh -m", folder.path) == 0
    assert "weight_of_mine" in caplog.text
    assert resolve_settings({}, folder.config).optimization.iterations == 40


def test_a_later_format_is_refused(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("format_version: 3")
    assert vggs("extract-mesh -m", tmp_path) == 1
    assert "has format 3" in capsys.readouterr().err
