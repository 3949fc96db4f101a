"""What -s may name: a scene's folder, a list of photos, or a video."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from vggs.scene.names import PICTURE_SUFFIXES, UNREAD_PICTURE_SUFFIXES, VIDEO_SUFFIXES, some_of
from vggs.utils.errors import VggsError
from vggs.utils.log import log

Source = Path | Sequence[Path]


def source_paths(source: Source) -> list[Path]:
    """At least one path. A pattern is expanded, since Windows' shells leave that to the program."""
    paths: list[Path] = []
    for path in [Path(source)] if isinstance(source, Path | str) else map(Path, source):
        matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))  # noqa: PTH207
        paths += [Path(match) for match in matches] or [path]
    if not paths:
        raise VggsError("the list of photos is empty")
    return paths


def chosen_photos(paths: Sequence[Path]) -> list[Path]:
    """The photos in a list that a glob may have made, sorted, absolute and each once."""
    if absent := [str(path) for path in paths if not path.exists()]:
        raise VggsError(f"cannot find {some_of(absent, 3)}; check the list of photos")
    files = sorted({Path(os.path.normpath(path.absolute())) for path in paths if path.is_file()})
    files = [path for path in files if not path.name.startswith(".")]
    photos = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
    if not photos:
        names = some_of([path.name for path in paths], 3)
        raise VggsError(explain_no_photos(files) or f"none of {names} is a photo; give photos or one folder")
    return photos


def explain_no_photos(files: Sequence[Path]) -> str | None:
    """Why none of the files can be read, if the user may have meant them as photos."""
    if unread := [path for path in files if path.suffix.lower() in UNREAD_PICTURE_SUFFIXES]:
        return _export_advice(unread)
    if videos := [path.name for path in files if path.suffix.lower() in VIDEO_SUFFIXES]:
        return f"found only video ({some_of(videos, 3)}); give one clip to vggs reconstruct or vggs prepare"
    return None


def report_unread(files: Sequence[Path], photos: Sequence[Path]) -> None:
    """Warn of RAW files among `files` that have no twin among the photos."""
    stems = {photo.stem for photo in photos}
    unread = [path for path in files if path.suffix.lower() in UNREAD_PICTURE_SUFFIXES]
    if lost := [path for path in unread if path.stem not in stems]:
        log.warning(f"left out {len(lost)} photos: {_export_advice(lost)}")


def _export_advice(files: Sequence[Path]) -> str:
    kinds = " and ".join(sorted({path.suffix[1:].upper() for path in files}))
    return (
        f"{kinds} files are not read ({some_of([path.name for path in files], 3)} in {files[0].parent}); "
        "export them as JPEG or TIFF, uncropped and with their EXIF"
    )
