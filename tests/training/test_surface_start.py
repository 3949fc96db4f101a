import numpy as np
import torch

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene, trace
from vggs.gaussian_renderer import render
from vggs.meshing.rendered_depth import depth_for_fusion
from vggs.scene.surface import Surface, resample_surface
from vggs.training.start import surface_gaussians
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
    assert len(gaussians) < 0.9 * 3 * 160 * 120, "what several views see is not covered by each"
    for surface in surfaces:
        maps = render(surface.camera, gaussians)
        assert maps.alpha.min() > 0.5 and maps.alpha.quantile(0.05) > 0.999
        assert (maps.depth - surface.depth).abs().quantile(0.8) < 0.3 * 2.6 / surface.camera.fx
        assert (maps.depth_normal * surface.normal).sum(0).median() > 0.999


def test_resampling_follows_each_plane():
    camera = make_scene(1).views[0].camera
    resampled, truth = (
        resample_surface(true_surface(camera), camera.reduced(2)),
        true_surface(camera.reduced(2)),
    )
    assert (resampled.depth - truth.depth).abs().median() < 1e-5


def test_fusion_takes_the_render_but_not_across_an_edge_or_into_a_hole():
    surface = Surface(None, torch.tensor([2.0, 2, 2, 0]), None, torch.tensor([0.0, 1, 1, 0]))
    fused = depth_for_fusion(torch.tensor([2.01, 2.01, 2.5, 2]), surface, tolerance=0.01, hold=0.5)
    torch.testing.assert_close(fused, torch.tensor([2.01, 2.005, 2, 0]))
