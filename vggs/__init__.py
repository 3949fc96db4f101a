"""VGGS: a few photos in, a surface mesh out."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vggs.pipeline import Reconstruction
    from vggs.training.extra_losses import Loss

__version__ = "0.1.0"

# A checkout keeps the folders that this field knows at its top; a wheel holds them in here.
_checkout = Path(__file__).resolve().parent.parent
_rasterizer = _checkout / "submodules" / "diff-plane-rasterization"
if _rasterizer.is_dir():
    __path__ += [str(_checkout), str(_rasterizer)]


def reconstruct(
    source_path: Path | str,
    model_path: Path | str,
    *,
    config: Path | str | None = None,
    losses: "Mapping[str, Loss] | None" = None,
    **settings: Any,
) -> "Reconstruction":
    """Do what `vggs reconstruct -s source_path -m model_path` does, and return the result.

    Args:
        config: a YAML file of settings.
        losses: plain PyTorch losses to add, by name.
        settings: any flag, such as `preset="paper"` or `iterations=500`.

    Raises:
        vggs.utils.errors.VggsError: for any problem with the input, the settings or the machine.
    """
    from vggs import pipeline
    from vggs.arguments.resolve import resolve_settings

    paths = {"source_path": source_path, "model_path": model_path}
    return pipeline.reconstruct(resolve_settings(settings | paths, config), losses)
