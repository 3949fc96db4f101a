"""A settled placement as cameras.json and cameras_arrays.npz, exactly."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from vggs.cameras.placement import Placement
from vggs.cameras.settling import Settled
from vggs.scene.camera import Camera
from vggs.utils.files import atomic_path, read_json, reading, write_json

_NOTES = ("radial", "left_out", "spread_deg")
"""The fields of a placement that are plain JSON."""
_HISTORY = ("checked", "placed_again", "revisions")
"""The same of `Settled`. Earlier releases wrote fewer of both."""


def write_settled(folder: Path, settled: Settled) -> None:
    placement = settled.placement
    with atomic_path(folder / "cameras_arrays.npz") as partial:
        np.savez(partial, points=placement.points, colors=placement.colors)
    cameras = {
        name: {**vars(camera), "world_to_camera": camera.world_to_camera.tolist()}
        for name, camera in placement.cameras.items()
    }
    notes = {key: getattr(placement, key) for key in _NOTES}
    history = {key: getattr(settled, key) for key in _HISTORY}
    write_json(folder / "cameras.json", {"source": settled.source, **history, "cameras": cameras, **notes})


def read_settled(folder: Path) -> Settled:
    """Must go on reading what every earlier release wrote."""
    index, arrays = folder / "cameras.json", folder / "cameras_arrays.npz"
    with reading(arrays, BadZipFile), np.load(arrays) as archive:
        points, colors = archive["points"], archive["colors"]
    content = read_json(index)
    with reading(index, TypeError):
        cameras = {
            name: Camera(**{**camera, "world_to_camera": np.array(camera["world_to_camera"])})
            for name, camera in content["cameras"].items()
        }
        notes = {key: content[key] for key in _NOTES if key in content}
        return Settled(
            content["source"],
            Placement(cameras, points=points, colors=colors, **notes),
            **{key: content[key] for key in _HISTORY if key in content},
        )
