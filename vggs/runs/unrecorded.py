"""The files of a run that has no record of them: one of format 1, or one whose progress.json is lost."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from vggs.runs.folder import RunFolder
from vggs.utils.errors import VggsError

_RENDERED = (
    "renders/{}.png",
    "gt/{}.png",
    "renders_normal/{}.png",
    "renders_depth/{}.png",
    "renders_depth/{}.npy",
)
"""What `vggs render` writes for a view."""


def files_by_stage(folder: RunFolder, progress: dict[str, Any]) -> dict[str, list[Path]]:
    """Those that have exactly a name that a run writes."""
    views: list[str] = []
    with suppress(VggsError):
        views = [each.name for each in folder.read_cameras().cameras if ".." not in Path(each.name).parts]
        views = [name for name in views if not Path(name).anchor]
    formats = (progress.get("mesh") or {}).get("mesh_formats", [])
    events = folder.tensorboard.glob("events.out.tfevents.*")
    stages = {
        "frames": sorted(folder.frames.glob("frame_[0-9]*.jpg")),
        "network": [folder.network],
        "cameras": [folder.scene / "cameras.json", folder.scene / "cameras_arrays.npz"],
        "priors": [folder.priors, folder.scene / "priors.json", folder.scene / "priors_arrays.npz"],
        "masks": list(map(folder.mask, views)),
        "surfaces": [folder.surfaces],
        "training": [
            *(folder.cameras, folder.checkpoint, *map(folder.point_cloud, folder.saved_iterations())),
            *(path for path in events if re.search(r"tfevents\.\d+\.(\d{6}|.*\.vggs)$", path.name)),
        ],
        "mesh": [folder.raw_mesh, *(folder.mesh.with_suffix(f".{suffix}") for suffix in ("ply", *formats))],
        "report": [folder.report],
        "preview": [folder.path / "preview.png"] if (folder.path / "input" / "motorcycle").is_dir() else [],
    }
    for renders in (path for held_out in (False, True) for path in folder.renders(held_out).glob("ours_*")):
        pictures = [renders / pattern.format(name) for name in views for pattern in _RENDERED]
        stages[f"{renders.parent.name}/{renders.name}"] = pictures
    found = {stage: [path for path in paths if path.is_file()] for stage, paths in stages.items()}
    return {stage: paths for stage, paths in found.items() if paths}
