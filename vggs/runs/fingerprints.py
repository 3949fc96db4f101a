"""Digests of what results depend on: files, this package's code, and the code that a user adds."""

import functools
import hashlib
import importlib.machinery
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

import vggs
from vggs.utils.files import reading
from vggs.utils.reachable import held_by, is_library, nested_code

_NO_EFFECT_ON_RESULTS = ("vggs.arguments", "vggs.utils.log", "vggs.utils.errors", "vggs.utils.devices")
"""Settings are compared by value, so the code that declares them does not count."""


def digest(parts: Iterable[Any]) -> str:
    """Of a sequence of bytes or contiguous arrays."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_fingerprint(root: Path, files: Iterable[Path]) -> str:
    """By content and relative name, so that a scene may be moved or copied."""
    parts = []
    for path in sorted(files):
        parts += [
            bytes(Path(path.parent.name if path.parent != root else "", path.name)),
            bytes.fromhex(file_digest(path)),
        ]
    return digest(parts)


def _code_parts(code: CodeType) -> Iterator[bytes]:
    """What the code does, without its comments, its layout and its place in the file."""
    for each in nested_code(code):
        constants = [
            sorted(map(repr, value)) if isinstance(value, frozenset) else value
            for value in each.co_consts
            if not isinstance(value, CodeType)
        ]
        yield each.co_code + repr((constants, each.co_names)).encode()


@functools.cache
def _module_code(name: str) -> CodeType | None:
    """Of a module of this package, without importing it; None if there is no such module."""
    for root in vggs.__path__:
        stem = Path(root, *name.split(".")[1:])
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path.is_file():
                return importlib.machinery.SourceFileLoader(name, str(path)).get_code(name)
    return None


@functools.cache
def _imported_by(name: str) -> list[str]:
    code = _module_code(name)
    names = {each for nested in nested_code(code) for each in nested.co_names} if code else set()
    modules = {each for each in names if each.startswith("vggs.")}
    packages = [each for each in modules if (found := _module_code(each)) and "__init__" in found.co_filename]
    modules |= {f"{package}.{each}" for package in packages for each in names if each.isidentifier()}
    return [each for each in modules if not each.startswith(_NO_EFFECT_ON_RESULTS) and _module_code(each)]


@functools.cache
def code_fingerprint(*roots: str, alone: str | None = None) -> str:
    """Of the modules `roots` and all of this package that they import, and of the module `alone`."""
    modules = list(roots)
    for name in modules:
        modules += [each for each in _imported_by(name) if each not in modules]
    codes = map(_module_code, sorted([*modules, *filter(None, [alone])]))
    return digest(part for code in codes if code for part in _code_parts(code))


def object_fingerprint(root: Any) -> str:
    """Of a user's functions and objects: their code, the code that they call, and the values they read."""
    known: dict[int, tuple[Any, bytes]] = {}

    def visit(value: Any) -> bytes:
        if id(value) not in known:
            known[id(value)] = value, b"itself"
            known[id(value)] = value, digest([_describe(value), *map(visit, held_by(value))]).encode()
        return known[id(value)][1]

    return visit(root).decode()


def _describe(value: Any) -> bytes:
    if isinstance(value, FunctionType) and not is_library(value):
        return digest(_code_parts(value.__code__)).encode()
    if isinstance(value, ModuleType):
        return value.__name__.encode()
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        return digest([repr((value.shape, value.dtype, value.requires_grad)).encode(), flat]).encode()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return digest([repr((value.shape, value.dtype)).encode(), value.tobytes()]).encode()
    if isinstance(value, list | tuple | dict | set | frozenset):
        return type(value).__name__.encode()
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).encode(errors="replace")
