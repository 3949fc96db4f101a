"""Which photos are held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggs.scene.names import NameIndex, bare, plain, some_of, unpadded
from vggs.scene.strict_json import read_object
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_HOLD_OUT_EVERY = 8
"""Without a split, --eval holds out one photo in this many, as 3D Gaussian Splatting does."""


@dataclass(frozen=True)
class Split:
    """Photos as a file names them; None where it has no such list."""

    path: Path
    train: list[str] | None
    test: list[str] | None


def read_split(path: Path) -> Split:
    content = read_object(path)
    keys = {key for key in content if plain(key) in ("train", "test")}
    if not keys or keys - {"train", "test"}:
        raise VggsError(f'{path} must spell its keys "train" and "test"')
    return Split(path, listed_names(content, "train", path), listed_names(content, "test", path))


def listed_names(content: dict[str, Any], key: str, path: Path) -> list[str] | None:
    if (entries := content.get(key)) is None:
        return None
    if not isinstance(entries, list):
        raise VggsError(f'{path} must hold a list of photo names under "{key}"')
    return list(map(str, entries))


def split_names(names: Sequence[str], split: Split | None, hold_out: bool) -> tuple[list[str], list[str]]:
    """Training and test names, in their given order. `hold_out` picks test names where `split` has none."""
    train = _found(split.train, names, split.path) if split and split.train is not None else None
    if split and split.test is not None:
        test = _found(split.test, names, split.path)
        if both := sorted(test & (train or set())):
            raise VggsError(f"{split.path} lists {some_of(both)} under both train and test; keep each in one")
    elif hold_out:
        test = set(names[::_HOLD_OUT_EVERY]) if train is None else set(names) - train
    else:
        test = set()
    train = set(names) - test if train is None else train
    return [name for name in names if name in train], [name for name in names if name in test]


def _found(entries: list[str], names: Sequence[str], path: Path) -> set[str]:
    index = NameIndex(names, (plain, bare, unpadded))
    found = {entry: index.find_ending(entry) for entry in entries}
    if unknown := [entry for entry, name in found.items() if name is None]:
        log.warning(f"{path} lists photos that the scene lacks: {some_of(unknown)}")
    return {name for name in found.values() if name}
