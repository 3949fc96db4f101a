"""Each file in examples/, through the public API."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch
from plyfile import PlyData
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

import vggs
from tests.runs.commands import ROOT, contents
from tests.training.scenes import make_trainer, trained
from tests.training.watching import assert_fits_a_graph
from vggs.evaluation.synthetic import make_scene
from vggs.method.pinhole import rigid_motion
from vggs.runs import training_stage
from vggs.scene.saving import save_scene
from vggs.training.extensions import GaussianValue
from vggs.utils.errors import VggsError

NAMES = sorted(path.stem for path in (ROOT / "examples").glob("*.py"))
SHORT = {
    **{"preset": "paper", "iterations": 150, "geometry_from_iter": 50, "anchor_interval": 50},
    **{"densify_from_iter": 20, "densification_interval": 30, "report": False, "tensorboard": False},
}


def extensions(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["extensions"]()


@pytest.fixture(scope="module")
def scene():
    return make_scene(3, 96, 72, points=5000)


def reconstruct(scene, folder, added, **settings):
    if not (folder / "scene").exists():
        save_scene(scene, folder / "scene")
    return vggs.reconstruct(folder / "scene", folder / "out", **SHORT | settings | added)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_short_and_stays_inside_the_graph(name, monkeypatch):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < 40
    assert_fits_a_graph(make_trainer("cpu", **extensions(name)), monkeypatch)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", NAMES)
def test_it_is_captured(name):
    stepper = trained("cuda", **extensions(name), densify_from_iter=5, densification_interval=6).stepper
    assert stepper.use_graphs and stepper.captures


def test_the_multi_view_loss_brings_the_views_into_agreement(scene, tmp_path):
    (loss,) = extensions("multi_view_loss")["losses"].values()
    ends = []
    for losses in ({"seen": loss}, {"seen": lambda *given: loss(*given).detach()}):
        torch.manual_seed(0)
        result = reconstruct(scene, tmp_path, {"losses": losses}, overwrite=True)
        ends.append(float(load_file(result.folder / "checkpoint.safetensors")["history"][-30:, -1].mean()))
    assert 0 < ends[0] < 0.9 * ends[1]


def test_a_value_follows_densification_into_the_files(scene, tmp_path):
    result = reconstruct(scene, tmp_path, extensions("gaussian_value"))
    values = result.gaussians.values["error"]
    assert len(values) == len(result.gaussians) != 5000
    assert 0 < values.median() < 0.07 and values.std() > 0.002, "it began at 0.1, and the error is small"
    stored = PlyData.read(result.folder / "point_cloud/iteration_150/point_cloud.ply")["vertex"]
    assert np.array_equal(stored["value_error_0"], values[:, 0])
    assert torch.equal(load_file(result.folder / "checkpoint.safetensors")["values.error"][0], values)


def test_children_inherit_their_parents_values():
    values = {"tag": GaussianValue(channels=2)}
    trainer = make_trainer("cpu", values=values, densify_from_iter=0, densification_interval=1, iterations=2)
    trainer.state.gaussians.values["tag"].copy_(trainer.state.gaussians.harmonics[:, 0, :2])
    list(trainer.run())
    gaussians = trainer.state.gaussians
    assert len(gaussians) > 150 and torch.equal(gaussians.values["tag"], gaussians.harmonics[:, 0, :2])


def test_the_network_learns_that_one_photo_is_darker(scene, tmp_path):
    views = [
        replace(view, image=view.image // 3 * 2) if view.name == "0001" else view for view in scene.views
    ]
    added = extensions("appearance_network")
    reconstruct(replace(scene, views=views), tmp_path, added)
    appearance = added["losses"]["appearance"]
    first, darker, last = appearance.network(appearance.codes).mean(1).exp().tolist()
    assert darker / first == pytest.approx(2 / 3, abs=0.08) and last / first == pytest.approx(1, abs=0.08)


def test_a_strategy_replaces_the_papers(scene, tmp_path):
    result = reconstruct(scene, tmp_path, extensions("densification_rule"), opacity_cull_threshold=0)
    assert len(result.gaussians) == pytest.approx(5000 * 1.05**4, abs=4)


def test_learnt_poses_undo_a_turn_and_reach_the_results(scene, tmp_path):
    turn = rigid_motion(torch.tensor([0.006, 0, 0]).double(), torch.zeros(3).double()).numpy()
    assert turn[:3, :3] == pytest.approx(Rotation.from_rotvec([0.006, 0, 0]).as_matrix(), abs=1e-7)
    true = scene.views[1].camera
    turned = replace(scene.views[1], camera=replace(true, world_to_camera=turn @ true.world_to_camera))
    result = reconstruct(
        replace(scene, views=[scene.views[0], turned, scene.views[2]]), tmp_path, extensions("learnt_poses")
    )

    def error_px(camera):
        return np.abs(camera.project(scene.points)[0] - true.project(scene.points)[0]).mean()

    assert error_px(result.cameras["0001"]) < 0.6 * error_px(turned.camera)


def test_all_that_is_added_resumes_exactly(scene, tmp_path, monkeypatch):
    def added():
        parts = [extensions(name) for name in NAMES if name != "multi_view_loss"]
        merged = {key: value for part in parts for key, value in part.items()}
        return merged | {
            "losses": {name: loss for part in parts for name, loss in part.get("losses", {}).items()}
        }

    settings, save = (
        {"iterations": 70, "checkpoint_seconds": 0, "device": "cpu"},
        training_stage.save_checkpoint,
    )

    def stop_at_50(path, state, views):
        if state.step > 50:
            raise KeyboardInterrupt
        save(path, state, views)

    reconstruct(scene, tmp_path / "unbroken", added(), **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training_stage, "save_checkpoint", stop_at_50)
        reconstruct(scene, tmp_path / "broken", added(), **settings)
    reconstruct(scene, tmp_path / "broken", added(), **settings)
    results = [contents(tmp_path / name / "out", "*.ply", "*.safetensors") for name in ("broken", "unbroken")]
    assert results[0] == results[1]


def test_a_plain_function_may_have_parameters_too():
    level = torch.nn.Parameter(torch.zeros(()))
    trained("cpu", {"level": lambda rendering, inputs: (level - 1) ** 2}, added_lr=0.01)
    assert level.item() == pytest.approx(0.19, abs=0.01)


def test_names_that_would_collide_are_refused():
    with pytest.raises(VggsError, match="has a loss named depth"):
        make_trainer("cpu", {"depth": print})
    with pytest.raises(VggsError, match="name of letters"):
        make_trainer("cpu", values={"a b": GaussianValue()})
