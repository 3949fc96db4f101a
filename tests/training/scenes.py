"""Trainers on a tiny generated scene."""

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene
from vggs.training.extensions import Extensions
from vggs.training.loop import Trainer
from vggs.training.start import round_gaussians
from vggs.training.views import stack_views

NO_EVENTS = {"geometry_from_iter": 1000, "anchor_interval": 500}


def make_trainer(device, losses=None, size=(37, 29), points=150, resize=None, surfaces=None, **overrides):
    """`overrides` are settings, and fields of `Extensions`."""
    added = {key: overrides.pop(key) for key in ("values", "densification", "cameras") if key in overrides}
    settings = resolve_settings({"preset": "paper", "iterations": 20, **NO_EVENTS, **overrides})
    scene = make_scene(3, *size, points=points)
    cameras = [resize(view) if resize else view.camera for view in scene.views]
    views = stack_views(scene.views, cameras, device, list(map(surfaces, cameras)) if surfaces else ())
    gaussians = round_gaussians(scene.points, scene.colors, settings.optimization.start_opacity, 3).to(device)
    return Trainer(gaussians, views, settings, Extensions(losses or {}, **added))


def trained(device, losses=None, **settings):
    trainer = make_trainer(device, losses, **settings)
    list(trainer.run())
    return trainer
