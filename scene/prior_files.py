"""Priors as .npy files: depth_vggt/NAME_pred.npy and NAME_conf.npy, and normal/NAME_normal.npy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vggs.scene.names import DEPTH_FOLDER, NORMAL_FOLDER, NameIndex, list_files
from vggs.scene.views import Prior
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path, reading

_PARTS = ((DEPTH_FOLDER, "_pred.npy"), (DEPTH_FOLDER, "_conf.npy"), (NORMAL_FOLDER, "_normal.npy"))
"""The folder and the name's ending of depth, confidence and normals."""


@dataclass(frozen=True)
class PriorFiles:
    depth: Path
    confidence: Path | None
    normal: Path | None


def find_priors(folder: Path, names: Iterable[str]) -> dict[str, PriorFiles]:
    """The files of each view that has a depth file in the scene `folder`."""
    parts = []
    for subfolder, ending in _PARTS:
        files = {
            path.relative_to(folder / subfolder).as_posix().removesuffix(ending): path
            for path in list_files(folder / subfolder, {".npy"})
            if path.name.endswith(ending)
        }
        parts.append((files, NameIndex(files)))
    found = {}
    for name in names:
        depth, confidence, normal = (files.get(index.find(name) or "") for files, index in parts)
        if depth:
            found[name] = PriorFiles(depth, confidence, normal)
    return found


def read_map(path: Path, channels: int = 1) -> np.ndarray:
    """(h, w) or (h, w, 3) in the file's own dtype; channels may come first, and axes of length 1 go."""
    with reading(path, MemoryError), path.open("rb") as file:
        stored = np.lib.format.read_array(file, allow_pickle=False)
    values = stored.squeeze()
    if channels == 3 and values.ndim == 3 and values.shape[2] != 3:
        values = np.moveaxis(values, 0, -1)
    tail = () if channels == 1 else (channels,)
    if values.ndim < 2 or values.shape[2:] != tail or not values.size or values.dtype.kind not in "buif":
        wanted = "(H, W)" if channels == 1 else "(H, W, 3)"
        raise VggsError(
            f"{path} holds {stored.dtype} of shape {stored.shape}; save numbers of shape {wanted}"
        )
    return np.ascontiguousarray(values)


def write_priors(folder: Path, priors: Mapping[str, Prior]) -> None:
    for name, prior in priors.items():
        for (subfolder, ending), values in zip(
            _PARTS, (prior.depth, prior.confidence, prior.normal), strict=True
        ):
            if values is not None:
                with atomic_path(folder / subfolder / f"{name}{ending}") as partial:
                    np.save(partial, values)
