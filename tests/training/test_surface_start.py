from dataclasses import replace

import numpy as np
import pytest
import torch

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene, orbit_camera, trace
from vggs.gaussian_renderer import render
from vggs.meshing.rendered_depth import corrected_depth
from vggs.scene.camera import Frame
from vggs.scene.surface import Surface, resample_surface
from vggs.scene.views import View
from vggs.training.extensions import Extensions
from vggs.training.loop import Trainer
from vggs.training.surface_start import surface_gaussians
from vggs.training.views import stack_views


def true_surface(camera, device="cpu"):
    depth, normal = (torch.tensor(np.float32(each), device=device) for each in trace(camera))
    return Surface(camera, depth, normal.permute(2, 0, 1), torch.ones_like(depth))


def test_discs_render_the_surface_that_they_start_on(device):
    scene = make_scene(3, 320, 240)
    cameras = [view.camera for view in scene.views]
    surfaces = [true_surface(camera, device) for camera in cameras]
    gaussians = surface_gaussians(
        stack_views(scene.views, cameras, device), surfaces, resolve_settings({}).optimization, 0
    )
    assert len(gaussians) < 0.9 * 3 * 128 * 96, "what several views see is not covered by each"
    for surface in surfaces:
        maps = render(surface.camera, gaussians)
        assert maps.alpha.quantile(0.01) > 0.5 and maps.alpha.median() > 0.85
        assert (maps.depth - surface.depth).abs().quantile(0.8) < 0.3 * 2.6 / surface.camera.fx
        assert (maps.depth_normal * surface.normal / maps.alpha).sum(0).nanmedian() > 0.999


def test_resampling_follows_each_plane():
    camera = make_scene(1).views[0].camera
    resampled, truth = (
        resample_surface(true_surface(camera), camera.reduced(2)),
        true_surface(camera.reduced(2)),
    )
    assert (resampled.depth - truth.depth).abs().median() < 1e-5


def test_every_pixel_is_shown_and_the_surroundings_take_few_discs():
    camera = orbit_camera(0, 160, 120, elevation_deg=20)
    surface, image = true_surface(camera), np.full((120, 160, 3), 128, np.uint8)
    surface.depth[:30] = 0
    views = stack_views([View("a", camera, image)], [camera], "cpu", [surface])
    gaussians = surface_gaussians(views, [surface], resolve_settings({}).optimization, 0)
    assert render(camera, gaussians).alpha[4:-4, 4:-4].min() > 0.7
    columns, rows = camera.project(gaussians.means.numpy())[0].T
    # Two regions of 1600 pixels: of the sky, and of the subject.
    assert (rows < 10).sum() < 0.1 * ((abs(rows - 70) < 20) & (abs(columns - 80) < 20)).sum()


def test_training_mends_a_surface_that_is_off():
    """All three views agree on a surface that is a pixel's width too high; only the photos know better."""
    scene = make_scene(3, 160, 120)
    cameras, lift, surfaces = [view.camera for view in scene.views], 2.6 / 288, []
    for camera in cameras:
        lowered = Frame((0, 0, lift)).camera_from_user(camera)
        surfaces.append(replace(true_surface(lowered), camera=camera))
    settings, views = resolve_settings({}), stack_views(scene.views, cameras, "cpu", surfaces)
    trainer = Trainer(
        surface_gaussians(views, surfaces, settings.optimization, 0), views, settings, Extensions()
    )
    list(trainer.run())
    rendered, truth = render(cameras[1], trainer.state.gaussians).depth, true_surface(cameras[1]).depth
    before, after = surfaces[1].depth, corrected_depth(surfaces[1].depth, rendered, cameras[1], 3)
    errors = [(depth - truth)[scene.views[1].mask].abs().median() for depth in (before, after)]
    assert errors[1] < 0.75 * errors[0]


def test_the_correction_keeps_detail_outlines_and_holes():
    camera = orbit_camera(0, 64, 48)
    depth = 2 + 0.005 * torch.rand(48, 64, generator=torch.Generator().manual_seed(0))
    depth[:, 40:], depth[:8] = 3, 0
    rendered = torch.full_like(depth, 2.0125)
    corrected = corrected_depth(depth, rendered, camera, 3)
    assert (corrected - depth)[16:, :32].numpy() == pytest.approx(0.01, abs=0.0015)
    assert not corrected[:8].any() and torch.equal(corrected[8:, 48:], depth[8:, 48:])
