"""Taking a folder for a run, so that nothing in it is lost, mixed or reused when stale."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout

from vggs.arguments import Settings
from vggs.runs.folder import RunFolder
from vggs.utils.errors import VggsError
from vggs.utils.log import log

INPUT_FOLDER = "input"
"""A run's scene may be kept in here."""
_LOG_SUFFIXES = (".log", ".out", ".err", ".txt")


def refuse_foreign(folder: RunFolder) -> None:
    """Shell scripts often make the folder first, and send their log there."""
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


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    lock = FileLock(folder.path / ".lock")
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise VggsError(f"another process is working in {folder.path}") from None
    except OSError as error:
        raise VggsError(f"cannot write {folder.path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def claim(folder: RunFolder, settings: Settings, recipe: dict[str, Any]) -> None:
    """Afterwards, whatever the folder holds was made by `recipe`."""
    progress = folder.read_progress()
    stored = progress.get("recipe", {})
    if stored != recipe:
        is_trained = folder.checkpoint.exists() or folder.point_clouds.exists()
        if is_trained and not (settings.runtime.overwrite or progress.get("clearing")):
            changed = [key for key in recipe if stored.get(key) != recipe[key]]
            listed = ", ".join(changed[:4]) + (", ..." if len(changed) > 4 else "")
            raise VggsError(
                f"{folder.path} holds a run that differs in {listed}; add --overwrite, or choose another -m"
            )
        if is_trained:
            log.info(f"replacing the run in {folder.path}")
        if progress:
            folder.note_progress(recipe={}, clearing=True, trained=False)
        for path in folder.results():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    folder.write_config(settings)
    if stored != recipe:
        folder.progress.unlink(missing_ok=True)
        folder.note_progress(recipe=recipe)
