"""Computed priors, and the network's cameras, in one .npz file each, exactly."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.views import Prior
from vggs.utils.files import atomic_path, reading


def write_priors(
    path: Path, priors: Mapping[str, Prior], cameras: Mapping[str, Camera] | None = None
) -> None:
    """Nothing is written if there are none."""
    if not priors:
        return
    arrays = {"names": np.array(list(priors))}
    for number, (name, prior) in enumerate(priors.items()):
        fields = vars(prior) | (vars(cameras[name]) if cameras else {})
        arrays |= {f"{key}_{number}": np.asarray(value) for key, value in fields.items() if value is not None}
    with atomic_path(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def read_priors(path: Path) -> tuple[dict[str, Prior], dict[str, Camera]]:
    priors, cameras = {}, {}
    if not path.exists():
        return {}, {}
    with reading(path, BadZipFile, TypeError), np.load(path) as archive:
        arrays = {key: each if each.ndim else each.item() for key, each in archive.items()}
        for number, name in enumerate(arrays["names"].tolist()):
            prior, camera = (
                {
                    key: arrays[f"{key}_{number}"]
                    for key in kind.__dataclass_fields__
                    if f"{key}_{number}" in arrays
                }
                for kind in (Prior, Camera)
            )
            priors[name] = Prior(**prior)
            if camera:
                cameras[name] = Camera(**camera)
    return priors, cameras
