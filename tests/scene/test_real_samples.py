import cv2
import numpy as np
import pytest

from tests.scene.folders import load


def reprojection_error_px(first, second):
    """The median, over SIFT matches triangulated from the two cameras."""
    sift = cv2.SIFT_create(1000)
    (keys_a, found_a), (keys_b, found_b) = (
        sift.detectAndCompute(view.image, None) for view in (first, second)
    )
    matches = [a for a, b in cv2.BFMatcher().knnMatch(found_a, found_b, 2) if a.distance < 0.7 * b.distance]
    assert len(matches) > 10
    # SIFT works on a doubled picture, which already moves its points by a quarter of a pixel.
    in_first = np.array([keys_a[match.queryIdx].pt for match in matches]) + 0.25
    in_second = np.array([keys_b[match.trainIdx].pt for match in matches]) + 0.25
    projections = [view.camera.intrinsics @ view.camera.world_to_camera[:3] for view in (first, second)]
    points = cv2.triangulatePoints(*projections, in_first.T, in_second.T)
    pixels, depth = first.camera.project((points[:3] / points[3]).T)
    assert np.median(depth) > 0
    return np.median(np.linalg.norm(pixels - in_first, axis=1))


@pytest.mark.parametrize(
    ("name", "count", "pair"),
    [("colmap_radial", 8, (1, 5)), ("ngp_fox", 5, (0, 1)), ("idr_scan118", 3, (0, 1))],
)
def test_cameras_agree_with_the_photos(shared, name, count, pair):
    views = load(shared / "data" / "inputs" / name, max_photo_size=800).views
    assert len(views) == count
    assert reprojection_error_px(views[pair[0]], views[pair[1]]) < 0.3


def test_cut_outs_of_another_size_are_masks(shared):
    for view in load(shared / "data" / "inputs" / "idr_scan118").views:
        assert view.mask.shape == (1200, 1600)
        assert 0.15 < view.mask.mean() < 0.3


def test_phone_photos_are_upright(shared):
    photos = load(shared / "data" / "inputs" / "phone_portrait")
    assert [photo.image.shape for photo in photos] == [(1512, 1134, 3)] * 6
    assert photos[0].focal_px == pytest.approx(1223, abs=1)


def test_good_priors_pass_every_check(shared, caplog):
    scene = load(shared / "bench" / "scenes" / "pantry")
    assert all(view.prior.normal is not None for view in scene.views)
    assert (len(scene.points), caplog.text) == (90_000, "")
