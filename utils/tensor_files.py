"""Named tensors in a safetensors file."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path, reading


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with atomic_path(path) as partial:
        try:
            save_file({name: tensor.contiguous().cpu() for name, tensor in tensors.items()}, partial)
        except SafetensorError as error:
            raise VggsError(f"cannot write {path}: {error}") from error


def load_tensors(path: Path) -> dict[str, Tensor]:
    with reading(path, SafetensorError):
        return load_file(path)
