"""Checking an export's file and options, before any work."""

import math
import os
from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral, Real
from pathlib import Path

from vggs.arguments.export import ExportParams
from vggs.meshing.formats import obj_companions
from vggs.scene.names import PICTURE_SUFFIXES
from vggs.utils.errors import VggsError

_CHOICE = {"whole", "crop", "min_confidence"}
"""The options that choose what is exported."""
_SCALE = {"size", "between", "distance"}
"""The options that set its scale."""
_OPTIONS = {
    ".glb": _CHOICE | _SCALE | {"triangles", "texture_size"},
    ".obj": _CHOICE | _SCALE | {"triangles", "texture_size"},
    ".stl": _CHOICE | _SCALE | {"triangles"},
    ".ply": _CHOICE | {"triangles", "splats"},
    ".mp4": _CHOICE | {"triangles", "texture_size", "splats"},
}
"""The options that act on each kind of file."""
_RANGES = {
    "min_confidence": (Real, 0, 1000),
    "triangles": (Integral, 100, 10_000_000),
    "texture_size": (Integral, 256, 8192),
    "size": (Real, 0.001, 10**9),
    "distance": (Real, 0.001, 10**9),
}
"""Each number's kind, and its least and greatest value."""


def check_export(path: Path, params: ExportParams, keep: Iterable[Path] = ()) -> None:
    """Raise a VggsError unless the export can be tried.

    Args:
        keep: files, and folders with all that is in them, that must not be written to.
    """
    if path.suffix.lower() not in _OPTIONS:
        raise VggsError(f"cannot export {path}: its name must end in {', '.join(_OPTIONS)}")
    _check_values(params)
    _check_combination(path.suffix.lower(), params)
    keep = list(keep)
    for file in written_files(path):
        _check_place(file, keep)


def written_files(path: Path) -> list[Path]:
    return [path, *obj_companions(path)] if path.suffix.lower() == ".obj" else [path]


def needs_photos(path: Path, params: ExportParams) -> bool:
    return "texture_size" in _OPTIONS[path.suffix.lower()] and not params.splats


def _check_values(params: ExportParams) -> None:
    for name, (kind, least, most) in _RANGES.items():
        value = getattr(params, name)
        if value is not None and not (isinstance(value, kind) and least <= float(value) <= most):
            number = "a whole number" if kind is Integral else "a number"
            raise VggsError(f"--{name} must be {number} from {least:,} to {most:,}, not {value!r}")
    for name in ("whole", "splats"):
        if getattr(params, name) not in (True, False):
            raise VggsError(f"{name} must be True or False, not {getattr(params, name)!r}")
    for name in ("crop", "between"):
        if (values := getattr(params, name)) is None:
            continue
        numbers = list(values) if isinstance(values, Iterable) else []
        if len(numbers) != 6 or not all(isinstance(each, Real) and math.isfinite(each) for each in numbers):
            raise VggsError(f"--{name} takes six numbers: X Y Z of one point, and X Y Z of another")
        same = [one == other for one, other in zip(numbers[:3], numbers[3:], strict=True)]
        if name == "crop" and any(same):
            raise VggsError("the two corners of --crop must differ in X, in Y and in Z")
        if all(same):
            raise VggsError("the two points of --between are the same")


def _check_combination(suffix: str, params: ExportParams) -> None:
    values = {field.name: (getattr(params, field.name), field.default) for field in fields(params)}
    given = {
        name
        for name, (value, default) in values.items()
        if value is not None and (default is None or value != default)
    }
    for name in sorted(given - _OPTIONS[suffix]):
        kinds = ", ".join(kind for kind, options in _OPTIONS.items() if name in options)
        raise VggsError(f"--{name} has no effect on a {suffix}; it is for {kinds}")
    for pair in ("whole crop", "size between", "size distance", "splats triangles", "splats texture_size"):
        if given.issuperset(pair.split()):
            raise VggsError("give --{} or --{}, not both".format(*pair.split()))
    if len(given & {"between", "distance"}) == 1:
        raise VggsError("--between and --distance go together: two points, and the millimetres between them")


def _check_place(file: Path, keep: list[Path]) -> None:
    places = [place for place in (file.resolve(), *file.resolve().parents) if os.path.exists(place)]  # noqa: PTH110
    for kept in keep:
        # samefile also sees through a disk that ignores case.
        if file.resolve().is_relative_to(kept.resolve()) or (
            kept.exists() and any(map(kept.samefile, places))
        ):
            raise VggsError(f"cannot export to {file}: the run or its input has {kept}; choose another name")
        is_picture = {file.suffix.lower(), kept.suffix.lower()} <= set(PICTURE_SUFFIXES)
        if is_picture and file.parent.resolve() == kept.parent.resolve():
            raise VggsError(
                f"cannot export to {file.parent}: the texture would be taken for one of its photos"
            )
    if places[0] == file.resolve() and file.is_dir():
        raise VggsError(f"cannot export to {file}: it is a folder")
    folder = places[places[0] == file.resolve()]
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise VggsError(f"cannot export to {file}: {folder} is not a folder that can be written to")
