"""Named sets of departures from the defaults."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # The published method: every addition off, and the authors' schedule.
    "paper": {
        "dense_calibration": False,
        "plane_fusion": False,
    },
}
