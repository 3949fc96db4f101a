"""Decoding photos and masks, in whichever mode they were saved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from vggs.utils.errors import VggsError

_FULL_FRAME_DIAGONAL_MM = 43.27


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    """Width and height of the stored pixels."""
    orientation: int
    """EXIF's: 1 is upright, and 5 to 8 swap width and height."""
    focal_per_diagonal: float | None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if path.suffix.lower() in (".heic", ".heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    try:
        with Image.open(path) as picture:
            yield picture
    except Image.DecompressionBombError as error:
        raise VggsError(f"{path} is too large; reduce it. {error}") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise VggsError(f"cannot read {path}: {cause}; replace or remove it") from error


def read_header(path: Path) -> Header:
    with warnings.catch_warnings(action="ignore"), _opened(path) as picture:
        # PNG's own getexif decodes every pixel to look for tags behind them.
        exif = Image.Image.getexif(picture)
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        focal_mm = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
        return Header(
            picture.size,
            # Pillow turns a TIFF by itself.
            orientation if orientation in range(1, 9) and picture.format != "TIFF" else 1,
            focal_mm / _FULL_FRAME_DIAGONAL_MM if isinstance(focal_mm, int) and focal_mm > 0 else None,
        )


def turned(values: np.ndarray, orientation: int) -> np.ndarray:
    """A map (H, W, ...) as a viewer shows it under an EXIF orientation."""
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(values[::rows, ::columns])


def unturned(values: np.ndarray, orientation: int) -> np.ndarray:
    return turned(values, {6: 8, 8: 6}.get(orientation, orientation))


def read_photo(path: Path, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray | None]:
    """The stored pixels reduced to `size`: RGB (H, W, 3) uint8, and the mask (H, W) that alpha gives."""
    with _opened(path) as picture:
        # A JPEG decodes several times faster at a half or a quarter of its size.
        _, box = picture.draft(None, size) or (None, None)
        alpha = _alpha(picture)
        if picture.mode.startswith(("I", "F")):
            grey = np.asarray(picture, np.float32) * (255 if picture.mode == "F" else 1 / 257)
            picture = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
        elif picture.has_transparency_data:
            picture = picture.convert("RGBA")
        if picture.mode != "RGB":
            picture = picture.convert("RGB")
        if picture.size != size or box not in (None, (0, 0, *size)):
            picture = picture.resize(size, Image.Resampling.BICUBIC, box)
        return np.array(picture), None if alpha is None else resize_mask(alpha > 127, size)


def _alpha(picture: Image.Image) -> np.ndarray | None:
    """None if the picture is opaque."""
    if not picture.has_transparency_data:
        return None
    alpha = np.asarray(picture.convert("RGBA").getchannel("A"))
    return alpha if alpha.min() <= 127 else None


def read_mask(path: Path) -> np.ndarray:
    """(h, w) bool from a picture's alpha, else from what is not black in it."""
    with _opened(path) as picture:
        if (alpha := _alpha(picture)) is not None:
            return alpha > 127
        if picture.mode in ("1", "L", "F") or picture.mode.startswith("I"):
            values = np.asarray(picture)
        else:
            values = np.maximum.reduce([np.asarray(band) for band in picture.convert("RGB").split()])
    peak = int(values.max())
    bright, lit = values > peak // 2, values > peak // 32
    # Soft or compressed edges are cut halfway; labels and cut-out photos have many dim pixels that count.
    return lit if np.count_nonzero(lit) > 1.2 * np.count_nonzero(bright) else bright


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if mask.shape[::-1] == size:
        return mask
    interpolation = cv2.INTER_AREA if size[0] < mask.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(mask.astype(np.uint8) * 255, size, interpolation=interpolation) > 127
