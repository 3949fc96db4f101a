"""VGGS: a few photos in, a surface mesh out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vggs.pipeline import Reconstruction
    from vggs.training.densification import Strategy
    from vggs.training.extensions import GaussianValue
    from vggs.training.inputs import CameraModel, Loss

__version__ = "0.2.0"

# A checkout keeps the folders that this field knows at its top; a wheel holds them in here.
_checkout = Path(__file__).resolve().parent.parent
_rasterizer = _checkout / "submodules" / "diff-plane-rasterization"
if _rasterizer.is_dir():
    __path__ += [str(_checkout), str(_rasterizer)]


def reconstruct(
    source_path: Path | str | Sequence[Path | str],
    model_path: Path | str,
    *,
    config: Path | str | None = None,
    losses: "Mapping[str, Loss] | None" = None,
    values: "Mapping[str, GaussianValue] | None" = None,
    densification: "Strategy | None" = None,
    cameras: "CameraModel | None" = None,
    **settings: Any,
) -> "Reconstruction":
    """Do what `vggs reconstruct -s source_path -m model_path` does, and return the result.

    Args:
        config: a YAML file of settings.
        losses: plain PyTorch losses to add, by name. Their own parameters are trained too.
        values: further values to learn for each Gaussian, by name.
        densification: a strategy in place of the paper's.
        cameras: a learnable change to each view's camera.
        settings: any flag, such as `preset="paper"` or `iterations=500`.

    Raises:
        vggs.utils.errors.VggsError: for any problem with the input, the settings or the machine,
            and for a run whose verdict is `failed`.
    """
    from vggs import pipeline
    from vggs.arguments.resolve import resolve_settings
    from vggs.runs.sources import source_settings
    from vggs.training.densification import PaperDensification
    from vggs.training.extensions import Extensions

    resolved = resolve_settings(settings | source_settings(source_path) | {"model_path": model_path}, config)
    extensions = Extensions(losses or {}, values or {}, densification or PaperDensification(), cameras)
    return pipeline.reconstruct(resolved, extensions)
