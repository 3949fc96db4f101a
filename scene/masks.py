"""Which mask belongs to which photo."""

from collections.abc import Sequence
from pathlib import Path

from vggs.scene.names import (
    PICTURE_SUFFIXES,
    NameIndex,
    bare,
    list_files,
    plain,
    some_of,
    unpadded,
    without_suffix,
)
from vggs.utils.errors import VggsError


def find_masks(folder: Path, names: Sequence[str]) -> dict[str, Path]:
    """The mask of each view that has one: NAME.png, NAME.jpg.png, or either with other zero padding."""
    files = {
        without_suffix(path.relative_to(folder).as_posix()): path
        for path in list_files(folder, PICTURE_SUFFIXES)
    }
    index = NameIndex(files, (plain, bare))
    found = {name: match for name in names if (match := index.find(name))}
    spare = files.keys() - found.values()
    index = NameIndex(spare, (unpadded,))
    repadded = {name: match for name in names if name not in found and (match := index.find(name))}
    found |= repadded
    spare -= set(repadded.values())
    # Masks counted from 0 beside photos counted from 1 would each land on the wrong photo.
    if repadded and spare and len(found) < len(names):
        raise VggsError(
            f"the masks in {folder} are numbered unlike the photos ({some_of(sorted(spare))} fit none); "
            "name each as its photo"
        )
    return {name: files[match] for name, match in found.items()}
