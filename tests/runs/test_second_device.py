"""Whole reconstructions on a stand-in for a GPU."""

import runpy

import numpy as np
import pytest
import torch

import vggs as api
from tests.runs.commands import ROOT, SHORT_PAPER, vggs
from tests.runs.second_device import DEVICE, SecondDevice
from vggs.evaluation.synthetic import distance_to_surface, make_scene
from vggs.pipeline import Reconstruction
from vggs.scene.saving import save_scene


@pytest.fixture
def second_device(monkeypatch):
    monkeypatch.setattr("vggs.pipeline.choose_device", lambda name: DEVICE)
    with SecondDevice() as mode:
        yield mode


def test_it_refuses_what_a_gpu_would(second_device):
    there, here = torch.ones(3, device=DEVICE), torch.ones(3)
    assert (there[1:] * here[0]).device == here.to(DEVICE).device == there.new_zeros(1).device == DEVICE
    assert (there.cpu() + here).numpy().sum() == 6
    for fault in (lambda: there + here, lambda: torch.cat([here, there]), lambda: here[there.long()]):
        with pytest.raises(RuntimeError, match="mixes"):
            fault()
    for fault in ((there * 2).numpy, lambda: np.asarray(there.max(0).values)):
        with pytest.raises(TypeError, match="NumPy"):
            fault()


@pytest.mark.parametrize(
    "flags",
    [
        "--iterations 10",
        f"{SHORT_PAPER} --iterations 70 --prior stereo --use_depth_filter "
        "--min_start_points 9999 --dense_start_points 999",
    ],
    ids=["default", "paper"],
)
def test_every_stage(scene, tmp_path, second_device, flags):
    assert vggs(f"reconstruct {flags} --test_iterations 5 --mesh_formats glb -s", scene, "-m", tmp_path) == 0
    assert vggs("render -w --num_cluster 1 -m", tmp_path) == 0
    assert second_device.operations > 2000
    assert np.median(distance_to_surface(Reconstruction(tmp_path).mesh.vertices)) < 0.05


def test_photos_alone_with_every_example(tmp_path, second_device):
    added = {"losses": {}}
    for path in (ROOT / "examples").glob("*.py"):
        part = runpy.run_path(str(path))["extensions"]()
        added |= part | {"losses": added["losses"] | part.get("losses", {})}
    save_scene(make_scene(3, 320, 240), tmp_path / "scene")
    settings = {"iterations": 6, "resolution": 4, "densify_from_iter": 0, "densification_interval": 3}
    result = api.reconstruct(tmp_path / "scene/images", tmp_path / "out", prior="stereo", **settings | added)
    assert len(result.mesh.faces) > 1000
