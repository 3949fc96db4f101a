"""Writing files so that a crash or a full disk never leaves half of one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vggs.utils.errors import VggsError

PARTIAL_PREFIX = ".partial-"
"""Begins the name of whatever is still being written."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a one-line error that names it."""
    try:
        yield
    except OSError as error:
        raise VggsError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path with the same suffix to write to; it replaces `path` only if the block succeeds."""
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn a failure to read or parse `path` into a one-line error that names it."""
    malformed: tuple[type[Exception], ...] = (ValueError, EOFError, *errors)
    try:
        yield
    except OSError as error:
        raise VggsError(f"cannot read {path}: {error.strerror or error}") from error
    except KeyError as error:
        raise VggsError(f"cannot read {path}: it lacks {error}") from error
    except malformed as error:
        raise VggsError(f"cannot read {path}: {' '.join(str(error).split())}") from error


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())
