"""Taking a folder for a run, so that nothing in it is lost, mixed or reused when stale."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from vggs.arguments import Settings
from vggs.runs.folder import RunFolder
from vggs.runs.recipe import INPUT_FILES, differences
from vggs.runs.record import Inputs, Record
from vggs.runs.run import Run
from vggs.utils.errors import VggsError
from vggs.utils.files import writing
from vggs.utils.log import log

INPUT_FOLDER = "input"
"""A run's scene may be kept in here."""
_LOG_SUFFIXES = (".log", ".out", ".err", ".txt")
"""Shell scripts often make the folder first, and send their log there."""
_MOST_NAMED = 4
"""A message names this many of the settings that differ."""


def refuse_foreign(folder: RunFolder, overwrite: bool = False) -> None:
    """With `overwrite`, a run is known by its record too, so that a damaged config.yaml does not stop it."""
    if (
        overwrite
        and folder.progress.exists()
        and Record(folder).recipe
        and not folder.is_from_a_later_release()
    ):
        return
    if folder.config.exists():
        folder.read_config()
    elif folder.path.is_file():
        raise VggsError(f"{folder.path} is a file; -m needs a new folder, or a run's")
    elif folder.path.is_dir():
        for path in sorted(folder.path.iterdir()):
            if not (path.name.startswith(".") or path.suffix in _LOG_SUFFIXES or path.name == INPUT_FOLDER):
                raise VggsError(
                    f"{folder.path} holds other files ({path.name}); -m needs a new folder, or a run's"
                )


def refuse_input_inside(folder: RunFolder, inputs: Iterable[Path]) -> None:
    """Nothing is written into a scene."""
    written = [path.resolve() for path in folder.subfolders()]
    for path in inputs:
        if path.resolve() == folder.path.resolve() or any(map(path.resolve().is_relative_to, written)):
            raise VggsError(f"{path} lies where the run in {folder.path} writes; give -m another folder")


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """Also finishes moving in a replacement, if that was interrupted."""
    lock = FileLock(folder.path / ".lock")
    with writing(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise VggsError(f"another process is working in {folder.path}") from None
    try:
        if is_half_replaced(folder):
            Record(folder).replace_by(Record(RunFolder(folder.replacement)))
        yield
    finally:
        lock.release()


def is_half_replaced(folder: RunFolder) -> bool:
    return Record(RunFolder(folder.replacement)).is_complete


@contextmanager
def claimed(settings: Settings, recipe: Inputs, device: torch.device, warnings: list[str]) -> Iterator[Run]:
    """The run to work on. If the folder's result is to be replaced, that happens when the block succeeds."""
    folder, overwrite = RunFolder(settings.model.model_path), settings.runtime.overwrite
    refuse_foreign(folder, overwrite)
    with locked(folder):
        record = Record(folder)
        if overwrite and "network" in record.stages and not record.files("network"):
            del record.stages["network"]  # Its weights may have come within reach.
        is_same = record.recipe is not None and not differences(record.recipe, recipe, settings.preset)
        beside = RunFolder(folder.replacement)
        replacement = Record(beside)
        is_begun = replacement.recipe == recipe
        if not folder.has_result() or (is_same and not (overwrite or is_begun)):
            yield _begun(Run(record, device, warnings), settings, recipe, anew=not is_same or overwrite)
            return

        if not (overwrite or is_begun):
            raise VggsError(
                f"{_why_not_reused(record, recipe, settings)}; add --overwrite, or choose another -m"
            )
        refuse_foreign(beside, overwrite)
        log.info(f"the run in {folder.path} stays until its replacement is complete")
        try:
            yield _begun(
                Run(replacement, device, warnings, replaces=record), settings, recipe, anew=overwrite
            )
        except VggsError:
            if not any(stage.files for stage in replacement.stages.values()):
                replacement.remove_empty_run()
            raise
        replacement.is_complete = True
        replacement.save()
        record.replace_by(replacement)
        log.info(f"moved it from {beside.path} into {folder.path}")


def _why_not_reused(record: Record, recipe: Inputs, settings: Settings) -> str:
    folder = record.folder
    if record.recipe is None:
        return f"{folder.progress} is damaged or missing, so what the run there was made from is not known"
    changed = differences(record.recipe, recipe, settings.preset)
    # Settings and files first: after an upgrade, all of the code differs too.
    changed.sort(key=lambda key: " " in key and key != INPUT_FILES)
    listed = ", ".join(changed[:_MOST_NAMED]) + (", ..." if len(changed) > _MOST_NAMED else "")
    return f"{folder.path} holds a run that differs in {listed}"


def _begun(run: Run, settings: Settings, recipe: Inputs, anew: bool) -> Run:
    """The stages before training look after themselves; the later ones are of no use to a run made `anew`."""
    record = run.record
    if anew:
        record.recipe = None
    run.folder.write_config(settings)
    if anew:
        record.discard(*record.stages.keys() - {"frames", "network", "cameras", "priors", "surfaces"})
        run.save_metrics()
        record.recipe = recipe
        record.save()
    else:
        try:
            run.restore_metrics()
        except VggsError as error:
            log.warning(f"the run's figures so far are lost: {error}")
        if "verdict" not in run.metrics:
            record.mark_stale("verdict")
    return run
