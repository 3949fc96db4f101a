from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.spoiled_cameras import perturb, worst_turn_deg
from tests.cameras.scenes import random_similarity
from vggs.arguments.cameras import CameraParams
from vggs.cameras import adjustment
from vggs.cameras.adjustment import Leeway, adjust, deserved_trust, spreads_deg
from vggs.cameras.growing import Anchors, Seeds, grow
from vggs.cameras.matches import Matches
from vggs.cameras.placement import Placement
from vggs.cameras.placement_files import read_settled, write_settled
from vggs.cameras.rig import Rig, Similarity, posed
from vggs.cameras.settling import Settled
from vggs.cameras.tracking import grey_photo, smoothed, track
from vggs.cameras.tracks import Bundle, Tracks
from vggs.cameras.upright import up_direction
from vggs.evaluation.synthetic import orbit_camera

WARP = np.array([[0.9, 0.2, -10.0], [-0.1, 0.8, 25.0]])


@pytest.fixture
def warped(views):
    """A grey photo, a warped copy at another exposure, and the true warps of pixels (N, 2)."""
    grey = grey_photo(views[0].image, views[0].camera)
    copy = cv2.warpAffine(grey // 2 + 30, WARP, grey.shape[::-1], flags=cv2.INTER_CUBIC)

    def warps(pixels):
        centres = (pixels - 0.5) @ WARP[:, :2].T + WARP[:, 2] + 0.5
        return np.dstack([np.tile(WARP[:, :2], (len(pixels), 1, 1)), centres])

    return grey, copy, warps


def test_patches_are_tracked_through_a_warp_and_a_change_of_exposure(warped):
    grey, copy, warps = warped
    rng = np.random.default_rng(0)
    pixels = rng.uniform(40, 140, (200, 2))
    guesses = warps(pixels) + rng.normal(size=(200, 2, 3)) * (0.05, 0.05, 0.8)
    tracked = track(smoothed(grey), smoothed(copy), pixels, guesses)
    assert np.median(np.linalg.norm(tracked.warps[..., 2] - warps(pixels)[..., 2], axis=1)) < 0.08
    assert np.median(tracked.correlation) > 0.97


@pytest.mark.parametrize("place", [-50.0, 3.0, 1e12, np.nan])
def test_a_patch_outside_the_photo_is_lost(warped, place):
    photo = smoothed(warped[0])
    tracked = track(photo, photo, np.array([[90.0, 90.0]]), np.array([[[1, 0, place], [0, 1, 90.0]]]))
    assert not tracked.correlation[0] > 0


def test_one_right_seed_covers_the_photo_and_a_wrong_one_leads_nowhere(warped):
    grey, copy, warps = warped
    source, target, pixel = Anchors.of(grey, 500), Anchors.of(copy, 500), np.array([[100.0, 90.0]])
    flow = grow(source, target, Seeds(pixel, warps(pixel)))
    assert len(flow.anchor) > 0.6 * len(source.pixels)
    assert np.quantile(np.linalg.norm(flow.found - warps(flow.pixels)[..., 2], axis=1), 0.9) < 0.3
    assert len(grow(source, target, Seeds(pixel, warps(pixel + 25))).anchor) < 5


def exact_tracks(rig, count=80):
    """Each view's own points, in every other view."""
    rng, rows = np.random.default_rng(0), []
    for source in range(len(rig.cameras)):
        points = rng.uniform(-0.5, 0.5, (count, 3))
        seen = [rig.project(view, points - center) for view, center in enumerate(rig.centers)]
        for target in set(range(len(seen))) - {source}:
            warps = np.dstack([np.tile(np.eye(2), (count, 1, 1)), seen[target]])
            rows.append((*np.broadcast_arrays(source, target, np.arange(count)), seen[source], warps))
    columns = list(map(np.concatenate, zip(*rows, strict=True)))
    return Tracks(*columns, np.zeros((len(columns[0]), 2, 2)))


@pytest.fixture
def rig():
    return Rig([orbit_camera(20 * view, 400, 300) for view in range(4)], np.full(4, -0.2), np.zeros(4, int))


def test_rays_and_projection_undo_each_other_through_distortion(rig):
    pixels = np.random.default_rng(0).uniform(0, 300, (50, 2))
    np.testing.assert_allclose(rig.project(1, rig.rays(1, pixels)), pixels, atol=1e-6)


def test_the_jacobian_matches_finite_differences(rig):
    bundle = Bundle.triangulated(rig, exact_tracks(rig, 5), 1.0)
    steps = np.random.default_rng(0).normal(0, 1e-7, (4, 9))
    moved = Bundle(adjustment._moved(rig, steps), bundle.tracks, bundle.inverse_depths + 1e-7)
    by_row = np.hstack([steps[bundle.tracks.source], steps[bundle.tracks.target], np.full((60, 1), 1e-7)])
    predicted = (adjustment._jacobian(bundle) @ by_row[..., None])[..., 0]
    np.testing.assert_allclose(moved.residuals - bundle.residuals, predicted, atol=1e-8)


def test_one_wrong_camera_comes_free_of_its_prior_and_wrong_matches_have_no_say(rig):
    tracks, rng = exact_tracks(rig), np.random.default_rng(0)
    tracks.warps[::5, :, 2] += rng.normal(0, 30, (len(tracks) // 5, 2))
    wrong = rig.with_cameras({2: perturb(rig.cameras[2], 2.6, 3.0, 0.0, rng)})
    found = adjust(wrong, tracks, Leeway(wrong, 1e-3, 1e-3), (10.0, 2.0, 0.2, 0.2)).rig
    assert worst_turn_deg(found.cameras, rig.cameras) < 0.05
    np.testing.assert_allclose(found.centers, rig.centers, atol=0.01)


def test_smooth_residuals_lower_the_trust_and_that_widens_the_spread(rig):
    noisy, bent = exact_tracks(rig, 400), exact_tracks(rig, 400)
    noisy.warps[..., 2] += np.random.default_rng(0).normal(0, 0.15, (len(noisy), 2))
    bent.warps[..., 1, 2] += 0.2 * np.sin(bent.pixels[:, 0] / 60 + bent.target)
    bundles = [Bundle.triangulated(rig, tracks, 1.0) for tracks in (noisy, bent)]
    trusts = [deserved_trust(bundle, 0.15) for bundle in bundles]
    assert trusts[0] > 0.5 and trusts[1] < 0.05
    spreads = [spreads_deg(bundles[0], Leeway(rig, 1.0, 1.0, trust=trust), 0.15) for trust in (1.0, 0.01)]
    np.testing.assert_allclose(spreads[1] / spreads[0], 10, rtol=0.01)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_a_similarity_is_recovered_even_from_cameras_in_a_line(count):
    moved = random_similarity(np.random.default_rng(count))
    camera = orbit_camera(0, 40, 30)
    cameras = [posed(camera, camera.rotation, np.array([index, 0.0, 0.0])) for index in range(count)]
    found = Similarity.between(cameras, list(map(moved.camera, cameras)))
    np.testing.assert_allclose(found.points(np.eye(3)), moved.points(np.eye(3)), atol=1e-9)


def up_error_deg(cameras, points):
    moved = random_similarity(np.random.default_rng(0))
    up = up_direction(list(map(moved.camera, cameras)), moved.points(points))
    return np.degrees(np.arccos(min(up @ moved.rotation[:, 2], 1)))


def cloud(*extent):
    return np.random.default_rng(0).uniform(-1, 1, (500, 3)) * extent


@pytest.mark.parametrize("azimuths", [(-20, 0, 20), range(0, 360, 45)])
def test_without_a_ground_up_comes_from_how_the_cameras_are_held(azimuths):
    assert (
        up_error_deg([orbit_camera(each, 40, 30, elevation_deg=55) for each in azimuths], cloud(1, 1, 1)) < 4
    )


def test_a_table_is_level_though_the_cameras_are_not():
    roll = cv2.Rodrigues(np.array([0, 0, 0.1]))[0]
    cameras = [orbit_camera(azimuth, 40, 30) for azimuth in (-20, 0, 20)]
    rolled = [posed(camera, roll @ camera.rotation, camera.center) for camera in cameras]
    assert up_error_deg(rolled, np.vstack([cloud(1, 1, 0.002), cloud(0.2, 0.2, 0.2) + 0.2])) < 0.2


@pytest.mark.parametrize(("turns_back", "count"), [(True, 6), (False, 6), (False, 3)])
def test_the_ground_lies_under_cameras_that_look_straight_down(turns_back, count):
    down = orbit_camera(0, 40, 30, elevation_deg=89.5)
    back = np.diag([-1.0, -1, 1]) if turns_back else np.eye(3)
    strips = [(down.rotation, -0.4), (down.rotation @ back, 0.4)]
    cameras = [posed(down, turn, np.array([x, y, 2.0])) for turn, y in strips for x in (-0.5, 0, 0.5)]
    assert up_error_deg(cameras[:count], cloud(1, 1, 0.002)) < 0.2


@pytest.mark.parametrize("azimuths", [(-10, 0, 10), (20, 30, 40)])
def test_a_wall_is_not_taken_for_the_ground(azimuths):
    assert (
        up_error_deg([orbit_camera(each, 40, 30, elevation_deg=5) for each in azimuths], cloud(0, 1, 1)) < 3
    )


@pytest.mark.parametrize("has_poses", [True, False])
def test_of_many_photos_only_neighbours_are_matched(views, has_poses):
    shuffled = [views[index] for index in (0, 3, 1, 2)]
    cameras = [view.camera for view in shuffled]
    matches = Matches(shuffled, cameras, CameraParams(match_partners=1), 0)
    pairs = set(matches.likely_pairs(Rig.sharing_lenses(cameras) if has_poses else None))
    assert {(0, 2), (1, 3)} <= pairs <= {(0, 2), (1, 3), (2, 3)}


def test_a_placement_is_stored_exactly(tmp_path):
    camera = replace(orbit_camera(7, 40, 30), fx=1 / 3)
    placement = Placement(
        {"a": camera}, {"a": 0.1}, cloud(1, 1, 1), left_out={"b": "copy"}, spread_deg={"a": 0.2}
    )
    write_settled(tmp_path, Settled("refined", placement, checked=True))
    read = read_settled(tmp_path)
    assert (read.source, read.checked) == ("refined", True)
    np.testing.assert_equal(vars(read.placement.cameras["a"]), vars(camera))
    np.testing.assert_equal(vars(read.placement) | {"cameras": 0}, vars(placement) | {"cameras": 0})
