"""Coloured points in a PLY file."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement, PlyParseError

from vggs.utils.files import atomic_path, reading

_AXES = ("x", "y", "z")
"""A vertex's position, as the file names it."""
_CHANNELS = ("red", "green", "blue")
"""Its colour."""
_LONGEST_HEADER = 1 << 16
"""The bytes in which a header must end for the fast text reader to be used."""


def read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 3) float64 and colours (N, 3) uint8, grey if the file has none."""
    with reading(path, PlyParseError, MemoryError):
        vertices = _read_vertices(path)
        points = np.stack([vertices[axis] for axis in _AXES], 1).astype(np.float64)
        if not set(_CHANNELS) <= set(vertices.dtype.names or ()):
            return points, np.full(points.shape, 128, np.uint8)
        colors = np.stack([vertices[channel] for channel in _CHANNELS], 1)
    if colors.dtype.kind == "f":
        colors = np.nan_to_num(colors)
        colors = (colors * (255 if colors.max(initial=0) <= 1 else 1)).round().clip(0, 255)
    elif colors.max(initial=0) > 255:
        colors = colors >> 8
    return points, colors.astype(np.uint8)


def _read_vertices(path: Path) -> np.ndarray:
    """plyfile parses text a number at a time, so there it is given the header alone."""
    with path.open("rb") as file:
        head, end, _ = file.read(_LONGEST_HEADER).partition(b"end_header")
        first = re.search(rb"(?m)^element\s+(\w+)\s+([1-9]\d*)", head)
        if b"format ascii" not in head or not first or first[1] != b"vertex":
            return PlyData.read(path)["vertex"].data
        empty = re.sub(rb"(?m)^(element\s+\w+\s+)\d+", rb"\g<1>0", re.sub(rb"\s+\n", b"\n", head))
        layout = PlyData.read(io.BytesIO(empty + end + b"\n"))["vertex"].dtype()
        file.seek(len(head + end))
        with warnings.catch_warnings(action="ignore"):
            vertices = np.loadtxt(file, layout, max_rows=int(first[2]), ndmin=1)
    if len(vertices) < int(first[2]):
        raise ValueError(f"it ends after {len(vertices)} of {int(first[2])} points")
    return vertices


def write_points(path: Path, points: np.ndarray, colors: np.ndarray) -> None:
    """In single precision only if that loses nothing. Other splatting code expects the zero normals."""
    precision = "f4" if np.array_equal(points.astype(np.float32), points) else "f8"
    layout = [(axis, precision) for axis in _AXES] + [(f"n{axis}", "f4") for axis in _AXES]
    vertices = np.zeros(len(points), layout + [(channel, "u1") for channel in _CHANNELS])
    for name, column in zip(_AXES + _CHANNELS, [*points.T, *colors.T], strict=True):
        vertices[name] = column
    with atomic_path(path) as partial:
        PlyData([PlyElement.describe(vertices, "vertex")]).write(partial)
