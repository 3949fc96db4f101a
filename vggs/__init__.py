"""VGGS: a few photos in, a surface mesh out."""

from pathlib import Path

__version__ = "0.1.0"

# A checkout keeps the folders that this field knows at its top; a wheel holds them in here.
_checkout = Path(__file__).resolve().parent.parent
_rasterizer = _checkout / "submodules" / "diff-plane-rasterization"
if _rasterizer.is_dir():
    __path__ += [str(_checkout), str(_rasterizer)]
