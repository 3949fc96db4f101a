"""Gathering a kernel, its formulas and its constants into the source of one module.

Both compilers cache by that source, so an edit to any formula or constant takes effect at once.
"""

import ast
import copy
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import tempfile
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from vggs.utils.errors import VggsError

_FOLDABLE = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Subscript)
"""The expressions that are worked out before compiling if their operands are constants."""


@functools.cache
def _source(function: Callable[..., Any]) -> str:
    lines = function.__dict__["file_lines"][function.__code__.co_firstlineno - 1 :]
    return textwrap.dedent("".join(inspect.getblock(lines)))


class _Specializer(ast.NodeTransformer):
    """Writes constants into one function, and gives the formulas that it calls their new names."""

    def __init__(self, function: Callable[..., Any], gatherer: "_Gatherer") -> None:
        self.gatherer = gatherer
        visible = {**function.__globals__, **gatherer.constants}
        self.names = {
            name: value for name, value in visible.items() if name not in function.__code__.co_varnames
        }

    def visit_Name(self, node: ast.Name) -> ast.AST:
        value = self.names.get(node.id)
        if isinstance(value, int | float | tuple):
            return ast.Constant(value)  # type: ignore[arg-type]
        if hasattr(value, "file_lines"):
            return ast.Name(self.gatherer.add(self.names[node.id]), ast.Load())
        return node

    def visit_If(self, node: ast.If) -> Any:
        node.test = self.visit(node.test)
        if isinstance(node.test, ast.Constant):
            return self.visit_block(node.body if node.test.value else node.orelse)
        node.body, node.orelse = self.visit_block(node.body), self.visit_block(node.orelse)
        return node

    def visit_For(self, node: ast.For) -> Any:
        if not (isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "unrolled"):
            return self.generic_visit(node)
        if not self.gatherer.unroll:
            node.iter.func = ast.Name("range", ast.Load())
            return self.generic_visit(node)
        statements = []
        for index in range(self.visit(node.iter.args[0]).value):
            self.names[ast.unparse(node.target)] = index
            statements += self.visit_block(copy.deepcopy(node.body))
        del self.names[ast.unparse(node.target)]
        return statements

    def visit_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if isinstance(node, _FOLDABLE) and all(isinstance(child, ast.Constant) for child in operands):
            # Only literals from the kernel's own source reach this.
            return ast.Constant(eval(compile(ast.fix_missing_locations(ast.Expression(node)), "", "eval")))
        return node


class _Gatherer:
    def __init__(self, constants: Mapping[str, Any], unroll: bool) -> None:
        self.constants, self.unroll = constants, unroll
        self.names: dict[Callable[..., Any], str] = {}
        self.definitions: list[str] = []

    def add(self, function: Callable[..., Any]) -> str:
        if function not in self.names:
            name = self.names[function] = f"{function.__name__}_{len(self.names)}"
            definition: Any = ast.parse(_source(function)).body[0]
            statements = definition.body[ast.get_docstring(definition) is not None :]
            body = _Specializer(function, self).visit_block(statements) or [ast.Pass()]
            parameters = ", ".join(argument.arg for argument in definition.args.args)
            text = textwrap.indent(ast.unparse(ast.Module(body, [])), "    ")
            self.definitions.append(f"@device_function\ndef {name}({parameters}):\n{text}\n")
        return self.names[function]


def gather_source(
    function: Callable[..., Any], constants: Mapping[str, Any], unroll: bool
) -> tuple[str, str]:
    """The name that `function` gets, and its definition after those of all that it calls."""
    gatherer = _Gatherer(constants, unroll)
    name = gatherer.add(function)
    return name, "\n\n".join(gatherer.definitions)


def import_source(name: str, source: str, operations: ModuleType) -> ModuleType:
    """Import `source`, with the names of `operations`, from a file in the user's cache named by both."""
    source = f"from {operations.__name__} import *\n\n\n{source}"
    backend = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join([source.encode(), *map(Path.read_bytes, backend)]))
    name += "_" + digest.hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vggs" / "kernels"
    path = folder / f"{name}.py"
    if not path.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # A name of its own, since several processes may compile the same kernel at once.
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, delete=False) as partial:
                partial.write(source)
            Path(partial.name).replace(path)
        except OSError as error:
            raise VggsError(
                f"cannot write kernels to {folder}: {error.strerror}; set XDG_CACHE_HOME to another folder"
            ) from error
    specification: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module
