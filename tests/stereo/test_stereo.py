from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.stereo.scenes import (
    CPU,
    PARAMS,
    SCENE,
    error_px,
    right_where_shared,
    turned_away,
    with_view,
    without_points,
)
from vggs.evaluation.synthetic import make_scene, trace
from vggs.priors.stereo import stereo_priors
from vggs.surfaces.calibration import calibrate_priors
from vggs.utils.errors import VggsError


def assert_matched(scene, priors, share=0.55, right=0.96):
    for view, prior in zip(scene.views, priors, strict=True):
        matched = prior.confidence > 2
        assert matched.mean() > share
        assert np.all(matched | (prior.confidence == 0))
        assert np.all(np.isfinite(prior.depth) & (prior.depth > 0))
        assert np.mean(error_px(view.camera, prior.depth)[matched] < 2) > right
        assert np.median((prior.normal * trace(view.camera)[1]).sum(-1)[matched]) > np.cos(np.radians(8))


@pytest.mark.parametrize("scene", [SCENE, without_points(SCENE)], ids=["points", "no points"])
def test_depth_in_the_scenes_units(scene, device):
    assert_matched(scene, stereo_priors(scene, PARAMS, device))


def test_a_wide_pair():
    scene = replace(SCENE, views=SCENE.views[::2])
    assert_matched(scene, stereo_priors(scene, PARAMS, CPU), share=0.45, right=0.9)


def test_photos_of_other_sizes_and_principal_points():
    view = SCENE.views[0]
    camera = replace(view.camera, width=131, cx=view.camera.cx - 61).resized(101, 125)
    image = cv2.resize(view.image[:, 61:], (101, 125), interpolation=cv2.INTER_AREA)
    scene = with_view(SCENE, 0, camera=camera, image=image, mask=None)
    assert_matched(scene, stereo_priors(scene, PARAMS, CPU))


def test_hidden_pixels_are_marked_and_filled_from_behind():
    scene = replace(SCENE, views=SCENE.views[:2])
    first, second = (view.camera for view in scene.views)
    pixels, depth = second.project(first.unproject(trace(first)[0]))
    seen_there = cv2.remap(trace(second)[0], (pixels - 0.5).astype(np.float32), None, cv2.INTER_NEAREST)
    hidden = (seen_there > 0) & (seen_there < depth - 0.1)
    prior = stereo_priors(scene, PARAMS, CPU)[0]
    assert hidden.sum() > 500
    assert np.mean(prior.confidence[hidden] == 0) > 0.8
    assert np.mean(error_px(first, prior.depth)[hidden] < 6) > 0.7


@pytest.mark.parametrize(("origin", "scale"), [("stereo", 1), ("files", 250)])
def test_calibration_takes_stereo_priors_also_from_files(origin, scale):
    priors = [
        replace(each, depth=each.depth * scale, origin=origin) for each in stereo_priors(SCENE, PARAMS, CPU)
    ]
    views = [replace(view, prior=prior) for view, prior in zip(SCENE.views, priors, strict=True)]
    scene = replace(without_points(SCENE), views=views)
    assert right_where_shared(calibrate_priors(scene, PARAMS, CPU)) > 0.94


def test_a_lone_view_is_reported(caplog):
    scene = replace(SCENE, views=[*SCENE.views[:2], turned_away(SCENE.views[0], "lone")])
    assert not stereo_priors(scene, PARAMS, CPU)[2].confidence.any()
    assert "nothing in lone" in caplog.text


@pytest.mark.parametrize(
    "other",
    [
        turned_away(SCENE.views[1], "away"),
        replace(SCENE.views[1], image=make_scene(1, 192, 144, seed=1).views[0].image[::-1, ::-1].copy()),
        replace(SCENE.views[1], image=np.zeros_like(SCENE.views[1].image)),
        replace(SCENE.views[0], name="twin"),
    ],
    ids=["facing away", "unrelated", "black", "same spot"],
)
def test_no_overlap_is_an_error(other):
    with pytest.raises(VggsError, match="overlap"):
        stereo_priors(replace(without_points(SCENE), views=[SCENE.views[0], other]), PARAMS, CPU)
