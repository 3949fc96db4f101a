import re

import numpy as np
import pytest

from tests.meshing.scenes import depth_map, frontal, fused

SUBJECT = 2.6


def views(far, half_side, weight=1.0, baseline=0.3, scale=1.0, device="cpu", mask=None):
    """Two views of a subject that fills their lower part, and of a square at depth `far` above it."""
    maps = []
    for x in (-baseline / 2, baseline / 2):
        camera = frontal(160, 120, x * scale, 130.0)
        across, down, _ = camera.rays().transpose(2, 0, 1)
        square = (np.abs(across + x / far) < half_side) & (np.abs(down + 0.3) < half_side)
        depth = np.where(down > -0.1, SUBJECT, far * square)
        weights = np.where(depth > SUBJECT, weight, 1)
        maps.append(depth_map(camera, depth * scale, mask=mask, weight=weights, device=device))
    return maps


def farthest(maps, **settings):
    return pytest.approx(fused(maps, **settings).vertices[:, 2].max(), rel=0.01)


@pytest.mark.parametrize("scale", [0.1, 1.0, 30.0])
@pytest.mark.parametrize(
    ("far", "half_side", "weight", "baseline", "stays"),
    [
        pytest.param(4.5, 0.08, 0.1, 0.3, True, id="unconfirmed, but near the subject"),
        pytest.param(9.0, 0.08, 0.1, 3.0, False, id="an unconfirmed scrap"),
        pytest.param(9.0, 0.08, 1.0, 0.3, False, id="matched, with too little parallax"),
        pytest.param(9.0, 0.08, 1.0, 3.0, True, id="a confirmed object"),
        pytest.param(9.0, 1.0, 0.1, 0.3, True, id="a plain wall"),
        pytest.param(20.0, 1.0, 0.1, 0.3, False, id="a landscape"),
    ],
)
def test_what_stays_behind_the_subject(far, half_side, weight, baseline, stays, scale, device):
    maps = views(far, half_side, weight, baseline, scale, device)
    assert farthest(maps, floater_vertices=10) == scale * (far if stays else SUBJECT)


def test_the_log_says_what_was_cut_and_its_advice_keeps_it(caplog):
    with caplog.at_level("INFO", "vggs"):
        assert farthest(views(9.0, 0.06)) == SUBJECT
    advice = re.search(r"left out the background beyond depth .* --max_depth (\S+) keeps", caplog.text)
    assert farthest(views(9.0, 0.06), max_depth=float(advice[1])) == 9


def test_the_switch_a_mask_or_bounds_keep_the_background():
    assert farthest(views(9.0, 0.06), cut_background=False) == 9
    assert farthest(views(9.0, 0.06, mask=1)) == 9
    assert farthest(views(9.0, 0.06), bounds=np.array([[-20] * 3, [20] * 3])) == 9


def test_a_far_wall_behind_a_near_twig_is_the_subject():
    depth = np.full((72, 96), 30.0)
    depth[:, :20] = 2.6
    assert farthest([depth_map(frontal(), depth, weight=0.1)]) == 30


def test_a_room_that_no_photo_confirms_keeps_its_corners():
    camera = frontal(160, 120, focal=130.0)
    depth = 1 / np.abs(camera.rays() / (2.5, 1.4, 7.0)).max(-1)
    subject = np.zeros_like(depth, bool)
    subject[60:110, 30:130] = True
    view = depth_map(camera, np.where(subject, 1.8, depth), weight=np.where(subject, 1, 0.1))
    assert farthest([view]) == 7
