"""What -s names: a scene folder, some photos, or a video."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vggs.arguments import Settings
from vggs.runs.fingerprints import files_fingerprint
from vggs.scene.loading import input_files, load_scene
from vggs.scene.source import Source, chosen_photos, source_paths
from vggs.scene.video import find_video
from vggs.scene.views import Photo, Scene


def source_settings(named: Path | str | Sequence[Path | str]) -> dict[str, Any]:
    """source_path, and photos if it names several."""
    paths = source_paths([Path(named)] if isinstance(named, Path | str) else list(map(Path, named)))
    if len(paths) == 1:
        return {"source_path": paths[0]}
    chosen_photos(paths)
    files = sorted({Path(os.path.normpath(path.absolute())) for path in paths if path.is_file()})
    root = Path(os.path.commonpath([path.parent for path in files]))
    return {"source_path": root, "photos": [path.relative_to(root).as_posix() for path in files]}


def source_of(settings: Settings) -> Source:
    root = Path(settings.model.source_path)
    return [root / name for name in settings.model.photos] or root


def source_files(settings: Settings) -> list[Path]:
    """Every file that a run may read there."""
    source = source_of(settings)
    return [video] if (video := find_video(source)) else input_files(source, settings.scene)


def source_fingerprint(settings: Settings, files: Sequence[Path]) -> str:
    root = Path(settings.model.source_path).absolute()
    return files_fingerprint(root if root.is_dir() else root.parent, [path.absolute() for path in files])


def load_source(source: Source, settings: Settings, with_priors: bool = True) -> Scene | list[Photo]:
    with_priors &= settings.priors.prior in ("auto", "files")
    tau = settings.optimization.depth_conf_thrsh
    return load_scene(source, settings.scene, settings.model.eval, with_priors=with_priors, tau=tau)
