from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.spoiled_cameras import worst_turn_deg
from tests.cameras.scenes import assert_accurate, blank, perturbed, photos_of, settle
from vggs.arguments import Settings
from vggs.cameras.rig import Rig
from vggs.cameras.settling import placed_scene
from vggs.evaluation.synthetic import make_scene, trace
from vggs.scene.loading import load_scene
from vggs.scene.views import Photo, Prior
from vggs.utils.errors import VggsError


def test_photos_alone_get_level_cameras_repeatably(views, caplog):
    caplog.set_level("INFO", "vggs")
    settled = settle(photos_of(views[:3]))
    assert settled.source == "colmap"
    assert assert_accurate(settled.placement, views[:3]).rotation[2, 1] > np.cos(np.radians(0.5))
    assert "scale is arbitrary" in caplog.text and "Matching 3 pairs" in caplog.text
    np.testing.assert_array_equal(settle(photos_of(views[:3])).placement.points, settled.placement.points)


def test_a_ring_of_photos_60_degrees_apart_closes():
    ring = make_scene(views=18, width=200, height=150, points=1).views[::3]
    assert_accurate(settle(photos_of(ring)).placement, ring, degrees=0.4)


def test_the_still_room_behind_a_turntable_is_ignored(views):
    room = np.rot90(views[0].image, 2)
    x, y = np.indices((180, 240))[::-1]
    table = (np.hypot(x - 120, y - 90) < 80)[..., None]
    photos = [Photo(view.name, np.where(table, view.image, room)) for view in views]
    assert_accurate(settle(photos).placement, views, degrees=0.6, zoom=0.04)


def test_lens_distortion_is_found_and_removed(views):
    lens = Rig([replace(views[0].camera, world_to_camera=np.eye(4))], np.array([0.3]), np.zeros(1, int))
    rays = lens.rays(0, np.indices((180, 240))[::-1].reshape(2, -1).T + 0.5)
    source = (lens.cameras[0].project(rays)[0] - 0.5).reshape(180, 240, 2).astype(np.float32)
    photos = [Photo(view.name, cv2.remap(view.image, source, None, cv2.INTER_CUBIC)) for view in views]
    found = settle(photos).placement
    assert found.radial["0000"] == pytest.approx(0.3, abs=0.05)
    assert_accurate(found, views)
    straight = placed_scene(photos, found).views[0]
    shift = np.array([[1, 0, straight.camera.cx - 120], [0, 1, straight.camera.cy - 90]])
    true = cv2.warpAffine(views[0].image, shift, straight.image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    assert np.abs(straight.image.astype(int) - true).mean() < 4


@pytest.mark.parametrize("exif", [True, False])
def test_two_photos_take_their_focal_length_from_exif_or_are_not_pinned_down(views, exif):
    found = settle(photos_of(views[:2], focal_px=432.0 if exif else None)).placement
    assert (max(found.spread_deg.values()) > 0.5) != exif
    if exif:
        assert_accurate(found, views[:2])


def test_the_exif_of_a_cropped_photo_gives_way(views):
    assert_accurate(settle(photos_of(views, focal_px=300.0)).placement, views)


def test_a_stranger_and_a_copy_are_left_out_by_name(views, caplog):
    stranger = Photo("stranger", make_scene(1, 240, 180, 1, seed=5).views[0].image)
    copy = Photo("smaller copy", cv2.resize(views[0].image, (200, 150), interpolation=cv2.INTER_AREA))
    found = settle([stranger, *photos_of(views[:3]), copy]).placement
    assert sorted(found.cameras) == ["0000", "0001", "0002"]
    assert found.left_out == {"stranger": "unplaced", "smaller copy": "copy"}
    assert "match no others: stranger" in caplog.text and "other photos: smaller copy" in caplog.text


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("blank", "too few features.*stepping sideways"),
        ("copies", "copies of one photo"),
        ("panned", "one spot"),
    ],
)
def test_photos_without_a_model_get_advice(views, kind, message):
    image, lens = views[0].image, views[0].camera.intrinsics
    pans = (lens @ cv2.Rodrigues(np.array([0, 0.05 * step, 0]))[0] @ np.linalg.inv(lens) for step in range(3))
    images = {
        "blank": [blank(views[0]).image] * 3,
        "copies": [image] * 3,
        "panned": [cv2.warpPerspective(image, pan, (240, 180)) for pan in pans],
    }[kind]
    with pytest.raises(VggsError, match=message):
        settle([Photo(str(index), each) for index, each in enumerate(images)])


def test_a_networks_cameras_are_refined_and_one_without_matches_is_kept(views, caplog):
    seen = [*views[:3], blank(views[3])]
    settled = settle(photos_of(seen), perturbed(seen))
    assert settled.source == "vggt"
    back = assert_accurate(settled.placement, views[:3])
    assert (
        np.linalg.norm(back.points(settled.placement.cameras["0003"].center) - views[3].camera.center) < 0.2
    )
    assert "refine the cameras of 0003" in caplog.text


@pytest.mark.parametrize(("wrong", "source"), [(1, "vggt"), (4, "colmap")])
def test_a_networks_wrong_cameras_are_placed_anew(views, wrong, source):
    settled = settle(photos_of(views), perturbed(views[:wrong], 60) + perturbed(views[wrong:]))
    assert settled.source == source
    assert_accurate(settled.placement, views)


def test_with_no_matches_the_networks_depth_gives_the_points(views):
    guess = [
        replace(blank(view), prior=Prior(trace(view.camera.reduced(3))[0], np.full((60, 80), 3.0)))
        for view in views[:2]
    ]
    found = settle(photos_of(guess), guess).placement
    assert len(found.points) > 1000
    assert_accurate(found, guess)


def test_real_photos_45_degrees_apart_over_repeated_texture_all_get_their_cameras(shared):
    true = load_scene(shared / "bench/real/dozer_wide/posed", Settings().scene).views
    found = settle(photos_of(true)).placement.cameras
    assert worst_turn_deg([found[view.name] for view in true], [view.camera for view in true]) < 1
