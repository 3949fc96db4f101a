import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.cameras.scenes import assert_accurate, blank, check, perturbed, photos_of, settle
from vggs.cameras.rig import Similarity, posed
from vggs.cameras.settling import placed_scene
from vggs.evaluation.synthetic import distance_to_surface, make_scene
from vggs.scene.views import Scene
from vggs.utils.errors import VggsError


def with_cameras(views, change):
    return [replace(view, camera=change(view.camera)) for view in views]


def assert_in_the_true_frame(given, settled, views, atol=0.01):
    assert settled.source == "refined"
    for view, true in zip(placed_scene(Scene(given), settled.placement).views, views, strict=True):
        np.testing.assert_allclose(view.camera.world_to_camera, true.camera.world_to_camera, atol=atol)
        assert view.camera.fx == pytest.approx(true.camera.fx, rel=0.005)


@pytest.mark.parametrize("checked", [True, False])
def test_cameras_that_fit_stay_and_get_points_on_the_surface_in_its_colours(views, checked, caplog):
    settled = check(views, check_cameras=checked)
    found = settled.placement
    assert (settled.source, settled.checked, found.cameras, caplog.text) == ("given", checked, {}, "")
    assert len(found.points) > 500
    assert np.quantile(distance_to_surface(found.points), 0.9) < 0.01
    x, y = views[1].camera.project(found.points)[0].astype(int).clip(0, (239, 179)).T
    assert np.median(np.abs(views[1].image[y, x].astype(int) - found.colors)) < 8


def test_the_paper_preset_leaves_wrong_cameras_alone(views):
    assert not check(perturbed(views), preset="paper").placement.cameras


def test_blank_photos_say_nothing_against_their_cameras(views):
    found = check(map(blank, views)).placement
    assert not found.cameras
    assert found.points.shape == found.colors.shape == (0, 3)


def test_cameras_that_are_a_little_turned_are_turned_back(views):
    rng = np.random.default_rng(0)
    given = with_cameras(
        views, lambda c: posed(c, cv2.Rodrigues(rng.normal(0, 0.001, 3))[0] @ c.rotation, c.center)
    )
    found = check(given).placement
    assert np.median(distance_to_surface(found.points)) < 0.004
    for view in views:
        np.testing.assert_allclose(found.cameras[view.name].center, view.camera.center, atol=1e-12)
    assert_accurate(found, views, degrees=0.06)


@pytest.mark.parametrize(("factor", "said"), [(1.1, "-9."), (0.5, "+")])
def test_a_wrong_focal_length_is_repaired_and_the_poses_stay_exactly(views, factor, said, caplog):
    given = with_cameras(views, lambda camera: replace(camera, fx=camera.fx * factor, fy=camera.fy * factor))
    assert_in_the_true_frame(given, check(given), views, atol=0)
    assert f"focal length changed by {said}" in caplog.text


@pytest.mark.parametrize("degrees", [2, 40])
def test_one_wrong_camera_is_placed_again_and_the_others_stay_exactly(views, degrees, caplog):
    given = [views[0], *perturbed(views[1:2], degrees, 0.0), *views[2:]]
    settled = check(given)
    assert list(settled.placement.cameras) == ["0001"]
    assert_in_the_true_frame(given, settled, views)
    said = re.search(r"cameras of 0001, which did not fit their photos: turned by up to (\S+)", caplog.text)
    assert float(said[1]) == pytest.approx(degrees, abs=0.1)


def test_photos_out_of_order_get_their_own_cameras(views, caplog):
    given = [
        replace(view, camera=views[other].camera) for view, other in zip(views, (2, 0, 1, 3), strict=True)
    ]
    assert_in_the_true_frame(given, check(given), views, atol=0)
    assert "out of order" in caplog.text


def test_opengl_axes_are_turned_round(views, caplog):
    given = with_cameras(
        views[:3], lambda camera: posed(camera, camera.rotation * [[1], [-1], [-1]], camera.center)
    )
    assert_in_the_true_frame(given, check(given), views[:3], atol=1e-12)
    assert "OpenGL" in caplog.text


def test_a_networks_errors_are_undone_far_from_the_origin_in_held_out_views_too(views):
    far = Similarity(np.zeros(3), np.eye(3), 1000.0, np.full(3, 1e6))
    given = with_cameras(perturbed(views), far.camera)
    scene = Scene(given[:3], np.full((100, 3), 1e6), np.zeros((100, 3), np.uint8), given[3:])
    found = settle(scene).placement
    assert assert_accurate(found, views).scale == pytest.approx(1e-3, rel=0.05)
    np.testing.assert_array_equal(placed_scene(scene, found).points, found.points)


def test_refinement_keeps_unequal_focal_lengths_and_a_crop(views):
    cropped = []
    for view in views:
        camera = replace(view.camera, width=200, cx=view.camera.cx - 40).resized(200, 216)
        cropped.append(
            replace(view, camera=camera, image=cv2.resize(view.image[:, 40:], (200, 216)), mask=None)
        )
    found = check(perturbed(cropped), refine_cameras=True).placement
    assert_accurate(found, cropped)
    assert found.cameras["0000"].fy / found.cameras["0000"].fx == pytest.approx(1.2)


def test_a_zoomed_photo_gets_a_focal_length_of_its_own(views):
    camera = replace(views[1].camera, width=216, height=162, cx=108, cy=81).resized(240, 180)
    zoomed = replace(views[1], camera=camera, image=cv2.resize(views[1].image[9:171, 12:228], (240, 180)))
    true = [views[0], zoomed, *views[2:]]
    assert_accurate(check(perturbed(true)).placement, true)


def test_cameras_beyond_repair_are_an_error_that_names_them(views):
    with pytest.raises(VggsError, match=r"cameras of 0000, 0001, 0002 do not fit.*those of other photos"):
        check(perturbed(views[:3], 50))


def test_right_cameras_outvote_matches_on_a_repeated_picture(views):
    poster, given = make_scene(1, 240, 180, 1, seed=5).views[0].image[:70, :80], []
    for view, (x, y) in zip(views, [(0, 0), (160, 100), (10, 105), (150, 5)], strict=True):
        given.append(replace(view, image=view.image.copy()))
        given[-1].image[y : y + 70, x : x + 80] = poster
    assert not check(given).placement.cameras


def test_of_two_copies_the_one_with_the_right_camera_stays(views):
    given = [replace(views[0], image=views[1].image), *views[1:]]
    found = check(given).placement
    assert (found.left_out, found.cameras) == ({"0000": "copy"}, {})
    assert [view.name for view in placed_scene(Scene(given), found).views] == ["0001", "0002", "0003"]


@pytest.mark.parametrize(("inverted", "named"), [({0, 1, 2}, "0000, 0001, 0002"), ({1}, "0001")])
def test_inverted_masks_are_an_error(views, inverted, named):
    given = [replace(view, mask=view.mask ^ (index in inverted)) for index, view in enumerate(views[:3])]
    with pytest.raises(VggsError, match=f"masks of {named} look inverted"):
        check(given)


def test_a_mask_of_something_else_is_an_error_with_or_without_cameras(views):
    corner = np.pad(np.ones((90, 60), bool), ((0, 90), (0, 180)))
    given = [*views[:2], replace(views[2], mask=corner)]
    for loaded in (Scene(given), [photos_of([view], mask=view.mask)[0] for view in given]):
        with pytest.raises(VggsError, match="masks of 0002 do not mark what the other"):
            settle(loaded)


def test_masks_that_only_leave_out_passers_by_are_fine(views):
    given = [replace(view, mask=np.ones((180, 240), bool)) for view in views[:3]]
    for view, (x, y) in zip(given, [(70, 20), (130, 100), (60, 90)], strict=True):
        view.mask[y : y + 70, x : x + 60] = False
    assert not check(given).placement.cameras
