"""Writing a prepared scene as a scene folder of its own, which any later run reads as it is."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from vggs.arguments import Settings
from vggs.arguments.idle import report_idle
from vggs.runs.folder import RunFolder
from vggs.runs.preparation import prepare
from vggs.runs.recipe import Recipe
from vggs.runs.record import Record
from vggs.runs.run import Run
from vggs.scene.saving import save_scene
from vggs.utils.devices import choose_device, explain_failures
from vggs.utils.errors import VggsError
from vggs.utils.files import PARTIAL_PREFIX, read_json, write_json
from vggs.utils.log import collect_warnings, log

MANIFEST = "prepared.json"
"""Lists the sources, the warnings and the files that were written."""
_STAGING = PARTIAL_PREFIX + "scene"
"""Where the scene is written first."""
_ACTING = ("source_path", "photos", "model_path", "eval", "seed", "device", "quiet", "overwrite")
"""The settings of a run's model and runtime that preparing uses."""


def export_prepared(settings: Settings) -> None:
    source, folder = Path(settings.model.source_path), Path(settings.model.model_path)
    # Of a list of photos, only those are the scene.
    source = source / settings.model.photos[0] if settings.model.photos else source
    _check_folder(folder, source, settings.runtime.overwrite)
    unused = settings.given & settings.flat("model", "runtime").keys() - set(_ACTING)
    report_idle(dict.fromkeys(sorted(unused), "nothing is trained"))
    # Without dense calibration to follow, every view needs a whole prior.
    settings = replace(settings, matching=replace(settings.matching, dense_calibration=False))
    warnings: list[str] = []
    with explain_failures(), collect_warnings(warnings), TemporaryDirectory() as scratch:
        run = Run(Record(RunFolder(scratch)), choose_device(settings.runtime.device))
        prepared = prepare(run, settings, Recipe.of(settings, "", ""))

    staging = folder / _STAGING
    try:
        shutil.rmtree(staging, ignore_errors=True)
        save_scene(prepared.scene, staging)
        record = {"cameras": prepared.settled.source, "prior": prepared.prior_source, "warnings": warnings}
        # The user may have put something there in the meantime.
        _check_folder(folder, source, settings.runtime.overwrite)
        _move_in(staging, folder, record)
    except OSError as error:
        raise VggsError(f"cannot write {folder}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    log.info(f"Wrote {folder}: {prepared.settled.source} cameras, and priors from {prepared.prior_source}")


def _files(folder: Path) -> list[str]:
    """The names of the files and links below `folder`, without ours that are half written."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.as_posix() for path in paths if not path.parts[0].startswith(PARTIAL_PREFIX))


def _check_folder(folder: Path, source: Path, overwrite: bool) -> None:
    if folder.resolve().is_relative_to(source.resolve()) or source.resolve().is_relative_to(folder.resolve()):
        raise VggsError(f"nothing is written into a scene or around it: give -m a new folder beside {source}")
    if folder.exists() and not folder.is_dir():
        raise VggsError(f"{folder} is a file; give -m a new folder")
    manifest = folder / MANIFEST
    if not manifest.is_file():
        if any(not path.name.startswith(PARTIAL_PREFIX) for path in folder.glob("*")):
            raise VggsError(f"{folder} holds other files; give -m a new or empty folder")
        return
    record = read_json(manifest)
    ours = record.get("files", []) if isinstance(record, dict) else []
    if others := [name for name in _files(folder) if name not in ours]:
        raise VggsError(f"{folder} holds other files, such as {others[0]}; give -m a new or empty folder")
    if record.get("finished") and not overwrite:
        raise VggsError(f"{folder} is a prepared scene already; --overwrite replaces it")


def _move_in(staging: Path, folder: Path, record: Mapping[str, object]) -> None:
    """At every moment, the manifest lists all that we have put in the folder."""
    old, new = _files(folder), [MANIFEST, *_files(staging)]
    write_json(folder / MANIFEST, {"finished": False, "files": old + new})
    for path in list(folder.iterdir()):
        if path.is_dir() and path != staging:
            shutil.rmtree(path)
        elif path.name not in (MANIFEST, _STAGING):
            path.unlink()
    # The photos go last: without them, the rest is no scene.
    for path in sorted(staging.iterdir(), key=lambda path: path.name == "images"):
        path.rename(folder / path.name)
    write_json(folder / MANIFEST, {"finished": True, **record, "files": new})
