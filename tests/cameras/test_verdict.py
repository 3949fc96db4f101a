import json
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest
import torch

from tests.cameras.scenes import blank, perturbed
from vggs.cameras.placement import Placement
from vggs.cameras.rig import posed
from vggs.cameras.settling import Settled
from vggs.evaluation.synthetic import _paint, make_scene, orbit_camera, trace
from vggs.scene.surface import Surface
from vggs.verdict.judging import judge

CHECKED = Settled("given", Placement(), checked=True)


def true_surfaces(views, device="cpu"):
    surfaces = []
    for view in views:
        camera = view.camera.reduced(1.5)
        depth, normal = (torch.tensor(each, dtype=torch.float32, device=device) for each in trace(camera))
        surfaces.append(Surface(camera, depth, normal.permute(2, 0, 1), torch.ones_like(depth)))
    return surfaces


@pytest.mark.parametrize("checked", [True, False])
def test_the_truth_is_good(views, device, checked):
    verdict = judge(views, true_surfaces(views, device), replace(CHECKED, checked=checked))
    assert (verdict.grade, verdict.at_fault, verdict.advice) == ("good", [], "")
    assert verdict.sentence == f"good: two photos confirm {verdict.confirmed:.0%} of the subject"
    assert verdict.confirmed > 0.7
    assert verdict.pairs[0][0] == 0 < verdict.pairs[0][3] < verdict.pairs[0][1]
    assert json.loads(json.dumps(asdict(verdict))) == asdict(verdict)


@pytest.mark.parametrize("factor", [0.0, 1.15])
def test_no_surface_or_a_wrong_one_fails_whatever_its_weight(views, factor):
    verdict = judge(
        views, [replace(each, depth=each.depth * factor) for each in true_surfaces(views)], CHECKED
    )
    assert verdict.grade == "failed" and verdict.confirmed < 0.05
    assert verdict.advice in verdict.sentence


def test_a_photo_that_nothing_confirms_is_named(views):
    other = replace(views[3], image=make_scene(1, 240, 180, 1, seed=5).views[0].image)
    verdict = judge([*views[:3], other], true_surfaces(views), CHECKED)
    assert (verdict.grade, verdict.at_fault) == ("doubtful", ["0003"])


def test_two_groups_that_each_agree_but_cut_through_each_other_fail(views):
    surfaces = true_surfaces(views)
    for index in (2, 3):
        camera = surfaces[index].camera
        lifted = posed(camera, camera.rotation, camera.center + np.array([0, 0, 0.25]))
        surfaces[index] = replace(surfaces[index], camera=lifted)
    verdict = judge(views, surfaces, CHECKED)
    assert verdict.confirmed > 0.6
    assert verdict.grade == "failed" and "cuts through" in verdict.sentence


def test_cameras_that_were_not_checked_are_checked_here(views):
    surfaces = true_surfaces(views)
    surfaces[0] = replace(surfaces[0], camera=perturbed(surfaces[:1], 3.0, 0.0)[0].camera)
    verdict = judge(views, surfaces, replace(CHECKED, checked=False))
    assert "0000 do not fit" in verdict.sentence and "--check_cameras on" in verdict.advice


def test_photos_from_nearly_one_spot_agree_but_do_not_fix_the_depth():
    close = make_scene(views=1, width=240, height=180, points=1).views
    camera = orbit_camera(1.2, 240, 180)
    image = _paint(camera.unproject(trace(camera)[0]), 0.6 * 240, 0)
    close.append(replace(close[0], name="next", camera=camera, image=image))
    verdict = judge(close, true_surfaces(close), CHECKED)
    assert verdict.confirmed > 0.7
    assert verdict.grade == "doubtful" and "further apart" in verdict.advice


def test_a_blurred_photo_is_named(views):
    soft = replace(views[1], image=cv2.GaussianBlur(views[1].image, (0, 0), 3))
    verdict = judge([views[0], soft, *views[2:]], true_surfaces(views), CHECKED)
    assert (verdict.grade, verdict.at_fault) == ("doubtful", ["0001"])
    assert "blur hides" in verdict.sentence


def test_plain_photos_are_doubtful(views):
    verdict = judge(list(map(blank, views)), true_surfaces(views), CHECKED)
    assert verdict.grade == "doubtful" and "too plain" in verdict.sentence


@pytest.mark.parametrize(
    ("placement", "at_fault"),
    [
        (Placement(left_out={"lost": "unplaced"}), ["lost"]),
        (Placement(left_out={"twin": "copy"}), []),
        (Placement(spread_deg={"0000": 0.1, "0001": 2.0}), ["0001"]),
    ],
)
def test_what_the_camera_stage_doubts_counts(views, placement, at_fault):
    verdict = judge(views, true_surfaces(views), replace(CHECKED, placement=placement))
    assert (verdict.grade, verdict.at_fault) == ("doubtful" if at_fault else "good", at_fault)
