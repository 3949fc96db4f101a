"""Run folders that earlier releases wrote must open whole. Never regenerate the samples."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests.runs.commands import vggs
from vggs.pipeline import Reconstruction
from vggs.runs.folder import RunFolder
from vggs.training.state import load_checkpoint

SAMPLES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_format_1_opens(tmp_path, preset):
    folder = RunFolder(shutil.copytree(SAMPLES / preset, tmp_path / "run"))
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
        folder.read_rig().frame.to_user(state.gaussians.means.numpy()), stored.gaussians.means, atol=1e-5
    )

    folder.mesh.unlink()
    assert vggs("extract-mesh -m", folder.path) == vggs("render -m", folder.path) == 0
    distances = KDTree(Reconstruction(folder.path).mesh.vertices).query(stored.mesh.vertices)[0]
    assert np.median(distances) < 0.06, "within a voxel of the stored mesh"


def test_a_later_format_is_refused(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("format_version: 2")
    assert vggs("extract-mesh -m", tmp_path) == 1
    assert "has format 2" in capsys.readouterr().err
