"""Making a COLMAP model safe to hand to pycolmap, and reading its points.

Left to itself, pycolmap cuts a photo's name at a space, skips photos when an editor has dropped the empty
lines of images.txt, rejects a model from which photos were deleted, and hangs on a truncated binary file.
"""

import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from vggs.utils.colmap import pycolmap
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

_COUNT = struct.Struct("<Q")
"""What a binary file, and each list in it, starts with."""
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])
"""A record of points3D.bin, before its track."""
_CAMERA_HEAD = struct.Struct("<IiQQ")
"""A camera's id, model, width and height, before its parameters."""
_IMAGE_HEAD_BYTES = 64
"""An image's id, pose and camera id, before its name."""
_OBSERVATION_BYTES = 24
"""A keypoint's x and y, and its point's id."""
_TRACK_ENTRY_BYTES = 8
"""An image's id, and a keypoint's place in it."""


def copy_cameras_and_poses(folder: Path, scratch: Path) -> dict[int, str]:
    """Write the model without points, rigs or frames, as each image holds its whole pose too.

    Returns the photos' names by image id, where the copy cannot hold them.
    """
    for kind in ("bin", "txt"):
        cameras, images = folder / f"cameras.{kind}", folder / f"images.{kind}"
        if cameras.is_file() and images.is_file():
            break
    else:
        raise VggsError(f"{folder} needs cameras.bin and images.bin, or cameras.txt and images.txt")
    if kind == "bin":
        (scratch / "cameras.bin").write_bytes(_records(cameras, _camera_end)[0])
        (scratch / "images.bin").write_bytes(_records(images, _image_end)[0])
        (scratch / "points3D.bin").write_bytes(_COUNT.pack(0))
        return {}
    lenses = _by_id(cameras, _tidy_camera)
    poses = _by_id(images, lambda line: _tidy_image(line, lenses))
    (scratch / "cameras.txt").write_text("".join(f"{key} {' '.join(rest)}\n" for key, rest in lenses.items()))
    (scratch / "images.txt").write_text(
        "".join(f"{key} {' '.join(rest[:8])} _\n\n" for key, rest in poses.items())
    )
    (scratch / "points3D.txt").touch()
    return {key: rest[8] for key, rest in poses.items()}


def count_photos(folder: Path) -> int:
    """How many photos the model places; 0 if it does not say."""
    if (path := folder / "images.bin").is_file():
        with reading(path), path.open("rb") as file:
            return int.from_bytes(file.read(_COUNT.size), "little")
    if (path := folder / "images.txt").is_file():
        return sum(not _lists_observations(line.split()) for _, line in _lines(path))
    return 0


def read_model_points(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Positions (N, 3) float64 and colours (N, 3) uint8; none if there is no file."""
    if (path := folder / "points3D.bin").is_file():
        content, starts = _records(path, _point_end)
        points = np.frombuffer(b"".join(content[start : start + _POINT.itemsize] for start in starts), _POINT)
        return points["xyz"].copy(), points["rgb"].copy()
    table = np.zeros((0, 7))
    if (path := folder / "points3D.txt").is_file():
        with reading(path), warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(path, usecols=range(7), ndmin=2, encoding="utf-8-sig").reshape(-1, 7)
    return table[:, 1:4].copy(), np.nan_to_num(table[:, 4:]).clip(0, 255).astype(np.uint8)


def _records(path: Path, record_end: Callable[[bytes, int], int]) -> tuple[bytes, list[int]]:
    """A binary file's content and where each record starts, once it is known to be whole."""
    with reading(path):
        content = path.read_bytes()
    starts, offset = [], _COUNT.size
    try:
        for _ in range(_COUNT.unpack_from(content)[0]):
            starts.append(offset)
            offset = record_end(content, offset)
    except (struct.error, ValueError, OverflowError):
        offset = -1
    if offset != len(content):
        raise VggsError(f"{path} is truncated or damaged; copy or export the model again")
    return content, starts


def _list_end(content: bytes, offset: int, entry_bytes: int) -> int:
    return offset + _COUNT.size + entry_bytes * _COUNT.unpack_from(content, offset)[0]


def _camera_end(content: bytes, offset: int) -> int:
    models = {model.value: name for name, model in pycolmap.CameraModelId.__members__.items()}
    model = models.get(_CAMERA_HEAD.unpack_from(content, offset)[1], "INVALID")
    return offset + _CAMERA_HEAD.size + 8 * _parameter_count(model)


def _image_end(content: bytes, offset: int) -> int:
    return _list_end(content, content.index(0, offset + _IMAGE_HEAD_BYTES) + 1, _OBSERVATION_BYTES)


def _point_end(content: bytes, offset: int) -> int:
    return _list_end(content, offset + _POINT.itemsize, _TRACK_ENTRY_BYTES)


def _parameter_count(model: str) -> int:
    if model == "INVALID" or model not in pycolmap.CameraModelId.__members__:
        raise ValueError(f"{model} is not a COLMAP camera model")
    return len(pycolmap.Camera.create_from_model_name(1, model, 1.0, 1, 1).params)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip() and not line.lstrip().startswith("#"):
                yield number, line.strip()


def _by_id(path: Path, tidy: Callable[[str], list[str] | None]) -> dict[int, list[str]]:
    """The fields of each line that `tidy` keeps, after the id that they begin with."""
    rows: dict[int, list[str]] = {}
    for number, line in _lines(path):
        try:
            if (fields := tidy(line)) and rows.setdefault(int(fields[0]), fields[1:]) != fields[1:]:
                raise ValueError(f"id {fields[0]} is used twice")
        except ValueError as error:
            raise VggsError(f"cannot read {path}, line {number}: {error}") from error
    return rows


def _tidy_camera(line: str) -> list[str]:
    fields = line.split("#")[0].split()
    if len(fields) < 5:
        raise ValueError("expected CAMERA_ID MODEL WIDTH HEIGHT PARAMS, with spaces between")
    model = fields[1].upper()
    if len(fields) - 4 != (count := _parameter_count(model)):
        raise ValueError(f"{model} takes {count} parameters, not {len(fields) - 4}")
    return [_whole(fields[0]), model, *map(_whole, fields[2:4]), *map(_real, fields[4:])]


def _lists_observations(fields: list[str]) -> bool:
    """Whether a line of images.txt is X Y POINT3D_ID, over and over."""
    return len(fields) % 3 == 0 and all(field.lstrip("-").isdigit() for field in (fields[2], fields[-1]))


def _tidy_image(line: str, lenses: dict[int, list[str]]) -> list[str] | None:
    fields = line.split()
    if _lists_observations(fields):
        return None
    if len(fields) < 10:
        raise ValueError("expected IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, with spaces between")
    if int(camera := _whole(fields[8])) not in lenses:
        raise ValueError(f"camera {camera} is not in cameras.txt")
    return [_whole(fields[0]), *map(_real, fields[1:8]), camera, line.split(maxsplit=9)[9]]


def _real(field: str) -> str:
    try:
        if np.isfinite(value := float(field)):
            return repr(value)
    except ValueError:
        pass
    raise ValueError(f"{field!r} is not a finite number with a decimal point")


def _whole(field: str) -> str:
    if not (value := float(_real(field))).is_integer() or not 0 <= value < 2**32 - 1:
        raise ValueError(f"{field!r} is not a whole number, 0 or more")
    return str(int(value))
