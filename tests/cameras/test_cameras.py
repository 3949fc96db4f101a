from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.camera_refinement import errors, perturb
from vggs.arguments import Settings
from vggs.arguments.cameras import CameraParams
from vggs.cameras import mapping
from vggs.cameras.colmap import silenced
from vggs.cameras.finding import find_cameras
from vggs.cameras.matches import Matches
from vggs.cameras.patches import extend_tracks
from vggs.cameras.refinement import refine_cameras, triangulate
from vggs.cameras.rig import Rig, Similarity, posed, upright
from vggs.cameras.tracks import Tracks, triangulate_tracks
from vggs.evaluation.synthetic import distance_to_surface, orbit_camera, trace
from vggs.scene.loading import load_scene
from vggs.scene.views import Photo, Prior
from vggs.utils.errors import VggsError

PARAMS = CameraParams(max_features=1000)


def photos_of(views, **fields):
    return [Photo(view.name, view.image, **fields) for view in views]


def perturbed(views):
    rng = np.random.default_rng(0)
    return [replace(view, camera=perturb(view.camera, 2.6, 1.0, 0.03, rng)) for view in views]


def random_similarity(rng):
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return Similarity(rng.normal(size=3), rotation, 10 ** rng.uniform(-2, 2), rng.normal(size=3))


def assert_accurate(placement, views, focal_percent=1.0):
    found, true = [placement.cameras[view.name] for view in views], [view.camera for view in views]
    back = Similarity.between(found, true)
    points = back.points(placement.points)
    measured = errors(found, true, 2.6, points)
    assert measured["rotation, degrees"] < 0.15
    assert measured["focal length, %"] < focal_percent
    assert np.median(distance_to_surface(points)) < 0.02
    return back


def blank(view):
    return replace(view, image=np.full_like(view.image, 128))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_a_similarity_is_recovered_even_from_cameras_in_a_line(count):
    moved = random_similarity(np.random.default_rng(count))
    camera = orbit_camera(0, 40, 30)
    cameras = [posed(camera, camera.rotation, np.array([index, 0.0, 0.0])) for index in range(count)]
    found = Similarity.between(cameras, list(map(moved.camera, cameras)))
    np.testing.assert_allclose(found.points(np.eye(3)), moved.points(np.eye(3)), atol=1e-9)


@pytest.mark.parametrize("azimuths", [(-20, 0, 20), range(0, 360, 45)])
def test_upright_finds_the_vertical_of_tipped_cameras_in_any_frame(azimuths):
    moved = random_similarity(np.random.default_rng(0))
    cameras = [moved.camera(orbit_camera(azimuth, 40, 30, elevation_deg=55)) for azimuth in azimuths]
    turn = upright(cameras, moved.points(np.zeros((1, 3))))
    assert np.linalg.det(turn.rotation) == pytest.approx(1)
    assert (turn.rotation @ moved.rotation)[1, 2] > np.cos(np.radians(4))


def test_rays_and_projection_undo_each_other_through_distortion():
    rig = Rig([orbit_camera(10, 400, 300)], np.array([-0.2]), np.zeros(1, int))
    views, pixels = np.zeros(50, int), np.random.default_rng(0).uniform(0, 300, (50, 2))
    np.testing.assert_allclose(rig.project(views, rig.centers + rig.directions(views, pixels)), pixels)


def test_a_wrong_observation_is_dropped_and_its_point_kept():
    rig = Rig.sharing_lenses([orbit_camera(azimuth, 400, 300) for azimuth in range(0, 80, 20)])
    truth = np.random.default_rng(0).uniform(-0.3, 0.3, (5, 3))
    pixels = [camera.project(truth)[0] for camera in rig.cameras]
    pixels[2][3] += (0, 30)
    same = np.column_stack([np.arange(5)] * 2)
    tracks, points = triangulate_tracks(rig, Tracks.link({(v, v + 1): same for v in range(3)}, pixels), 1.0)
    assert np.bincount(tracks.point).tolist() == [4, 4, 4, 3, 4]
    np.testing.assert_allclose(points, truth, atol=1e-9)


def test_points_are_found_again_in_a_third_view_though_it_is_off(textured_scene):
    views = textured_scene.views[:3]
    true = [view.camera for view in views]
    truth = true[1].unproject(trace(true[1])[0])[60:240:20, 80:320:20].reshape(-1, 3)
    same = np.column_stack([np.arange(len(truth))] * 2)
    tracks = Tracks.link({(0, 1): same}, [camera.project(truth)[0] for camera in true])
    off = posed(true[2], true[2].rotation, true[2].center + 0.05 * (true[2].center - true[1].center))
    greys = [cv2.cvtColor(view.image, cv2.COLOR_RGB2GRAY) for view in views]
    longer = extend_tracks(greys, Rig.sharing_lenses([*true[:2], off]), tracks, truth, np.array([2]))
    new = longer.view == 2
    assert new.sum() > len(truth) / 2
    assert np.median(np.abs(longer.pixels[new] - true[2].project(truth[longer.point[new]])[0])) < 0.1


def test_triangulated_points_lie_on_the_surface_in_its_colours(textured_scene):
    found = triangulate(textured_scene.views, PARAMS)
    assert len(found.points) > 100
    assert np.quantile(distance_to_surface(found.points), 0.9) < 0.005
    view = textured_scene.views[1]
    x, y = view.camera.project(found.points)[0].astype(int).clip(0, (399, 299)).T
    assert np.median(np.abs(view.image[y, x].astype(int) - found.colors)) < 8


def test_blank_photos_triangulate_to_nothing(textured_scene):
    found = triangulate(list(map(blank, textured_scene.views)), PARAMS)
    assert found.points.shape == found.colors.shape == (0, 3)


def test_refinement_undoes_a_networks_errors_far_from_the_origin(textured_scene):
    far = Similarity(np.zeros(3), np.eye(3), 1000.0, np.full(3, 1e6))
    rough = [replace(view, camera=far.camera(view.camera)) for view in perturbed(textured_scene.views)]
    back = assert_accurate(refine_cameras(rough, PARAMS, 0), textured_scene.views)
    assert back.scale == pytest.approx(1e-3, rel=0.05)


def test_refinement_keeps_unequal_focal_lengths_and_a_crop(textured_scene):
    views = []
    for view in textured_scene.views:
        camera = replace(view.camera, width=330, cx=view.camera.cx - 70).resized(330, 360)
        views.append(replace(view, camera=camera, image=cv2.resize(view.image[:, 70:], (330, 360))))
    found = refine_cameras(perturbed(views), PARAMS, 0)
    assert_accurate(found, views)
    assert found.cameras["0000"].fy / found.cameras["0000"].fx == pytest.approx(1.2)


def test_a_zoomed_photo_gets_a_lens_of_its_own(textured_scene):
    views = list(textured_scene.views)
    camera = replace(views[1].camera, width=360, height=270, cx=180, cy=135).resized(400, 300)
    views[1] = replace(views[1], camera=camera, image=cv2.resize(views[1].image[15:285, 20:380], (400, 300)))
    assert_accurate(refine_cameras(perturbed(views), PARAMS, 0), views)


def test_photos_alone_get_upright_cameras_quietly_and_repeatably(textured_scene, caplog, capfd):
    photos = photos_of(textured_scene.views)
    found, source = find_cameras(photos, None, PARAMS, 0)
    assert source == "colmap"
    assert assert_accurate(found, textured_scene.views).rotation[2, 1] > np.cos(np.radians(3))
    assert "scale is arbitrary" in caplog.text
    assert capfd.readouterr() == ("", "")
    np.testing.assert_array_equal(find_cameras(photos, None, PARAMS, 0)[0].points, found.points)


@pytest.mark.parametrize("has_poses", [True, False])
def test_of_many_photos_only_neighbours_are_matched(textured_scene, has_poses):
    views = [textured_scene.views[index] for index in (0, 3, 1, 2)]
    images, cameras = [view.image for view in views], [view.camera for view in views]
    pairs = set(Matches(images, cameras, replace(PARAMS, match_partners=1), posed=has_poses).verified(0))
    assert {(0, 2), (1, 3)} <= pairs <= {(0, 2), (1, 3), (2, 3)}


def test_the_still_room_behind_a_turntable_is_ignored(textured_scene):
    room = np.rot90(textured_scene.views[0].image, 2)
    x, y = np.indices((300, 400))[::-1]
    table = (np.hypot(x - 200, y - 150) < 130)[..., None]
    photos = [Photo(view.name, np.where(table, view.image, room)) for view in textured_scene.views]
    assert_accurate(find_cameras(photos, None, PARAMS, 0)[0], textured_scene.views, focal_percent=3)


def test_lens_distortion_is_found(textured_scene):
    camera = textured_scene.views[0].camera
    lens = Rig([replace(camera, world_to_camera=np.eye(4))], np.array([0.3]), np.zeros(1, int))
    rays = lens.directions(
        np.zeros(400 * 300, int), (camera.rays()[..., :2] * camera.fx + (200, 150)).reshape(-1, 2)
    )
    source = (lens.cameras[0].project(rays)[0] - 0.5).reshape(300, 400, 2).astype(np.float32)
    photos = [
        Photo(view.name, cv2.remap(view.image, source, None, cv2.INTER_CUBIC))
        for view in textured_scene.views
    ]
    found, _ = find_cameras(photos, None, PARAMS, 0)
    assert found.radial["0000"] == pytest.approx(0.3, abs=0.04)
    assert_accurate(found, textured_scene.views)


@pytest.mark.parametrize("exif", [True, False])
def test_two_photos_take_their_focal_length_from_exif_or_say_that_it_is_unknown(textured_scene, caplog, exif):
    views = textured_scene.views[:2]
    found, _ = find_cameras(photos_of(views, focal_px=720.0 if exif else None), None, PARAMS, 0)
    assert ("may be stretched" in caplog.text) != exif
    if exif:
        assert_accurate(found, views)


def test_a_photo_that_matches_nothing_is_left_out_by_name(textured_scene, caplog):
    stranger = Photo("a stranger", np.full((300, 400, 3), 99, np.uint8))
    found, _ = find_cameras([stranger, *photos_of(textured_scene.views[:3])], None, PARAMS, 0)
    assert sorted(found.cameras) == ["0000", "0001", "0002"]
    assert "match no others: a stranger" in caplog.text


@pytest.mark.parametrize("kind", ["blank", "copies"])
def test_photos_without_a_model_get_advice(textured_scene, kind):
    first = textured_scene.views[0]
    images = [blank(first).image if kind == "blank" else first.image[:150, :200]] * 3
    with pytest.raises(VggsError, match=r"cannot find cameras for 0, 1, 2.*stepping sideways"):
        find_cameras([Photo(str(index), image) for index, image in enumerate(images)], None, PARAMS, 0)


@silenced()
def test_views_that_share_no_point_three_ways_are_chained():
    true = [orbit_camera(azimuth, 400, 300) for azimuth in (0, 25, 65)]
    surface = true[1].unproject(trace(true[1])[0])[10::12, 10::12].reshape(-1, 3)
    pixels = [camera.project(surface)[0] for camera in true]
    same = np.column_stack([np.arange(len(surface))] * 2)
    unposed = Rig.sharing_lenses([replace(camera, world_to_camera=np.eye(4)) for camera in true])
    rig = mapping.rough_rig(unposed, [True] * 3, pixels, {(0, 1): same[::2], (1, 2): same[1::2]}, 0)
    assert not rig.unplaced
    assert errors(rig.cameras, true, 2.6, surface)["centre, % of depth"] < 1


def test_a_networks_cameras_are_refined_and_one_without_matches_is_kept(textured_scene, caplog):
    views = [*textured_scene.views[:3], blank(textured_scene.views[3])]
    found, source = find_cameras(photos_of(views), perturbed(views), PARAMS, 0)
    assert source == "vggt"
    back = assert_accurate(found, views[:3])
    assert np.linalg.norm(back.points(found.cameras["0003"].center) - views[3].camera.center) < 0.3
    assert "refine the cameras of 0003" in caplog.text


def test_a_networks_wrong_cameras_give_way_to_colmaps(textured_scene, caplog):
    views, rng = textured_scene.views, np.random.default_rng(0)
    wrong = [replace(view, camera=perturb(view.camera, 2.6, 60, 0.0, rng)) for view in views]
    found, source = find_cameras(photos_of(views), wrong, PARAMS, 0)
    assert source == "colmap"
    assert_accurate(found, views)
    assert "VGGT's cameras do not fit" in caplog.text


def test_with_no_matches_the_networks_depth_gives_the_points(textured_scene):
    views = [
        replace(blank(view), prior=Prior(trace(view.camera.reduced(4))[0], np.full((75, 100), 3.0)))
        for view in textured_scene.views[:2]
    ]
    found, _ = find_cameras(photos_of(views), views, PARAMS, 0)
    assert len(found.points) > 1000
    assert_accurate(found, views)


def test_three_wide_real_photos_get_their_cameras(shared):
    scene = load_scene(shared / "bench/scenes/dtu24", Settings().scene)
    found, _ = find_cameras(photos_of(scene.views), None, CameraParams(), 0)
    cameras, true = [found.cameras[view.name] for view in scene.views], [view.camera for view in scene.views]
    measured = errors(cameras, true, 1.0, scene.points)
    assert measured["rotation, degrees"] < 1.5
    assert measured["focal length, %"] < 5
