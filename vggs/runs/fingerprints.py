"""What a run's results depend on: its settings, its input files, and the code."""

import functools
import hashlib
import inspect
import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import vggs
from vggs.arguments import Settings
from vggs.scene.loading import input_files
from vggs.utils.files import reading

_COMPUTING_PACKAGES = (
    "diff_plane_rasterization",
    "gaussian_renderer",
    "meshing",
    "method",
    "priors",
    "runs",
    "scene",
    "training",
    "utils",
)


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


@functools.cache
def code_fingerprint() -> str:
    folders = [Path(root, name) for name in _COMPUTING_PACKAGES for root in vggs.__path__]
    return _digest(path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))


def inputs_fingerprint(settings: Settings) -> str:
    """By content and relative name, so that a scene may be moved or copied."""
    root, parts = Path(settings.model.source_path).resolve(), []
    for path in sorted(input_files(root, settings.scene)):
        with reading(path), path.open("rb") as file:
            parts += [
                bytes(Path(path.parent.name if path.parent != root else "", path.name)),
                hashlib.file_digest(file, "sha256").digest(),
            ]
    for weights in map(Path, (settings.priors.vggt_weights, settings.priors.metric3d_weights)):
        if weights.is_file():
            parts.append(repr((weights.stat().st_size, weights.stat().st_mtime_ns)).encode())
    return _digest(parts)


def _content(value: Any) -> bytes:
    if inspect.isfunction(value):
        return value.__code__.co_code + repr(value.__code__.co_consts).encode()
    # The repr of a large array leaves most of it out.
    return repr(value.tolist() if isinstance(value, Tensor | np.ndarray) else value).encode()


def losses_fingerprint(losses: Mapping[str, Callable[..., Any]]) -> str:
    """A loss that is not a plain function in a file cannot be compared, and never matches."""
    parts = []
    for name, loss in losses.items():
        if not (inspect.isfunction(loss) and Path(inspect.getfile(loss)).is_file()):
            return uuid.uuid4().hex
        outside = inspect.getclosurevars(loss)
        used = [*outside.nonlocals.values(), *outside.globals.values(), *(loss.__defaults__ or ())]
        parts += [f"{name} {loss.__code__.co_firstlineno}".encode(), Path(inspect.getfile(loss)).read_bytes()]
        parts += map(_content, used)
    return _digest(parts)


def as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """As they come back from JSON, to compare with what was stored."""
    return json.loads(json.dumps(values))


def training_recipe(settings: Settings, losses: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    values = settings.flat("model", "scene", "cameras", "priors", "matching", "optimization")
    del values["source_path"], values["model_path"]
    values["the input files"] = inputs_fingerprint(settings)
    values["the source code"] = code_fingerprint()
    values["the added losses"] = losses_fingerprint(losses)
    return as_stored(values)
