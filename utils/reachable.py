"""Everything that a Python object's behaviour rests on: its code, and the values that the code reads."""

import dis
import importlib
import inspect
import logging
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
"""Libraries lie under these folders. They are named, and not looked into."""
_BOOKKEEPING = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__annotations__", "_abc_impl")
"""Attributes of a class that do not change what it does."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def is_library(value: Any) -> bool:
    """Whether a module, class or function comes from an installed package other than this one."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    if name.partition(".")[0] in ("vggs", "__main__") or name not in sys.modules:
        return False
    file = getattr(sys.modules[name], "__file__", None)
    return file is None or file.startswith(_INSTALLED)


def reachable(*roots: Any) -> list[Any]:
    """The roots, and all that they hold or name, each once and in a fixed order."""
    found: dict[int, Any] = {}
    waiting = list(reversed(roots))
    while waiting:
        if id(value := waiting.pop()) not in found:
            found[id(value)] = value
            waiting += reversed(held_by(value))
    return list(found.values())


def held_by(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return _read_by(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, Mapping):
        return [each for item in value.items() for each in item]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, type):
        own = [each for name, each in vars(value).items() if name not in _BOOKKEEPING]
        return [] if is_library(value) else [*value.__bases__, *own]
    if isinstance(value, ModuleType | logging.Logger):
        return []
    wrapped = [value.__wrapped__] if isinstance(value, staticmethod | classmethod) else []
    attributes = getattr(value, "__dict__", {})
    return [type(value), *wrapped, *(each for item in attributes.items() for each in item)]


def _read_by(function: FunctionType) -> list[Any]:
    read = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A variable that has no value yet.
            read.append(cell.cell_contents)
    if is_library(function):
        # A library's decorator holds the user's function.
        return [each for each in read if callable(each)]
    names = list(dict.fromkeys(name for code in nested_code(function.__code__) for name in code.co_names))
    read += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    instructions = [each for code in nested_code(function.__code__) for each in dis.get_instructions(code)]
    for instruction in instructions:
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in function.__globals__:
            read.append(function.__globals__[instruction.argval])
        elif instruction.opname == "IMPORT_NAME":
            read.append(_imported(instruction.argval, function.__globals__.get("__package__")))
    # What it reads as module.attribute.
    modules = [each for each in read if inspect.ismodule(each) and not is_library(each)]
    for module in modules:
        members = [vars(module)[name] for name in names if name in vars(module)]
        modules += [m for m in members if inspect.ismodule(m) and not is_library(m) and m not in modules]
        read += members
    return read


def _imported(name: str, package: str | None) -> ModuleType | None:
    """A module that a function imports as it runs, by an absolute name or a relative one."""
    for spelling in (name, f".{name}"):
        with suppress(ImportError, TypeError, ValueError):
            return importlib.import_module(spelling, package)
    return None
