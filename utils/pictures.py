"""Maps as pictures, for renders, TensorBoard and the report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from vggs.utils.files import atomic_path

GOOD_TO_BAD = ((40, 110, 220), (130, 195, 235), (250, 220, 110), (240, 140, 50), (210, 45, 40))
"""Blue, yellow, red: in every picture blue is good and red is bad. They differ to colour-blind eyes too."""
NEAR_TO_FAR = ((250, 250, 245), (45, 48, 52))
"""Depth is neither good nor bad, so it is grey: light is near."""


def color_values(
    values: np.ndarray, low: float, high: float, stops: Sequence[Sequence[int]] = GOOD_TO_BAD
) -> np.ndarray:
    """(..., 3) uint8: from the first colour at `low` to the last at `high`; black where a value is NaN."""
    places = np.linspace(0, len(stops) - 1, 255)
    ramp = np.stack([np.interp(places, range(len(stops)), channel) for channel in np.transpose(stops)], 1)
    palette = np.vstack([ramp, [0, 0, 0]]).round().astype(np.uint8)
    levels = ((values - low) * (254 / ((high - low) or 1))).clip(0, 254)
    return palette.take(np.nan_to_num(levels, nan=255).astype(np.uint8), axis=0)


def depth_range(depth: np.ndarray) -> tuple[float, float]:
    """The near and far ends of a depth map, without its holes and outliers."""
    some = depth.ravel()[:: max(1, depth.size // 20_000) | 1]
    some = some[np.isfinite(some) & (some > 0)]
    near, far = np.quantile(some, [0.02, 0.98]) if len(some) else (0, 1)
    return float(near), float(far)


def color_depth(depth: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
    """(H, W, 3) uint8 of depth (H, W): light near, dark far, black where there is none."""
    near, far = limits or depth_range(depth)
    return color_values(np.where(depth > 0, depth, np.nan), near, far, NEAR_TO_FAR)


def color_normals(normals: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 of normals (H, W, 3) of any length in the camera's frame; black where they are 0.

    As in a normal map, red is right, green is up and blue is towards the camera.
    """
    length = np.sqrt(np.einsum("...i,...i", normals, normals))[..., None]
    unit = normals * np.array([1, -1, -1], np.float32) / np.maximum(length, 1e-12)
    return to_uint8((unit + 1) * 0.5 * (length > 0))


def to_uint8(image: np.ndarray) -> np.ndarray:
    """An image in [0, 1] as bytes; one that is bytes already is returned as it is."""
    return (
        image if image.dtype == np.uint8 else (np.nan_to_num(image).clip(0, 1) * 255 + 0.5).astype(np.uint8)
    )


def save_png(path: Path, image: np.ndarray) -> None:
    """Write (H, W, 3) or (H, W), uint8 or in [0, 1]."""
    with atomic_path(Path(path)) as partial:
        Image.fromarray(to_uint8(image)).save(partial, "PNG", compress_level=1)
