"""What is written in vggs/method/ is what trains."""

import json
import shutil

import pytest
import torch

from tests.runs.commands import ROOT, script
from tests.training.scenes import make_trainer, trained
from tests.training.watching import assert_fits_a_graph
from vggs.evaluation.synthetic import make_scene, trace
from vggs.method import losses
from vggs.scene.surface import Surface
from vggs.training.history import StepLog
from vggs.training.objective import TERMS

LOSSES, NORMALS = "vggs/method/losses.py", ["single_view", "normal"]
EDITS = [
    (LOSSES, "(1 - lambda_dssim) * l1", "(1 - lambda_dssim) * l1**2", ["rgb"]),
    (LOSSES, "0.01**2, 0.03**2", "0.01**2, 0.3**2", ["rgb"]),
    (LOSSES, "SSIM_SIGMA = 5, 1.5", "SSIM_SIGMA = 3, 1.5", ["rgb"]),
    (LOSSES, "scales.min(1)", "scales.max(1)", ["scale"]),
    (LOSSES, "(depth_normal - normal).abs()", "(depth_normal - normal).square()", ["single_view"]),
    (LOSSES, "prior_normal).sum(0))", "prior_normal).sum(0).square())", ["normal"]),
    (LOSSES, "depth.detach().take(there)", "depth.take(there)", ["rdc"]),
    (LOSSES, "(depth - target).abs()", "(depth - target).abs().clamp(max=0.01)", ["depth"]),
    ("vggs/method/multi_view.py", "* (1 - ncc))", "* (1 - ncc) ** 2)", ["ncc"]),
    ("vggs/method/pinhole.py", "* alpha.detach()", "* alpha", NORMALS),
    ("vggs/training/fused_geometry.py", "weight * sign(error)", "weight * error", ["rdc", "depth"]),
    (LOSSES, '"""L_normal, on', '# A remark.\n    """The loss L_normal, on', []),
]
# Each edit is tried in one process, which forgets the package in between.
PROGRAM = """
import json, sys
from pathlib import Path

def outcome():
    edited = ("vggs.method", "vggs.training", "vggs.gaussian_renderer", "tests.")
    for name in [name for name in sys.modules if name.startswith(edited)]:
        parent, _, child = name.rpartition(".")
        vars(sys.modules.get(parent, sys)).pop(child, None)
        del sys.modules[name]
    from tests.training.scenes import trained
    trainer = trained("cpu", iterations=6, geometry_from_iter=1, anchor_interval=2, max_reprojection_error=9,
                      weight_ncc=0.1)
    return list(trainer.step.plain), trainer.state.packed

_, usual = outcome()
for file, old, new, _ in json.loads(sys.argv[1]):
    text = Path(file).read_text()
    assert text.count(old) == 1, old
    Path(file).write_text(text.replace(old, new))
    plain, packed = outcome()
    Path(file).write_text(text)
    print(json.dumps([plain, float((packed - usual)[:14].abs().mean())]))
"""


def test_each_edit_in_a_copy_is_what_trains(tmp_path):
    for name in ("vggs", "arguments", "scene", "utils", "gaussian_renderer", "submodules", "tests/training"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.pyc"))
    result = script("-B -c", PROGRAM, json.dumps(EDITS), folder=tmp_path)
    assert result.returncode == 0, result.stderr
    for (file, old, _, terms), line in zip(EDITS, result.stdout.splitlines(), strict=True):
        plain, change = json.loads(line)
        assert plain == terms, old
        # An edit to a kernel alone changes nothing: the plain definition runs.
        assert (change > 2e-5) == (bool(terms) and "method" in file), (old, change)
    assert result.stderr.count("edited, so running as plain PyTorch") == len(EDITS) - 1


def test_a_patched_loss_runs_too_and_is_named_once(monkeypatch, caplog):
    monkeypatch.setattr(losses, "scale_loss", lambda scales, in_view: scales.sum() * 0 + 7)
    assert (trained("cpu").state.loss_curves([])["scale"] == 7).all()
    assert caplog.messages == [
        "edited, so running as plain PyTorch and not as a fused kernel: the loss scale"
    ]


def test_the_plain_definitions_fit_in_a_graph(monkeypatch):
    monkeypatch.setattr("vggs.training.loop.fused_terms", lambda names: set())
    trainer = make_trainer("cpu", exposure_compensation=True, weight_ncc=1)
    assert list(trainer.step.plain) == list(TERMS)
    assert_fits_a_graph(trainer, monkeypatch)


@pytest.mark.parametrize("is_fused", [True, False])
def test_exposure_is_compensated_for_a_small_subject(monkeypatch, is_fused):
    """The Gaussians cover a fifth of each photo, and render it well."""
    from vggs.arguments.resolve import resolve_settings
    from vggs.training.extensions import Extensions
    from vggs.training.loop import Trainer
    from vggs.training.surface_start import surface_gaussians
    from vggs.training.views import stack_views

    if not is_fused:
        monkeypatch.setattr("vggs.training.loop.fused_terms", lambda names: set())
    scene, surfaces = make_scene(3, 96, 72), []
    for view in scene.views:
        depth, normal = (torch.tensor(each).float() for each in trace(view.camera))
        view.mask[:] = abs(view.camera.unproject(depth.numpy())[..., :2]).max(-1) < 0.3
        surfaces.append(Surface(view.camera, depth, normal.permute(2, 0, 1), torch.ones_like(depth)))
    settings = resolve_settings({"iterations": 30, "surface_spacing": 1})
    views = stack_views(scene.views, [view.camera for view in scene.views], "cpu", surfaces)
    assert views[0].maps.counted_share < 0.3
    trainer = Trainer(
        surface_gaussians(views, surfaces, settings.optimization, 0), views, settings, Extensions()
    )
    list(trainer.run())
    assert trainer.state.exposure[0].all()
    assert bool(StepLog.of(trainer.state.history).exposure_gradient.any()) == is_fused
