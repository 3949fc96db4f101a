"""From COLMAP's camera models to pinhole views."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.views import Prior, View
from vggs.utils.colmap import pycolmap, uses_pycolmap

_GRID_WIDTH = 256
"""Distortion is smooth, so it is worked out on a grid about this wide and interpolated."""


@dataclass(frozen=True)
class Lens:
    """One of COLMAP's camera models, as plain data."""

    model_name: str
    width: int
    height: int
    params: tuple[float, ...]
    extra_radial: tuple[float, ...] = ()
    """Coefficients of r^2, r^4, ... to add to the model's radial factor, for terms that it lacks."""


def polynomial_lens(camera: Camera, radial: list[float], tangential: list[float]) -> Lens:
    """nerfstudio's and Metashape's lens: OpenCV's, with a radial factor of 1 + k1 r^2 + ... + k4 r^8.

    COLMAP's model ends at r^6. It gets the nearest such polynomial, from which it finds the photo's outline.
    """
    fitted, rest = np.array(radial[:3]), ()
    if radial[3]:
        corner = np.hypot(camera.width / camera.fx, camera.height / camera.fy) / 2
        powers = np.linspace(0, corner**2)[:, None] ** np.arange(1, 5)
        fitted = np.linalg.lstsq(powers[:, :3], powers @ radial)[0]
        rest = tuple((radial - np.append(fitted, 0)).tolist())
    k1, k2, k3 = fitted.tolist()
    params = camera.fx, camera.fy, camera.cx, camera.cy, k1, k2, *tangential, k3, 0, 0, 0
    return Lens("FULL_OPENCV", camera.width, camera.height, params, rest)


def _colmap_camera(lens: Lens) -> "pycolmap.Camera":
    return pycolmap.Camera(model=lens.model_name, width=lens.width, height=lens.height, params=lens.params)


@uses_pycolmap
def split_lens(lens: Lens, world_to_camera: np.ndarray) -> tuple[Camera, Lens | None]:
    """The camera without its distortion, and `lens` if it has any. Raises ValueError if it cannot be one."""
    model = _colmap_camera(lens)
    if not model.is_perspective():
        raise ValueError(f"{lens.model_name} cameras are not supported; cut the panoramas into pinhole views")
    if not model.verify_params():
        raise ValueError(f"a {lens.model_name} camera needs the parameters {model.params_info}")
    focal = model.focal_length_x, model.focal_length_y
    if not np.isfinite(lens.params).all() or min(*focal, lens.width, lens.height) <= 0:
        raise ValueError("a camera's size and focal length must be positive, and its parameters finite")
    center = model.principal_point_x, model.principal_point_y
    # A fisheye bends lines even when all its coefficients are zero.
    is_distorted = model.is_perspective_fisheye() or model.params[model.extra_params_idxs()].any()
    return Camera(lens.width, lens.height, *focal, *center, world_to_camera), lens if is_distorted else None


@uses_pycolmap
def _straight_camera(lens: Lens, world_to_camera: np.ndarray) -> Camera:
    """The largest pinhole camera that sees nothing outside the photo."""
    model = pycolmap.undistort_camera(pycolmap.UndistortCameraOptions(), _colmap_camera(lens))
    fx, fy, cx, cy = model.params.tolist()
    return Camera(model.width, model.height, fx, fy, cx, cy, world_to_camera)


@uses_pycolmap
def _pixels_through(lens: Lens, rays: np.ndarray) -> np.ndarray:
    """Where rays (N, 3) with z = 1 land in the photo, (N, 2)."""
    model = _colmap_camera(lens)
    extra = np.polynomial.polynomial.polyval((rays[:, :2] ** 2).sum(1), (0, *lens.extra_radial))
    focal = model.focal_length_x, model.focal_length_y
    return model.img_from_cam(rays) + extra[:, None] * rays[:, :2] * focal


def undistort(view: View, lens: Lens) -> View:
    """The pinhole view, with no blank border, of a photo taken through `lens`. Its mask and prior follow.

    Only the pose of `view.camera` is used. The photo may be a resized copy of what `lens` describes.
    """
    height, width = view.image.shape[:2]
    pinhole, distortion = split_lens(lens, view.camera.world_to_camera)
    if distortion is None:
        return replace(view, camera=pinhole.resized(width, height))
    camera = _straight_camera(lens, pinhole.world_to_camera).reduced(lens.width / width)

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
    alpha = None if view.alpha is None else warp(view.alpha, cv2.INTER_LINEAR)
    image = warp(view.image, cv2.INTER_LINEAR)
    return replace(view, camera=camera, image=image, mask=mask, prior=prior, alpha=alpha)


def _source_pixels(camera: Camera, lens: Lens, width: int, height: int) -> np.ndarray:
    """(H, W, 2) array indices (x, y) of `camera`'s pixels in a width x height picture through `lens`."""
    step = max(1, camera.width // _GRID_WIDTH)
    columns, rows = camera.width // step + 3, camera.height // step + 3
    padded = replace(
        camera, width=columns * step, height=rows * step, cx=camera.cx + step, cy=camera.cy + step
    )
    grid = padded.resized(columns, rows)
    pixels = _pixels_through(lens, grid.rays().reshape(-1, 3)).reshape(rows, columns, 2)
    indices = np.nan_to_num(pixels * (width / lens.width, height / lens.height) - 0.5).astype(np.float32)
    full = cv2.resize(indices, (columns * step, rows * step), interpolation=cv2.INTER_LINEAR)
    return full[step : step + camera.height, step : step + camera.width]
