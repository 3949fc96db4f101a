"""What pycolmap does for us: two-view verification, incremental mapping and bundle adjustment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from vggs.cameras.rig import Rig
from vggs.cameras.tracks import PairMatches, Tracks
from vggs.scene.camera import Camera
from vggs.utils.colmap import pycolmap

_MIN_INLIERS = 15
_LOOSE_MAPPER = {
    "init_min_num_inliers": 20,
    "init_min_tri_angle": 2.0,
    "init_max_forward_motion": 1.0,
    "abs_pose_min_num_inliers": 8,
    "abs_pose_min_inlier_ratio": 0.1,
    "filter_min_tri_angle": 0.5,
}


@contextmanager
def silenced() -> Iterator[None]:
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, int(pycolmap.logging.FATAL)
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = level


def radial_lens(camera: Camera, radial: float = 0.0) -> pycolmap.Camera:
    """fx and fy stay apart in the OPENCV model, whose first coefficient is the radial one."""
    params = [camera.fx, camera.fy, camera.cx, camera.cy, radial, 0, 0, 0]
    return pycolmap.Camera(model="OPENCV", width=camera.width, height=camera.height, params=params)


def _one_focal_lens(camera: Camera, radial: float, camera_id: int) -> pycolmap.Camera:
    params = [camera.fx, camera.cx, camera.cy, radial]
    return pycolmap.Camera(
        camera_id=camera_id, model="SIMPLE_RADIAL", width=camera.width, height=camera.height, params=params
    )


def _matrix(pose: pycolmap.Rigid3d) -> np.ndarray:
    return np.vstack([pose.matrix(), [0, 0, 0, 1]])


def _adopted(camera: Camera, model: pycolmap.Reconstruction, view: int) -> Camera:
    """`camera` with the view's pose and focal length in the model, and its own ratio of fy to fx."""
    image = model.image(view + 1)
    zoom = float(model.camera(image.camera_id).params[0] / camera.fx)
    pose = _matrix(image.cam_from_world())
    return replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom, world_to_camera=pose)


def verify(
    first: Camera,
    first_pixels: np.ndarray,
    second: Camera,
    second_pixels: np.ndarray,
    matches: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Those of the matches (M, 2) that fit one two-view geometry; none if too few do to rule out chance."""
    ransac = {
        "max_error": 2.0,
        "min_inlier_ratio": 0.15,
        "max_num_trials": 30_000,
        "random_seed": seed % 2**31,
    }
    options = pycolmap.TwoViewGeometryOptions(
        min_num_inliers=_MIN_INLIERS, detect_watermark=False, ransac=ransac
    )
    lenses = [_one_focal_lens(camera, 0.0, number) for number, camera in enumerate((first, second), 1)]
    geometry = pycolmap.estimate_two_view_geometry(
        lenses[0], first_pixels, lenses[1], second_pixels, matches.astype(np.uint32), options
    )
    inliers = geometry.inlier_matches.astype(int)
    # Any seven matches fit, and so do some of the others.
    return inliers if len(inliers) >= _MIN_INLIERS + 0.04 * len(matches) else inliers[:0]


def relative_pose(
    first: Camera, first_pixels: np.ndarray, second: Camera, second_pixels: np.ndarray, seed: int
) -> np.ndarray | None:
    """(4, 4) from the first camera's frame to the second's, one unit away, given matching pixels (M, 2)."""
    found = pycolmap.estimate_relative_pose(
        radial_lens(first),
        first_pixels,
        radial_lens(second),
        second_pixels,
        pycolmap.RANSACOptions(max_error=4.0, random_seed=seed % 2**31),
    )
    return _matrix(found["cam2_from_cam1"]) if found else None


def map_incrementally(
    rig: Rig,
    known_focal: Sequence[bool],
    pixels: Sequence[np.ndarray],
    matches: PairMatches,
    loose: bool,
    seed: int,
) -> dict[int, Camera]:
    """The cameras, by view, of the largest model that COLMAP builds. The poses in `rig` are not used."""
    # One thread makes the result repeatable.
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=1,
        random_seed=seed % 2**31,
        extract_colors=False,
        min_model_size=2,
        ba_refine_extra_params=False,
        ba_global_max_refinements=2,
        ba_global_function_tolerance=1e-4,
        ba_local_function_tolerance=1e-3,
        triangulation={"ignore_two_view_tracks": False},
        mapper=_LOOSE_MAPPER if loose else {},
    )
    pycolmap.set_random_seed(seed % 2**31)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "matches.db"
        _write_database(path, rig, known_focal, pixels, matches)
        models = pycolmap.incremental_mapping(path, folder, folder, options).values()
    model = max(models, key=lambda model: (model.num_reg_images(), model.num_points3D()), default=None)
    if model is None:
        return {}
    return {n - 1: _adopted(rig.cameras[n - 1], model, n - 1) for n in sorted(model.reg_image_ids())}


def _write_database(
    path: Path, rig: Rig, known_focal: Sequence[bool], pixels: Sequence[np.ndarray], matches: PairMatches
) -> None:
    with pycolmap.Database.open(path) as database:
        for view, first in enumerate(rig.lens.tolist()):
            if view == first:
                lens = _one_focal_lens(rig.cameras[view], 0.0, view + 1)
                lens.has_prior_focal_length = known_focal[view]
                database.write_camera(lens, use_camera_id=True)
            image = pycolmap.Image(name=str(view), camera_id=first + 1, image_id=view + 1)
            database.write_image(image, use_image_id=True)
            database.write_keypoints(view + 1, pixels[view].astype(np.float32))
        kind = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED
        for (a, b), inliers in matches.items():
            geometry = pycolmap.TwoViewGeometry(config=kind, inlier_matches=inliers.astype(np.uint32))
            database.write_two_view_geometry(a + 1, b + 1, geometry)


def adjust_bundle(
    rig: Rig, tracks: Tracks, points: np.ndarray, robust_px: float, *, focal: bool, radial: bool
) -> tuple[Rig, np.ndarray]:
    """The poses and points (P, 3), and each lens's `focal` and `radial` if free, of least Cauchy loss."""
    model, config = pycolmap.Reconstruction(), pycolmap.BundleAdjustmentConfig()
    slots = np.zeros(len(tracks.view), int)
    for view, (camera, first) in enumerate(zip(rig.cameras, rig.lens.tolist(), strict=True)):
        if view == first:
            model.add_camera_with_trivial_rig(_one_focal_lens(camera, rig.radial[view], view + 1))
        (seen,) = np.nonzero(tracks.view == view)
        slots[seen] = np.arange(len(seen))
        # Square pixels leave one focal length to find; two are too many for a few photos.
        square = (tracks.pixels[seen] - (0, camera.cy)) * (1, camera.fx / camera.fy) + (0, camera.cy)
        image = pycolmap.Image(name=str(view), keypoints=square, camera_id=first + 1, image_id=view + 1)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.world_to_camera[:3]))
        if len(seen):
            config.add_image(view + 1)
    elements = list(map(pycolmap.TrackElement, (tracks.view + 1).tolist(), slots.tolist()))
    bounds = [*tracks.firsts.tolist(), len(elements)]
    ids = [
        model.add_point3D(point, pycolmap.Track(elements[bounds[index] : bounds[index + 1]]))
        for index, point in enumerate(points)
    ]
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    # A weakly fixed focal length creeps for hundreds of steps; other problems stop after a few.
    solver = {
        "num_threads": 1,
        "function_tolerance": 1e-5,
        "max_num_iterations": 400,
        "use_nonmonotonic_steps": True,
    }
    loss = {"loss_function_type": pycolmap.LossFunctionType.CAUCHY, "loss_function_scale": robust_px}
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=focal,
        refine_extra_params=radial,
        print_summary=False,
        ceres={**loss, "solver_options": solver},
    )
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    cameras = [_adopted(camera, model, view) for view, camera in enumerate(rig.cameras)]
    radials = np.array([model.camera(first + 1).params[3] for first in rig.lens.tolist()])
    return replace(rig, cameras=cameras, radial=radials), np.array(
        [model.point3D(number).xyz for number in ids]
    )
