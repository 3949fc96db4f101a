"""Keeping what a stage of the preparation computed, exactly, so that a later run need not repeat it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from vggs.priors.cameras.placement import Placement
from vggs.scene.camera import Camera
from vggs.scene.views import Prior
from vggs.utils.files import atomic_path, read_json, reading, write_json
from vggs.utils.log import collect_warnings, log


@dataclass(frozen=True, eq=False)
class Computed:
    source: str
    placement: Placement = field(default_factory=Placement)
    priors: dict[str, Prior] = field(default_factory=dict)


def stored(cache: Path | None, stage: str, compute: Callable[[], Computed]) -> Computed:
    """The stage's result from `cache`, put there first if need be. Its warnings are logged either way."""
    if cache is None:
        return compute()
    # The index is written last: it marks the stage as finished.
    index, arrays = cache / f"{stage}.json", cache / f"{stage}_arrays.npz"
    if index.exists() and arrays.exists():
        computed, warnings = _read(index, arrays)
        for warning in warnings:
            log.warning(warning)
        return computed
    warnings = []
    with collect_warnings(warnings):
        computed = compute()
    _write(index, arrays, computed, warnings)
    return _read(index, arrays)[0]


def _write(index: Path, arrays: Path, computed: Computed, warnings: list[str]) -> None:
    placement = computed.placement
    maps = {
        f"{kind}_{number}": values
        for number, prior in enumerate(computed.priors.values())
        for kind, values in vars(prior).items()
        if values is not None
    }
    with atomic_path(arrays) as partial:
        np.savez(partial, points=placement.points, colors=placement.colors, **maps)
    cameras = {
        name: {**vars(camera), "world_to_camera": camera.world_to_camera.tolist()}
        for name, camera in placement.cameras.items()
    }
    content = {"source": computed.source, "cameras": cameras, "radial": placement.radial}
    write_json(index, {**content, "priors": list(computed.priors), "warnings": warnings})


def _read(index: Path, arrays: Path) -> tuple[Computed, list[str]]:
    with reading(arrays, BadZipFile), np.load(arrays) as archive:
        maps = dict(archive)
    content = read_json(index)
    with reading(index, TypeError):
        cameras = {
            name: Camera(**{**camera, "world_to_camera": np.array(camera["world_to_camera"])})
            for name, camera in content["cameras"].items()
        }
        priors = {
            name: Prior(maps[f"depth_{number}"], maps[f"confidence_{number}"], maps.get(f"normal_{number}"))
            for number, name in enumerate(content["priors"])
        }
        placement = Placement(cameras, content["radial"], maps["points"], maps["colors"])
        return Computed(content["source"], placement, priors), content["warnings"]
