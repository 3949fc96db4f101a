"""The keys under pictures, as HTML with its own styles, for the report and the viewer."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from vggs.meshing.drawing import BACK_TINT, FRONT_TINT
from vggs.utils.pictures import GOOD_TO_BAD, NEAR_TO_FAR, color_values

GOOD, BAD = GOOD_TO_BAD[0], GOOD_TO_BAD[-1]
"""The colours of what the photos confirm, and of what they do not."""
_FULL_CONFIDENCE = 2
"""The confidence that is drawn in full blue."""


def color_confidence(confidence: np.ndarray) -> np.ndarray:
    return color_values(confidence, _FULL_CONFIDENCE, 0)


def css(color: Sequence[int]) -> str:
    return "#{:02x}{:02x}{:02x}".format(*color)


def swatches(colors: Mapping[str, Sequence[int]]) -> str:
    """A patch of each colour, beside its meaning."""
    patch = (
        "display:inline-block;width:.9em;height:.9em;margin-right:.3em;vertical-align:-.1em;border-radius:2px"
    )
    items = (
        f'<span><i style="{patch};background:{css(color)}"></i>{escape(meaning)}</span>'
        for meaning, color in colors.items()
    )
    return f'<div class="key" style="display:flex;flex-wrap:wrap;gap:0 1em">{"".join(items)}</div>'


def _ramp(stops: Sequence[Sequence[int]], *labels: str) -> str:
    gradient = f"linear-gradient(to right,{','.join(map(css, stops))})"
    bar = f'<div style="height:.7em;margin-top:.2em;border:1px solid #8886;background:{gradient}"></div>'
    ends = "".join(f"<span>{label}</span>" for label in labels)
    return f'<div class="key">{bar}<div style="display:flex;justify-content:space-between">{ends}</div></div>'


CONFIDENCE_KEY = _ramp(GOOD_TO_BAD[::-1], "0: a guess", "1", f"{_FULL_CONFIDENCE} or more")
"""Of `color_confidence`."""
DEPTH_KEY = _ramp(NEAR_TO_FAR, "near", "far")
"""Of `color_depth`."""
SHAPE_KEY = swatches({"outside": FRONT_TINT, "inside": BACK_TINT})
"""Of a drawing's bare shape."""
