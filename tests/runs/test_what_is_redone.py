"""A stage is redone when its own inputs change, and no sooner."""

import importlib
import shutil
import sys

import pytest
import torch

import vggs as api
from tests.runs.commands import ROOT, script, vggs
from vggs.arguments.scene import SceneParams
from vggs.pipeline import Reconstruction
from vggs.runs.fingerprints import object_fingerprint
from vggs.scene.loading import load_scene
from vggs.utils.errors import VggsError

BEFORE_TRAINING = {"cameras", "priors", "surfaces"}


def stages_run(folder):
    return set(Reconstruction(folder).metrics["stage_seconds"])


@pytest.mark.parametrize(
    "recipe", ["--prior stereo --iterations 5", "--prior stereo --iterations 5 --preset paper"]
)
def test_overwriting_trains_again_and_repeats_nothing_before_that(scene, tmp_path, recipe):
    def train(flags=""):
        assert vggs(f"train {recipe} --report off {flags} -s", scene, "-m", tmp_path) == 0
        return stages_run(tmp_path)

    assert len(train() & BEFORE_TRAINING) == 2
    for flags in ("", "--weight_depth 3", "-r 2"):
        again = train(f"--overwrite {flags}")
        assert "train" in again and not again & BEFORE_TRAINING
    assert len(train("--overwrite --match_neighbours 1") & BEFORE_TRAINING) == 1


def test_the_network_is_not_run_again_for_other_cameras_or_masks(scene, tmp_path, monkeypatch):
    scene, calls = shutil.copytree(scene, tmp_path / "scene"), []
    views = load_scene(scene, SceneParams()).views
    monkeypatch.setattr("vggs.runs.preparation.run_network", lambda *_: calls.append(1) or views)
    for flags in ("", "--min_points 7", "--weight_depth 1", "--vggt_size 140"):
        line = f"train --prior vggt --iterations 1 --report off --overwrite {flags} -s"
        assert vggs(line, scene, "-m", tmp_path / "out") == 0
        shutil.rmtree(scene / "mask", ignore_errors=True)
        assert len(calls) == 1 + ("vggt_size" in flags)


PROGRAM = """
import json, sys
from pathlib import Path
from vggs.arguments import Settings
from vggs.runs import fingerprints, recipe

def inputs():
    for cached in (fingerprints.code_fingerprint, fingerprints._module_code, fingerprints._imported_by):
        cached.cache_clear()
    stages = vars(recipe.Recipe.of(Settings(), "", ""))
    return {"network": recipe.network_inputs(Settings()), **stages, "mesh": recipe.mesh_inputs(Settings(), 1)}

for file, addition in zip(sys.argv[1::2], sys.argv[2::2]):
    before = inputs()
    Path(file).write_text(addition + "\\n" + Path(file).read_text())
    print(*(stage for stage, now in inputs().items() if now != before[stage]))
"""
EDITS = {
    ("vggs/meshing/extract.py", "# A remark."): "",
    ("vggs/training/step.py", "# A remark."): "",
    ("vggs/meshing/marching.py", "X = 1"): "mesh",
    ("vggs/method/losses.py", "X = 1"): "training",
    ("vggs/surfaces/calibration.py", "X = 1"): "surfaces training",
    ("vggs/cameras/settling.py", "X = 1"): "cameras priors surfaces training",
    ("vggs/priors/vggt/heads.py", "X = 1"): "network cameras priors surfaces training",
    ("vggs/report/page.py", "X = 1"): "",
}


def test_an_edit_reaches_the_stages_that_run_that_code(tmp_path):
    for name in ("vggs", "arguments", "scene", "utils", "gaussian_renderer", "submodules"):
        shutil.copytree(ROOT / name, tmp_path / name)
    result = script("-c", PROGRAM, *(word for edit in EDITS for word in edit), folder=tmp_path)
    assert dict(zip(EDITS, result.stdout.splitlines(), strict=False)) == EDITS, result.stderr


@pytest.mark.parametrize(
    "use",
    [
        "from my_helpers import outer\ndef loss(rendering, inputs): return outer(rendering)",
        "import my_helpers\ndef loss(rendering, inputs): return my_helpers.outer(rendering)",
        "def loss(rendering, inputs):\n    from my_helpers import outer\n    return outer(rendering)",
        "import functools, my_helpers\nloss = functools.partial(my_helpers.Loss().method)",
        "import my_helpers\nloss = my_helpers.Loss()",
    ],
)
def test_an_edit_to_a_helper_of_an_added_loss_is_noticed(tmp_path, monkeypatch, use):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_loss.py").write_text(use)

    def fingerprint(weight, remark=""):
        (tmp_path / "my_helpers.py").write_text(
            f"{remark}\nimport torch\n@torch.enable_grad()\ndef inner(x): return {weight} * x\n"
            "def outer(rendering): return inner(rendering.alpha).mean()\n"
            "class Loss(torch.nn.Module):\n"
            "    def method(self, rendering, inputs): return outer(rendering)\n    forward = method\n"
        )
        for name in ("my_helpers", "my_loss"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return object_fingerprint({"mine": importlib.import_module("my_loss").loss})

    assert fingerprint(1) == fingerprint(1, "# A remark.\n") != fingerprint(2)


def test_an_added_loss_is_told_apart_by_the_values_that_it_uses(scene, tmp_path):
    def weighted(weights):
        return {"mine": lambda rendering, inputs: (rendering.alpha[:90, :90] * weights).mean()}

    weights, settings = torch.ones(90, 90), {"iterations": 2, "report": False, "device": "cpu"}
    api.reconstruct(scene, tmp_path, losses=weighted(weights), **settings)
    api.reconstruct(scene, tmp_path, losses=weighted(weights.clone()), **settings)
    weights[50, 50] = 2
    with pytest.raises(VggsError, match="differs in the added losses"):
        api.reconstruct(scene, tmp_path, losses=weighted(weights), **settings)
