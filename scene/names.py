"""Finding files, and matching names as people spell them."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from vggs.utils.files import reading

PICTURE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif", ".avif"),
}
"""The pictures that are read."""
UNREAD_PICTURE_SUFFIXES = {
    *(".dng", ".arw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".3fr", ".gpr", ".iiq", ".x3f", ".exr", ".jxl", ".psd"),
}
"""Cameras' RAW files, and other pictures that the user must export first."""
VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".3gp"}
"""The clips that frames are picked from."""
MASK_FOLDERS = ("mask", "masks")
"""Where a scene's masks may lie; they are written to the first."""
DEPTH_FOLDER = "depth_vggt"
"""Holds the priors' depth and confidence."""
NORMAL_FOLDER = "normal"
"""Holds the priors' normals."""
_NOT_PHOTOS = {*MASK_FOLDERS, DEPTH_FOLDER, NORMAL_FOLDER, "sparse", "__MACOSX", "@eaDir"}
"""Folders that are not searched. Archives from a Mac and Synology's drives leave the last two."""
_DEEPEST_SUBFOLDER = 4
"""The levels of folders that are searched, so that a wrong path does not walk a whole disk."""


def list_files(folder: Path, suffixes: set[str], depth: int = _DEEPEST_SUBFOLDER) -> list[Path]:
    """The files below `folder`, sorted, without hidden ones, runs, other scenes, masks or priors."""
    if not folder.is_dir():
        return []
    found = []
    with reading(folder):
        for entry in sorted(folder.iterdir()):
            if entry.name.startswith("."):
                continue
            if entry.suffix.lower() in suffixes and entry.is_file():
                found.append(entry)
            elif depth and entry.is_dir() and entry.name not in _NOT_PHOTOS and not _stands_apart(entry):
                found += list_files(entry, suffixes, depth - 1)
    return found


def _stands_apart(folder: Path) -> bool:
    config = folder / "config.yaml"
    is_run = config.is_file() and b"format_version" in config.read_bytes()
    return is_run or (folder / "sparse").is_dir() or (folder / "cameras.npz").is_file()


def without_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in PICTURE_SUFFIXES else name


def plain(name: str) -> str:
    """One spelling for what Windows and macOS treat as one name."""
    return unicodedata.normalize("NFKC", name.strip().replace("\\", "/")).casefold().removeprefix("./")


def bare(name: str) -> str:
    return without_suffix(without_suffix(plain(name)))


def unpadded(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", bare(name))


class NameIndex:
    """Looks a name up as it is, then under each looser spelling. A name that fits several finds none."""

    def __init__(self, names: Iterable[str], spellings: Sequence[Callable[[str], str]] = (plain, bare)):
        self._tables: list[tuple[Callable[[str], str], dict[str, list[str]]]] = [
            (spelling, defaultdict(list)) for spelling in (str, *spellings)
        ]
        for name in names:
            for spelling, table in self._tables:
                table[spelling(name)].append(name)

    def find(self, name: str) -> str | None:
        for spelling, table in self._tables:
            if len(matches := table.get(spelling(name), [])) == 1:
                return matches[0]
        return None

    def find_ending(self, path: str) -> str | None:
        """The name that the longest ending of `path` fits."""
        parts = path.replace("\\", "/").split("/")
        return next(filter(None, (self.find("/".join(parts[first:])) for first in range(len(parts)))), None)


class PictureFolder:
    """Finds the pictures that a camera file names, though it was written on another machine."""

    def __init__(self, folder: Path) -> None:
        self.paths = {
            path.relative_to(folder).as_posix(): path for path in list_files(folder, PICTURE_SUFFIXES)
        }
        self._index = NameIndex(self.paths)

    def find(self, name: str) -> Path | None:
        return self.paths.get(self._index.find_ending(name) or "")


def view_names(paths: Sequence[Path], folder: Path) -> list[str]:
    """Each photo's path below `folder` (else below their common one), with its suffix only where needed."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    base = Path(os.path.normpath(folder.absolute()))
    if not all(path.is_relative_to(base) for path in whole):
        base = Path(os.path.commonpath([path.parent for path in whole]))
    names = [path.relative_to(base).as_posix() for path in whole]
    uses = Counter(map(without_suffix, names))
    return [without_suffix(name) if uses[without_suffix(name)] == 1 else name for name in names]


def some_of(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
