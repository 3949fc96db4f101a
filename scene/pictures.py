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
"""Of 35 mm film, to which EXIF refers its focal lengths."""
HALF_OPAQUE = 127
"""A pixel whose alpha is above this is inside the mask."""


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    """Width and height of the stored pixels."""
    orientation: int
    """EXIF's: 1 is upright, and 5 to 8 swap width and height."""
    focal_per_diagonal: float | None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if path.suffix.lower() in (".heic", ".heif", ".hif"):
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
    """The stored pixels reduced to `size`: RGB (H, W, 3) uint8, and alpha (H, W) unless it is opaque."""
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
        return np.array(picture), None if alpha is None else resize_photo(alpha, size)


def _alpha(picture: Image.Image) -> np.ndarray | None:
    """None if the picture is opaque."""
    if not picture.has_transparency_data:
        return None
    alpha = np.asarray(picture.convert("RGBA").getchannel("A"))
    return alpha if alpha.min() <= HALF_OPAQUE else None


def read_mask(path: Path) -> np.ndarray:
    """(h, w) bool from a picture's alpha, else from what is not black in it."""
    with _opened(path) as picture:
        if (alpha := _alpha(picture)) is not None:
            return alpha > HALF_OPAQUE
        if picture.mode in ("1", "L", "F") or picture.mode.startswith("I"):
            values = np.asarray(picture)
        else:
            values = np.maximum.reduce([np.asarray(band) for band in picture.convert("RGB").split()])
    peak = int(values.max())
    bright, lit = values > peak // 2, values > peak // 32
    # Soft or compressed edges are cut halfway; labels and cut-out photos have many dim pixels that count.
    return lit if np.count_nonzero(lit) > 1.2 * np.count_nonzero(bright) else bright


def reduced_size(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    scale = min(1, longest_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_photo(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A picture (H, W) or (H, W, C) at a (width, height): averaged where it shrinks, else bicubic."""
    if image.shape[1::-1] == size:
        return image
    shrinks = size[0] * size[1] < image.shape[0] * image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return mask if mask.shape[::-1] == size else resize_photo(mask * np.uint8(255), size) > HALF_OPAQUE


def in_proportion(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether one scale takes the larger size to less than a pixel from the smaller on each side."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(sum(first), sum(second))


def over_white(image: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """The uint8 photo (H, W, 3), blended by its alpha (H, W) over white."""
    if alpha is None:
        return image
    white = Image.new("RGB", image.shape[1::-1], "white")
    return np.asarray(Image.composite(Image.fromarray(image), white, Image.fromarray(alpha)))
