"""Sky, walls, turntables and gloss: where matching alone is silent or wrong."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from tests.meshing.scenes import frontal
from tests.stereo.scenes import CPU, PARAMS, SCENE, error_px, errors, with_view
from vggs.evaluation.synthetic import BALLS, _paint, orbit_camera, trace
from vggs.scene.views import Scene, View
from vggs.stereo.extent import with_holes_filled
from vggs.stereo.guide import least_confidence
from vggs.surfaces.calibration import calibrate_priors

BARE = replace(SCENE, views=[replace(view, mask=None, prior=None) for view in SCENE.views])
PATTERN = cv2.GaussianBlur(
    np.random.default_rng(0).normal(128, 130, (400, 400, 3)).astype(np.float32), (0, 0), 1.5
)


def painted(coordinates):
    return (
        cv2.remap(PATTERN, coordinates.astype(np.float32), None, cv2.INTER_LINEAR)
        .clip(0, 255)
        .astype(np.uint8)
    )


def with_images(scene, paint):
    return replace(scene, views=[replace(view, image=paint(view)) for view in scene.views])


def points_of(view):
    return view.camera.unproject(trace(view.camera)[0])


def on_floor(view):
    return points_of(view)[..., 2] < 1e-6


def spill(surface, region):
    """The share of a region, beyond the two pixels next to its outline, that has a surface."""
    return (surface.depth.numpy() > 0)[cv2.erode(region.astype(np.uint8), np.ones((5, 5))) > 0].mean()


@pytest.mark.parametrize("grey", [0, 140, 255])
def test_a_plain_backdrop_hangs_no_fins_on_outlines(grey):
    scene = with_images(BARE, lambda view: np.where(on_floor(view)[..., None], np.uint8(grey), view.image))
    for view, surface in zip(scene.views, calibrate_priors(scene, PARAMS, CPU), strict=True):
        assert spill(surface, on_floor(view)) < 0.003
        assert spill(surface, ~on_floor(view)) > 0.85


def test_a_room_that_stands_still_behind_a_turntable_is_left_out():
    scene = with_images(
        BARE,
        lambda view: np.where(
            on_floor(view)[..., None], PATTERN[:144, :192].clip(0, 255).astype(np.uint8), view.image
        ),
    )
    for view, surface in zip(scene.views, calibrate_priors(scene, PARAMS, CPU), strict=True):
        assert spill(surface, on_floor(view)) < 0.03
        assert spill(surface, ~on_floor(view)) > 0.85


def test_a_painted_wall_is_spanned_from_what_hangs_on_it():
    views = []
    for x in (-0.3, 0, 0.3):
        camera = frontal(192, 144, x, 160.0)
        wall = camera.unproject(np.full((144, 192), 3.0))[..., :2]
        pictures = (np.abs(np.abs(wall) - (0.9, 0.6)) < 0.2).all(-1, keepdims=True)
        views.append(View(str(x), camera, np.where(pictures, painted(wall * 60 + 200), np.uint8(200))))
    for surface in calibrate_priors(Scene(views), PARAMS, CPU):
        assert ((surface.depth - 3).abs() < 0.05).float().mean() > 0.95


def test_a_reflection_does_not_overrule_priors_that_agree():
    def glazed(view):
        points = points_of(view)
        normal = (points - BALLS[0, :3]) / BALLS[0, 3]
        ray = points - view.camera.center
        ray /= np.linalg.norm(ray, axis=-1, keepdims=True)
        mirrored = ray - 2 * (ray * normal).sum(-1, keepdims=True) * normal
        shine = 0.6 * painted(mirrored[..., 1:] * 14 + 200) + 0.25 * view.image
        return np.where(on_ball(view)[..., None], shine.astype(np.uint8), view.image)

    def on_ball(view):
        return np.abs(np.linalg.norm(points_of(view) - BALLS[0, :3], axis=-1) - BALLS[0, 3]) < 1e-6

    def right(scene):
        return np.mean(
            errors(calibrate_priors(with_images(scene, glazed), PARAMS, CPU))[1][on_ball(scene.views[1])] < 3
        )

    assert right(SCENE) > max(0.7, 2 * right(BARE))


def errors_with_priors(roughness, ramp_px=0):
    """With bumpy priors, whose outlines may run down to the floor as ramps."""
    rng, scene = np.random.default_rng(0), BARE
    for index, view in enumerate(SCENE.views):
        depth = view.prior.depth
        if ramp_px:
            depth = np.minimum(depth, cv2.GaussianBlur(depth, (0, 0), ramp_px))
        bumps = cv2.resize(rng.normal(1, roughness, (24, 32)), (192, 144), interpolation=cv2.INTER_CUBIC)
        scene = with_view(scene, index, prior=replace(view.prior, depth=(depth * bumps).astype(np.float32)))
    return errors(calibrate_priors(scene, PARAMS, CPU))


def test_a_rough_prior_is_no_worse_than_none_and_a_fair_one_adds_more_surface_than_ramps():
    none = errors(calibrate_priors(BARE, PARAMS, CPU))
    assert np.mean(errors_with_priors(0.015) < 1) > np.mean(none < 1) - 0.01
    fair = errors_with_priors(0.003, ramp_px=6)
    gained = np.mean(fair < 1) - np.mean(none < 1)
    false = np.mean(np.isfinite(fair) & (fair > 4)) - np.mean(np.isfinite(none) & (none > 4))
    assert gained > 0.02 and false < 0.4 * gained


@pytest.mark.parametrize(("top", "kept"), [(1.0, 1.0), (1.4, 0.95), (2.0, 0.95), (8.0, 0.8)])
def test_low_confidence_everywhere_drops_only_a_percentile(top, kept):
    confidence = np.linspace(1, top, 1000)
    assert np.mean(confidence >= least_confidence(confidence)) >= kept


def test_cameras_off_their_epipolar_lines_still_match():
    camera = BARE.views[1].camera
    views = [BARE.views[0], replace(BARE.views[1], camera=replace(camera, cy=camera.cy + 0.7)), BARE.views[2]]
    surface = calibrate_priors(replace(BARE, views=views), PARAMS, CPU)[1]
    found = (surface.depth.numpy() / trace(camera)[0])[
        on_floor(BARE.views[1]) & (surface.weight.numpy() > 0.5)
    ]
    assert len(found) > 0.6 * surface.depth.numel()
    assert np.mean(error_px(camera, surface.depth) < 2) > 0.85


def test_a_dish_with_faint_matches_becomes_one_bent_sheet():
    def dish(points):
        return 3.0 - 0.15 * (points[..., :2] ** 2).sum(-1)

    views, truths, rng = [], [], np.random.default_rng(0)
    for x in (-0.45, -0.15, 0.15, 0.45):
        camera, depth = frontal(192, 144, x, 160.0), np.full((144, 192), 3.0)
        for _ in range(10):
            depth = dish(camera.unproject(depth)).clip(2.85)
        place = camera.unproject(depth)[..., :2]
        pattern, radius = painted(place * 60 + 200), np.linalg.norm(place, axis=-1, keepdims=True)
        specks = np.cos(9 * place[..., :1]) * np.cos(9 * place[..., 1:]) > 0.75
        glaze = 200 + specks * (pattern - 128.0) * 0.12 + rng.normal(0, 0.5, pattern.shape)
        views.append(View(str(x), camera, np.where(radius < 1, glaze, pattern).astype(np.uint8)))
        truths.append(np.where(radius[..., 0] < 0.9, depth, np.nan))
    for surface, truth in zip(calibrate_priors(Scene(views), PARAMS, CPU), truths, strict=True):
        inside, depth = np.isfinite(truth), surface.depth.numpy()
        assert np.mean(np.abs(depth - truth)[inside] < 0.03) > 0.95
        assert np.quantile(np.abs(cv2.Laplacian(depth, -1))[inside], 0.9) < 1e-3


def test_a_pinhole_takes_the_plane_of_its_rim_and_a_gap_between_two_surfaces_does_not():
    y, x = torch.meshgrid(torch.arange(30.0), torch.arange(40.0), indexing="ij")
    truth = torch.stack([20 + 0.5 * x - 0.2 * y + 30 * (x >= 30), 0.5 + 0 * x, -0.2 + 0 * x])
    kept = torch.ones(30, 40, dtype=torch.bool)
    kept[10:13, 10:14] = kept[:, 28:32] = kept[18:28, 5:15] = False
    planes, filled = with_holes_filled(torch.where(kept, truth, 99), kept)
    assert filled[10:13, 10:14].all() and not filled[20:26, 7:13].any()
    assert torch.allclose(planes[:, filled], truth[:, filled], atol=1e-4)


def test_a_small_subject_is_matched_larger_than_one_that_fills_the_photos():
    capped = replace(PARAMS, match_megapixels=0.07)

    def pixels(zoom):
        views = []
        for azimuth in (-20, 0, 20):
            camera = orbit_camera(azimuth, 480, 360)
            camera = replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom)
            views.append(
                View(str(azimuth), camera, _paint(camera.unproject(trace(camera)[0]), 150 * zoom, 0))
            )
        return calibrate_priors(Scene(views, SCENE.points, SCENE.colors), capped, CPU)[1].depth.numel()

    assert pixels(0.6) > 1.3 * pixels(2.0)
