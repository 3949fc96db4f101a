"""The standard Gaussian splatting PLY file. It is in the user's frame."""

import re
from math import log
from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement, PlyParseError

from vggs.diff_plane_rasterization.layout import gaussian_rows
from vggs.scene.camera import Frame
from vggs.scene.gaussians import Gaussians
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path, reading

_USER_FRAME = Frame()
"""The frame that changes nothing."""
_FLOAT32_REACH = 100.0
"""Farther than this from the user's origin, in normalised units, float32 means would lose detail."""


def _names_by_row(sh_degree: int) -> list[str]:
    """The file's property for each packed row. It stores the higher harmonics colour by colour."""
    higher = (sh_degree + 1) ** 2 - 1
    rest = [f"f_rest_{color * higher + term}" for term in range(higher) for color in range(3)]
    return [*"xyz", *_numbered("scale", 3), *_numbered("rot", 4), "opacity", *_numbered("f_dc", 3), *rest]


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{index}" for index in range(count)]


def is_far(frame: Frame) -> bool:
    """Whether Gaussians in `frame` need double precision in the user's."""
    return bool(np.abs(frame.origin).max() * frame.scale > _FLOAT32_REACH)


def save_gaussians(
    gaussians: Gaussians, path: Path, frame: Frame = _USER_FRAME, sh_degree: int = 0, comment: str = ""
) -> None:
    """Save Gaussians that are in `frame`. Harmonics are padded to `sh_degree`: some viewers insist on 3."""
    sh_degree = max(sh_degree, gaussians.sh_degree)
    rows = dict(zip(_names_by_row(sh_degree), gaussians.packed.detach().cpu().numpy(), strict=False))
    rows.update(zip("xyz", frame.to_user(np.stack([rows[axis] for axis in "xyz"], 1)).T, strict=True))
    rows.update({name: rows[name] - log(frame.scale) for name in _numbered("scale", 3)})
    further = {
        f"value_{name}_{channel}": column
        for name, values in gaussians.values.items()
        for channel, column in enumerate(values.detach().cpu().numpy().T)
    }
    rows.update(further)
    precision = "<f8" if is_far(frame) or gaussians.packed.dtype == torch.float64 else "<f4"
    harmonics = [*_numbered("f_dc", 3), *_numbered("f_rest", 3 * (sh_degree + 1) ** 2 - 3)]
    others = ["nx", "ny", "nz", *harmonics, "opacity", *_numbered("scale", 3), *_numbered("rot", 4)]
    layout = [(axis, precision) for axis in "xyz"] + [(name, "<f4") for name in [*others, *further]]
    vertices = np.zeros(len(gaussians), layout)
    # In blocks that stay in the cache, since each column touches every row of the file.
    for start in range(0, len(vertices), 4096):
        block = vertices[start : start + 4096]
        for name, row in rows.items():
            block[name] = row[start : start + 4096]
    with atomic_path(path) as partial:
        PlyData([PlyElement.describe(vertices, "vertex")], comments=[comment] if comment else []).write(
            partial
        )


def save_gaussians_about_origin(gaussians: Gaussians, path: Path, frame: Frame, sh_degree: int = 0) -> None:
    """In single precision, as web viewers need, less a round origin that the header states."""
    origin = np.round(frame.origin, max(0, int(np.ceil(np.log10(frame.scale)))))
    local = Frame(tuple((frame.origin - origin).tolist()), frame.scale)
    save_gaussians(gaussians, path, local, sh_degree, "origin " + " ".join(map(repr, origin.tolist())))


def load_gaussians(path: Path | str, frame: Frame = _USER_FRAME) -> Gaussians:
    """Load a file of ours or of any other trainer into `frame`, on the CPU."""
    with reading(Path(path), PlyParseError):
        vertices = PlyData.read(path)["vertex"].data
    present = set(vertices.dtype.names)
    degrees = {gaussian_rows(degree) - gaussian_rows(0): degree for degree in range(4)}
    degree = degrees.get(sum(name.startswith("f_rest_") for name in present))
    if degree is None or not present.issuperset(_names_by_row(degree)):
        raise VggsError(f"{path} is not a file of 3D Gaussians with harmonics of degree 0 to 3")
    table = structured_to_unstructured(vertices[_names_by_row(degree)])
    stays_far = vertices["x"].itemsize == 8 and frame is _USER_FRAME
    gaussians = Gaussians(
        torch.from_numpy(table).T.contiguous().to(torch.float64 if stays_far else torch.float32)
    )
    gaussians.means.copy_(torch.from_numpy(frame.from_user(table[:, :3])))
    gaussians.log_scales.add_(log(frame.scale))
    channels: dict[str, list[str]] = {}
    for match in filter(None, (re.fullmatch(r"value_(\w+)_\d+", name) for name in vertices.dtype.names)):
        channels.setdefault(match[1], []).append(match[0])
    for name, columns in channels.items():
        gaussians.values[name] = torch.tensor(structured_to_unstructured(vertices[columns], np.float32))
    return gaussians
