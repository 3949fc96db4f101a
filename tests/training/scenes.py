"""Trainers on a tiny generated scene."""

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene
from vggs.training.loop import Trainer
from vggs.training.start import round_gaussians
from vggs.training.state import TrainingState
from vggs.training.views import stack_views


def make_trainer(device, losses=None, size=(37, 29), points=150, cameras=None, **overrides):
    settings = resolve_settings({"preset": "paper", "iterations": 20, **overrides})
    scene = make_scene(3, *size, points=points)
    views = stack_views(
        scene.views, [(cameras or (lambda view: view.camera))(view) for view in scene.views], device
    )
    gaussians = round_gaussians(scene.points, scene.colors, settings.optimization.start_opacity, 3).to(device)
    state = TrainingState.begin(gaussians, len(views), settings.optimization.iterations, len(losses or {}))
    return Trainer(state, views, settings, losses or {})
