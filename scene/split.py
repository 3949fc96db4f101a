"""Which photos are held out."""

from collections.abc import Sequence
from pathlib import Path

from vggs.scene.names import NameIndex, bare, plain, some_of, unpadded
from vggs.scene.strict_json import read_object
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_HOLD_OUT_EVERY = 8


def split_names(names: Sequence[str], path: Path | None) -> tuple[list[str], list[str]]:
    """Training and test names, in their given order: as split.json lists them, else every 8th is a test."""
    if path is None:
        return [name for index, name in enumerate(names) if index % _HOLD_OUT_EVERY], [
            *names[::_HOLD_OUT_EVERY]
        ]
    content = read_object(path)
    if set(content) & {"train", "test"} != {key for key in content if plain(key) in ("train", "test")}:
        raise VggsError(f'{path} must spell its keys "train" and "test"')
    test = _listed(content.get("test"), names, path, "test")
    train = _listed(content["train"], names, path, "train") if "train" in content else set(names) - test
    if both := sorted(train & test):
        raise VggsError(f"{path} lists {some_of(both)} under both train and test; keep each in one")
    return [name for name in names if name in train], [name for name in names if name in test]


def _listed(entries: object, names: Sequence[str], path: Path, key: str) -> set[str]:
    if not isinstance(entries, list):
        raise VggsError(f'{path} must hold a list of photo names under "{key}"')
    index = NameIndex(names, (plain, bare, unpadded))
    found = {str(entry): index.find_ending(str(entry)) for entry in entries}
    if unknown := [entry for entry, name in found.items() if name is None]:
        log.warning(f"{path} lists photos that the scene lacks: {some_of(unknown)}")
    return {name for name in found.values() if name}
