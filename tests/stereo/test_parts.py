from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import harder_scenes
from tests.stereo.scenes import SCENE, error_px
from vggs.arguments.scene import SceneParams
from vggs.evaluation.synthetic import make_scene, orbit_camera, trace
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene
from vggs.stereo.alignment import align_to_points, fit_robustly
from vggs.stereo.extent import flood
from vggs.stereo.level import Level, Move
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import joined, normals, resized, with_slopes
from vggs.stereo.smoothing import solve
from vggs.utils.filters import dilated

seeded = settings(max_examples=20, derandomize=True, deadline=None)


@seeded
@given(st.floats(1e-3, 1e3), st.floats(-1, 1))
def test_the_fit_ignores_hidden_points(scale, shift):
    rng = np.random.default_rng(0)
    depth = rng.uniform(2, 4, 600)
    prior = (depth - shift) / scale
    depth[:360] += rng.uniform(0.2, 2, 360)
    fit = fit_robustly(prior, depth)
    assert (fit.alignment.w / scale, fit.alignment.q, fit.share) == pytest.approx((1, shift, 0.4), abs=0.01)


def test_points_at_one_depth_give_a_positive_scale():
    rng = np.random.default_rng(0)
    fit = fit_robustly(rng.normal(1, 0.002, 500), rng.normal(3, 0.005, 500))
    assert fit.convincing
    assert fit.alignment.w + fit.alignment.q == pytest.approx(3, abs=0.01)
    assert fit.alignment.w > 1.5


def test_neighbours_are_the_nearest_views_of_a_ring():
    scene = make_scene(18, 16, 12)
    for index, overlap in enumerate(find_overlaps(scene.views, scene.points, 4)):
        assert {(other - index) % 18 for other in overlap.neighbours} == {1, 2, 16, 17}
        assert overlap.near < 2.2 < 3.5 < overlap.far


def floor_planes(camera):
    rays = camera.rays() @ camera.rotation
    disparity = torch.tensor(-camera.fx * rays[..., 2] / camera.center[2]).float()
    links = [torch.ones_like(disparity.diff(dim=axis)) for axis in (-1, -2)]
    return with_slopes(disparity, links, torch.zeros(3, 1, 1))


@seeded
@given(st.integers(5, 90), st.integers(5, 90))
def test_a_plane_is_the_same_at_every_size(width, height):
    camera = orbit_camera(10, 40, 30)
    other = camera.resized(width, height)
    planes = resized(floor_planes(camera), other)
    torch.testing.assert_close(planes, floor_planes(other), atol=0.01, rtol=0.02)
    assert np.allclose(normals(planes, other).permute(1, 2, 0), camera.rotation[:, 2], atol=0.02)


def test_the_solver_reaches_the_least_squares_solution():
    generator = torch.Generator().manual_seed(0)
    values, precision, *pairs = (
        torch.rand(shape, generator=generator) for shape in [(6, 7)] * 2 + [(6, 6), (5, 7)] * 2
    )
    weights, differences = pairs[:2], pairs[2:]
    found = solve(values, precision, weights, differences, 400).requires_grad_()
    energy = (precision * (found - values) ** 2).sum()
    for axis, weight, difference in zip((-1, -2), weights, differences, strict=True):
        energy = energy + (weight * (found.diff(dim=axis) - difference) ** 2).sum()
    assert torch.autograd.grad(energy, found)[0].abs().max() < 1e-3


@pytest.mark.parametrize("radius", [0, 1, 2, 5, 7, 30])
def test_dilation_is_max_pooling(radius):
    values = torch.rand(2, 9, 11, generator=torch.Generator().manual_seed(0))
    assert torch.equal(dilated(values, radius), torch.max_pool2d(values, 2 * radius + 1, 1, radius))


def test_a_flood_stops_at_a_depth_edge():
    planes, seeds = torch.zeros(3, 5, 8), torch.zeros(5, 8, dtype=torch.bool)
    planes[0, :, 5:], seeds[0, 0] = 2, True
    assert torch.equal(flood(seeds, joined(planes), 10), planes[0] == 0)


def true_level(device, drift_px=0.0):
    """Two views with their true planes, small enough for Triton's interpreter."""
    scene = make_scene(2, 40, 30)
    first, second = (replace(view, mask=None) for view in scene.views)
    views = [replace(first, camera=replace(first.camera, cy=first.camera.cy + drift_px)), second]
    level = Level(views, [view.camera for view in views], find_overlaps(scene.views, scene.points, 1), device)
    for index, own in enumerate(level.maps):
        disparity = torch.tensor(own.unit / trace(own.camera)[0], device=device).float()
        links = [(disparity.diff(dim=axis).abs() < 0.6).float() for axis in (-1, -2)]
        level.update(index, with_slopes(disparity, links, own.planes), torch.zeros_like(disparity))
    return level, level.maps[1]


@pytest.mark.parametrize("drift_px", [0.0, 0.4])
def test_a_kernel_measures_how_far_matches_lie_off_their_lines(device, drift_px):
    level, own = true_level(device, drift_px)
    own.evidence += 1
    for _ in range(3):
        level.follow_drift(1)
    assert abs(own.drift.median().item()) * own.camera.width == pytest.approx(drift_px, abs=0.1)


def test_kernels_measure_and_undo_a_known_error(device):
    level, own = true_level(device)
    truth, nothing = own.planes.clone(), torch.zeros_like(own.planes)
    nearer = torch.tensor([1.0, 0, 0], device=device)[:, None, None]

    level.update(1, truth + 0.3 * nearer, nothing[0])
    measures = level.measure(1)
    trusted = measures.trust > 0.5
    assert trusted.float().mean() > 0.4
    assert measures.step[trusted].median().item() == pytest.approx(-0.3, abs=0.1)

    level.update(1, truth + 3 * nearer, nothing[0])
    chosen = level.choose(1, [[Move(offer=1)]], trusted, [truth])[0]
    assert (chosen == truth).all(0)[trusted].float().mean() > 0.9
    assert torch.equal(chosen[:, ~trusted], own.planes[:, ~trusted])


def test_harder_copies_are_scenes_with_their_truth(tmp_path):
    view = SCENE.views[0]
    seen = view.camera.unproject(trace(view.camera)[0]).reshape(-1, 3)
    save_scene(SCENE, tmp_path / "balls")
    np.savez(tmp_path / "balls" / "truth.npz", seen=seen)
    harder_scenes.main([str(tmp_path / "balls"), str(tmp_path)])
    copies = {
        kind: load_scene(tmp_path / f"balls_{kind}", SceneParams()).views[0]
        for kind in harder_scenes.TROUBLES
    }
    assert len(list(tmp_path.glob("balls_*/truth.npz"))) == 5

    def prior_error(prior):
        fit = align_to_points(prior, view.camera, seen)
        return error_px(view.camera, fit.alignment.w * prior.depth + fit.alignment.q)

    assert 2 < np.median(prior_error(copies["wrong_priors"].prior)) / np.median(prior_error(view.prior)) < 4
    assert 0.002 < np.mean(copies["wrong_patch"].prior.depth != view.prior.depth) < 0.03
    assert np.abs(copies["exposure"].image.astype(int) - view.image).mean() > 2
    shifts = copies["cameras_off"].camera.project(seen)[0] - view.camera.project(seen)[0]
    assert np.linalg.norm(shifts, axis=1).mean() == pytest.approx(1, abs=0.1)
    assert copies["no_masks"].mask is None
