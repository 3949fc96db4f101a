"""transforms.json, as nerfstudio, instant-ngp and the Blender data sets write it."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from vggs.arguments.scene import SceneParams
from vggs.scene.camera import Camera
from vggs.scene.capture import Capture, Shot, check_assumed_size, rigid_pose
from vggs.scene.layout import Layout
from vggs.scene.lens import Lens, polynomial_lens, split_lens
from vggs.scene.names import PictureFolder
from vggs.scene.pictures import read_header
from vggs.scene.point_cloud import read_points
from vggs.scene.split import Split, listed_names
from vggs.scene.strict_json import read_object
from vggs.utils.files import reading
from vggs.utils.log import log

_OPENGL_TO_OPENCV = np.array([1.0, -1.0, -1.0])
"""The signs that turn a camera's axes."""
_DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")
"""The order of nerfstudio's distortion_params."""
_FULL_OPENCV_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
"""The order of COLMAP's FULL_OPENCV, where k4 to k6 divide."""
_PERSPECTIVE_MODELS = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
"""The values of camera_model that are read, besides OPENCV_FISHEYE."""


def transforms_files(layout: Layout, params: SceneParams) -> list[Path]:
    """The camera files, and every file that they name."""
    finder, files = _Finder(layout, params), []
    for path in _camera_files(layout):
        with reading(path):
            for frame in _frames(path):
                files += [finder.photo(frame), finder.named(frame, "mask_path")]
            files += [path, finder.named(read_object(path), "ply_file_path")]
    return [path for path in files if path]


def read_transforms(layout: Layout, params: SceneParams, hold_out: bool) -> Capture:
    finder, shots, missing = _Finder(layout, params), [], []
    for path in _camera_files(layout)[: 2 if hold_out else 1]:
        with reading(path):
            for frame in _frames(path):
                if not (photo := finder.photo(frame)):
                    missing.append(frame["file_path"])
                    continue
                try:
                    camera = _camera(frame, photo)
                    if lens := _lens(frame, camera):
                        camera, lens = split_lens(lens, camera.world_to_camera)
                except ValueError as error:
                    raise ValueError(f"{frame['file_path']}: {error}") from error
                mask = finder.named(frame, "mask_path")
                if frame.get("mask_path") and not mask:
                    raise ValueError(
                        f"its mask {frame['mask_path']} is missing; restore it or remove mask_path"
                    )
                shots.append(Shot(photo, camera, lens, mask, is_test=path != layout.cameras))
    content = read_object(layout.cameras)
    split = _split(content, layout.cameras)
    if cloud := finder.named(content, "ply_file_path"):
        return Capture(shots, missing, *read_points(cloud), split)
    if content.get("ply_file_path"):
        log.warning(
            f"{content['ply_file_path']}, named in {layout.cameras}, is missing; going on without points"
        )
    return Capture(shots, missing, split=split)


def _split(content: dict[str, Any], path: Path) -> Split | None:
    """nerfstudio lets its lists overlap. A photo that is trained on is not held out."""
    train, test, validation = (
        listed_names(content, f"{part}_filenames", path) for part in ("train", "test", "val")
    )
    test = sorted(set(test or validation or ()) - set(train or ()))
    return Split(path, train, test or None) if train is not None or test else None


def read_bounds(path: Path) -> np.ndarray | None:
    """(2, 3) low and high corners, from an aabb_range of three [low, high] pairs."""
    content = read_object(path)
    if content.get("aabb_range") is None:
        return None
    with reading(path):
        bounds = _numbers(content, "aabb_range")
        if bounds.shape != (3, 2) or (bounds[:, 0] >= bounds[:, 1]).any():
            raise ValueError("aabb_range must be [[x low, x high], [y low, y high], [z low, z high]]")
    return bounds.T.copy()


def _camera_files(layout: Layout) -> list[Path]:
    test = layout.root / "transforms_test.json"
    has_test = layout.cameras.name == "transforms_train.json" and test.is_file()
    return [layout.cameras, test] if has_test else [layout.cameras]


def _frames(path: Path) -> list[dict[str, Any]]:
    """Each frame, with the file's shared values where it has none of its own."""
    content = read_object(path)
    frames = content.pop("frames")
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError("frames must be a list of objects")
    if not all(isinstance(frame.get("file_path"), str) for frame in frames):
        raise ValueError("each frame needs a file_path")
    shared = _spelled_out(content)
    return [shared | _spelled_out(frame) for frame in frames]


def _spelled_out(content: dict[str, Any]) -> dict[str, Any]:
    """Without nulls, and with a key for each of its distortion_params."""
    content = {key: value for key, value in content.items() if value is not None}
    if "distortion_params" not in content:
        return content
    values = _numbers(content, "distortion_params")
    if values.shape != (len(_DISTORTION_PARAMS),):
        raise ValueError(f"distortion_params must be [{', '.join(_DISTORTION_PARAMS)}]")
    return content | dict(zip(_DISTORTION_PARAMS, values.tolist(), strict=True))


class _Finder:
    def __init__(self, layout: Layout, params: SceneParams) -> None:
        self._root = layout.root
        self._pictures = PictureFolder(layout.images)
        self._folder_was_chosen = params.images != SceneParams.images

    def named(self, content: dict[str, Any], key: str, suffix: str = "") -> Path | None:
        if not content.get(key):
            return None
        path = self._root / (str(content[key]).replace("\\", "/") + suffix)
        return path if path.is_file() else None

    def photo(self, frame: dict[str, Any]) -> Path | None:
        as_written = self.named(frame, "file_path") or self.named(frame, "file_path", ".png")
        if as_written and not self._folder_was_chosen:
            return as_written
        return self._pictures.find(frame["file_path"])


def _numbers(content: dict[str, Any], key: str) -> np.ndarray:
    try:
        values = np.array(content[key], np.float64)
    except (ValueError, TypeError, OverflowError):
        values = np.array(math.nan)
    if not np.isfinite(values).all():
        raise ValueError(f"{key} must hold finite numbers with a decimal point, not {content[key]!r:.80}")
    return values


def _number(frame: dict[str, Any], key: str, default: float) -> float:
    if key not in frame:
        return default
    if (value := _numbers(frame, key)).ndim:
        raise ValueError(f"{key} must be one number")
    return float(value)


def _camera(frame: dict[str, Any], photo: Path) -> Camera:
    has_size = "w" in frame and "h" in frame
    width, height = (0, 0) if has_size else read_header(photo).size
    width, height = round(_number(frame, "w", width)), round(_number(frame, "h", height))
    fx, fy = _focal(frame, "x", width), _focal(frame, "y", height)
    fx, fy = fx or fy, fy or fx
    if min(fx, fy, width, height) <= 0:
        raise ValueError("it needs a positive fl_x or camera_angle_x, w and h")
    matrix = _numbers(frame, "transform_matrix")
    if matrix.shape not in ((4, 4), (3, 4)) or (len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-5):
        raise ValueError("transform_matrix must be 4 rows of 4 numbers, the last 0, 0, 0, 1")
    pose = rigid_pose((matrix[:3, :3] * _OPENGL_TO_OPENCV).T, matrix[:3, 3])
    camera = Camera(
        width, height, fx, fy, _number(frame, "cx", width / 2), _number(frame, "cy", height / 2), pose
    )
    if not has_size:
        check_assumed_size(camera, photo)
    return camera


def _focal(frame: dict[str, Any], axis: str, side: int) -> float:
    """In pixels; 0 if the frame does not say."""
    if f"fl_{axis}" in frame or f"camera_angle_{axis}" not in frame:
        return _number(frame, f"fl_{axis}", 0)
    angle = _number(frame, f"camera_angle_{axis}", 0)
    if not 0 < angle < math.pi:
        raise ValueError(f"camera_angle_{axis} must be in radians, between 0 and pi")
    return side / 2 / math.tan(angle / 2)


def _lens(frame: dict[str, Any], camera: Camera) -> Lens | None:
    """None if there is no distortion."""
    model = str(frame.get("camera_model", "OPENCV")).strip().upper()
    is_fisheye = model == "OPENCV_FISHEYE" or str(frame.get("is_fisheye")).lower() in ("true", "1")
    if not is_fisheye and model not in _PERSPECTIVE_MODELS:
        raise ValueError(f"camera_model {model} is not supported; use OPENCV or OPENCV_FISHEYE")
    k1, k2, p1, p2, k3, k4, k5, k6 = distortion = [_number(frame, key, 0) for key in _FULL_OPENCV_KEYS]
    pinhole = camera.fx, camera.fy, camera.cx, camera.cy
    if is_fisheye:
        return Lens("OPENCV_FISHEYE", camera.width, camera.height, (*pinhole, k1, k2, k3, k4))
    if model == "FULL_OPENCV" or k5 or k6:
        return Lens("FULL_OPENCV", camera.width, camera.height, (*pinhole, *distortion))
    return polynomial_lens(camera, [k1, k2, k3, k4], [p1, p2]) if any(distortion) else None
