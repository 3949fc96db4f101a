"""From COLMAP's camera models to pinhole views."""

from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.views import Prior, View

if TYPE_CHECKING:
    from vggs.utils.colmap import pycolmap

# Distortion is smooth, so it is worked out on a grid about this wide and interpolated.
_GRID_WIDTH = 256


def pinhole_part(lens: "pycolmap.Camera", world_to_camera: np.ndarray) -> Camera:
    """The camera without its distortion. Raises ValueError if it cannot be one."""
    if not lens.is_perspective():
        raise ValueError(f"{lens.model_name} cameras are not supported; cut the panoramas into pinhole views")
    if not lens.verify_params():
        raise ValueError(f"a {lens.model_name} camera needs the parameters {lens.params_info}")
    focal = lens.focal_length_x, lens.focal_length_y
    if not np.isfinite(lens.params).all() or min(*focal, lens.width, lens.height) <= 0:
        raise ValueError("a camera's size and focal length must be positive, and its parameters finite")
    center = lens.principal_point_x, lens.principal_point_y
    return Camera(lens.width, lens.height, *focal, *center, world_to_camera)


def is_distorted(lens: "pycolmap.Camera") -> bool:
    # A fisheye bends lines even when all its coefficients are zero.
    return bool(lens.is_perspective_fisheye() or lens.params[lens.extra_params_idxs()].any())


def undistort(view: View, lens: "pycolmap.Camera") -> View:
    """The pinhole view, with no blank border, of a photo taken through `lens`. Its mask and prior follow.

    Only the pose of `view.camera` is used. The photo may be a resized copy of what `lens` describes.
    """
    from vggs.utils.colmap import pycolmap

    height, width = view.image.shape[:2]
    pose = view.camera.world_to_camera
    if not is_distorted(lens):
        return replace(view, camera=pinhole_part(lens, pose).resized(width, height))
    straight = pycolmap.undistort_camera(pycolmap.UndistortCameraOptions(), lens)
    camera = pinhole_part(straight, pose).reduced(lens.width / width)

    def warp(values: np.ndarray, interpolation: int) -> np.ndarray:
        rows, columns = values.shape[:2]
        size = max(1, round(camera.width * columns / width)), max(1, round(camera.height * rows / height))
        source = _source_pixels(camera.resized(*size), lens, columns, rows)
        return cv2.remap(
            values, source[..., 0], source[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE
        )

    mask = None if view.mask is None else warp(view.mask.astype(np.uint8), cv2.INTER_NEAREST) > 0
    prior = view.prior and Prior(
        warp(view.prior.depth, cv2.INTER_LINEAR),
        warp(view.prior.confidence, cv2.INTER_NEAREST),
        None if view.prior.normal is None else warp(view.prior.normal, cv2.INTER_NEAREST),
        view.prior.origin,
    )
    return View(view.name, camera, warp(view.image, cv2.INTER_LINEAR), mask, prior)


def _source_pixels(camera: Camera, lens: "pycolmap.Camera", width: int, height: int) -> np.ndarray:
    """(H, W, 2) array indices (x, y) of `camera`'s pixels in a width x height picture through `lens`."""
    step = max(1, camera.width // _GRID_WIDTH)
    columns, rows = camera.width // step + 3, camera.height // step + 3
    padded = replace(
        camera, width=columns * step, height=rows * step, cx=camera.cx + step, cy=camera.cy + step
    )
    grid = padded.resized(columns, rows)
    pixels = lens.img_from_cam(grid.rays().reshape(-1, 3)).reshape(rows, columns, 2)
    indices = np.nan_to_num(pixels * (width / lens.width, height / lens.height) - 0.5).astype(np.float32)
    full = cv2.resize(indices, (columns * step, rows * step), interpolation=cv2.INTER_LINEAR)
    return full[step : step + camera.height, step : step + camera.width]
