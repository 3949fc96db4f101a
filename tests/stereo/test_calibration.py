from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from benchmarks.harder_scenes import harder
from tests.stereo.scenes import (
    CPU,
    PARAMS,
    SCENE,
    error_px,
    errors,
    right_where_shared,
    turned_away,
    with_prior,
    with_view,
    without_points,
)
from vggs.evaluation.synthetic import make_scene, trace
from vggs.surfaces.calibration import calibrate_priors
from vggs.utils.errors import VggsError

LARGER = make_scene(3, 320, 240)
"""Large enough for two levels."""


def test_surfaces_are_accurate_and_whole(device):
    surfaces = calibrate_priors(SCENE, PARAMS, device)
    assert np.median(errors(surfaces)) < 0.2
    assert np.mean(errors(surfaces) < 2) > 0.97
    for surface in surfaces:
        cosines = (surface.normal.cpu().numpy().transpose(1, 2, 0) * trace(surface.camera)[1]).sum(-1)
        assert np.median(cosines) > np.cos(np.radians(4))
        assert torch.equal(surface.weight > 0, surface.depth > 0)
        assert 0.5 < surface.weight.median() <= surface.weight.max() <= 1


def test_the_result_does_not_depend_on_the_threads():
    results, threads = [], torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(calibrate_priors(SCENE, PARAMS, CPU)[1].depth)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_matching_finds_the_scale_without_points_or_masks():
    scene = harder(without_points(SCENE), "no_masks", SCENE.points)
    assert np.mean(errors(calibrate_priors(scene, PARAMS, CPU)) < 2) > 0.96


@pytest.mark.parametrize("kind", ["wrong_priors", "wrong_patch", "exposure"])
def test_harder_scenes(kind):
    found = errors(calibrate_priors(harder(SCENE, kind, SCENE.points), PARAMS, CPU))
    assert np.median(found) < 0.3
    assert np.mean(found < 2) > 0.92


def test_the_photos_and_the_other_priors_outvote_a_patch_that_is_a_little_off():
    scene = make_scene(3, 384, 288)
    spoiled = harder(scene, "wrong_patch", scene.points)
    before, after = (np.array([view.prior.depth for view in each.views]) for each in (scene, spoiled))
    assert np.mean(errors(calibrate_priors(spoiled, PARAMS, CPU))[abs(after / before - 1) > 0.01] < 1) > 0.9


@pytest.mark.parametrize("factor", [0.85, 1.15])
def test_the_photos_replace_a_badly_wrong_patch(factor):
    depth, patch = SCENE.views[1].prior.depth.copy(), np.s_[35:75, 76:116]
    depth[patch] *= factor
    assert (
        np.mean(errors(calibrate_priors(with_prior(SCENE, 1, depth=depth), PARAMS, CPU))[1][patch] < 1) > 0.95
    )


@pytest.mark.parametrize("lacking", [[1], [0, 1, 2]])
def test_views_need_no_prior(lacking):
    views = [
        replace(view, prior=None) if index in lacking else view for index, view in enumerate(SCENE.views)
    ]
    assert right_where_shared(calibrate_priors(replace(SCENE, views=views), PARAMS, CPU)) > 0.94


def test_the_prior_carries_a_plain_region_at_a_low_weight():
    views = []
    for view in SCENE.views:
        plain = view.camera.unproject(trace(view.camera)[0])[..., 2] > 0.4
        views.append(replace(view, image=np.where(plain[..., None], np.uint8(128), view.image)))
    surface = calibrate_priors(replace(SCENE, views=views), PARAMS, CPU)[2]
    inner = cv2.erode(plain.astype(np.uint8), np.ones((9, 9))) > 0
    assert inner.sum() > 1000
    assert error_px(surface.camera, surface.depth)[inner].max() < 2
    assert 0 < surface.weight[inner].min() <= surface.weight[inner].max() < 0.3


def test_sky_has_no_surface():
    scene = replace(SCENE, views=[replace(view, mask=None) for view in SCENE.views])
    for index, view in enumerate(scene.views):
        image, confidence = view.image.copy(), view.prior.confidence.copy()
        image[:14], confidence[:14] = 255, 1
        scene = with_prior(with_view(scene, index, image=image), index, confidence=confidence)
    for surface in calibrate_priors(scene, PARAMS, CPU):
        assert not surface.depth[:7].any()
        assert (surface.depth[20:] > 0).float().mean() > 0.98


def test_a_lone_view_takes_the_shared_scale(caplog):
    scene = replace(SCENE, views=[*SCENE.views, turned_away(SCENE.views[0], "lone")])
    lone = calibrate_priors(scene, PARAMS, CPU)[3]
    assert np.median(lone.depth.numpy() / trace(SCENE.views[0].camera)[0]) == pytest.approx(1, abs=0.15)
    assert (lone.depth > 0).float().mean() > 0.98
    assert lone.weight.max() < 0.2
    assert "lone shows, so its surface is less certain" in caplog.text


@pytest.mark.parametrize("scene", [SCENE, without_points(SCENE)], ids=["points", "no points"])
def test_inverse_depth_is_refused_by_name(scene):
    with pytest.raises(VggsError, match=r"0002 .* inverse depth"):
        calibrate_priors(with_prior(scene, 2, depth=1 / scene.views[2].prior.depth), PARAMS, CPU)


def test_another_photos_prior_is_reported(caplog):
    scene = with_prior(SCENE, 1, depth=np.random.default_rng(0).uniform(1, 2, (9, 12)).astype(np.float32))
    surface = calibrate_priors(scene, PARAMS, CPU)[1]
    assert "prior of 0001" in caplog.text
    assert np.mean(error_px(surface.camera, surface.depth)[surface.depth > 0] < 2) > 0.9


def test_large_photos_are_reduced():
    scene = replace(LARGER, views=[replace(view, mask=None) for view in LARGER.views])
    surfaces = calibrate_priors(scene, replace(PARAMS, match_megapixels=160 * 120 / 1e6), CPU)
    assert surfaces[0].depth.shape == (120, 160)
    assert np.median(errors(surfaces)) < 0.25
