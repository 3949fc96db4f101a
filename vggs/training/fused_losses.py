"""Which terms of the objective the fused kernels compute.

A kernel stands in for a term only while both are exactly what tests/training/test_fused_step.py has held
against each other. After an edit to either, the term's plain definition runs.
"""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from vggs.gaussian_renderer import Rendering
from vggs.method.pinhole import Pinhole
from vggs.training import fused_geometry, fused_ncc, fused_rgb, fused_scale, objective
from vggs.training.history import StepLog
from vggs.training.inputs import StepInputs
from vggs.utils.reachable import is_library, reachable

MATCHED = {
    "rgb": "fc8ccb456349",
    "scale": "f9ef1045406d",
    "single_view": "26e19179b3c9",
    "normal": "59bc0c79cf6e",
    "rdc": "6feffa01e225",
    "depth": "10e0dc766d67",
    "ncc": "1f176bc91266",
}
"""Each term's `source_digest` when it and its kernels were last tested together."""
GEOMETRY = ("single_view", "normal", "rdc", "depth")
"""The terms of `fused_geometry`."""


def source_digest(name: str) -> str:
    """Of a term, its kernels, and all that they call or read; comments and docstrings do not count."""
    normals: list[Any] = [Rendering.depth_normal, Pinhole.rays, Pinhole.pixel_centers]
    kernels = {
        "rgb": (fused_rgb.ssim_slopes, fused_rgb.rgb_gradient),
        "scale": (fused_scale.sum_scales, fused_scale.add_scale_gradient),
        **dict.fromkeys(("single_view", "normal"), (fused_geometry.normal_losses,)),
        **dict.fromkeys(("rdc", "depth"), (fused_geometry.depth_losses,)),
        "ncc": (fused_ncc.patch_losses,),
    }[name]
    roots: list[Any] = [objective.TERMS[name].loss, *(kernel.function for kernel in kernels)]
    roots += normals if fused_geometry.normal_losses in kernels else []
    roots += [Pinhole.rays, Pinhole.project, Pinhole.send, Pinhole.sample] if name == "ncc" else []
    words = {word for value in reachable(*roots) for word in _words(value)}
    return hashlib.sha256("\n".join(sorted(words)).encode()).hexdigest()[:12]


def _words(value: Any) -> Iterator[str]:
    """The same on every machine and version of Python."""
    if not isinstance(value, FunctionType) or is_library(value) or value.__name__.startswith("__"):
        return
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
    except (OSError, SyntaxError):
        yield repr(value)
        return
    definition: Any = tree.body[0]
    if isinstance(definition, ast.FunctionDef):
        body = definition.body[ast.get_docstring(definition) is not None :]
        tree.body = [*body, *map(ast.Expr, [*definition.args.defaults, *definition.decorator_list])]
    parts = [value.__name__, *value.__code__.co_varnames[: value.__code__.co_argcount]]
    for node in ast.walk(tree):
        leaves = [each for _, each in ast.iter_fields(node) if isinstance(each, str | int | float)]
        parts.append(f"{type(node).__name__} {leaves} {len(list(ast.iter_child_nodes(node)))}")
        if isinstance(node, ast.Name) and not callable(constant := value.__globals__.get(node.id, callable)):
            parts.append(_spelled(constant))
    yield " ".join(parts)


def _spelled(constant: Any) -> str:
    if isinstance(constant, tuple):
        return " ".join(map(_spelled, constant))
    return f"{constant:.6g}" if isinstance(constant, float) else getattr(constant, "__name__", repr(constant))


def fused_terms(names: Iterable[str]) -> set[str]:
    return {name for name in names if name in MATCHED and source_digest(name) == MATCHED[name]}


class _KnownGradients(torch.autograd.Function):
    """A term of the total, as autograd needs one, whose gradients kernels have worked out already."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor | None], maps: Tensor, exposure: Tensor | None) -> Tensor:
        ctx.gradients = gradients
        return maps.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


def image_losses(
    rendering: Rendering, inputs: StepInputs, weights: Mapping[str, float], log: StepLog
) -> Tensor:
    """A 0 that has the gradient of the terms in `weights`, and must not be scaled. It fills `log`."""
    maps = rendering.rasterized.maps.detach()
    map_gradients = torch.zeros_like(maps)
    if "rgb" in weights:
        fused_rgb.rgb_loss(maps, inputs, weights["rgb"], map_gradients, log)
    if weights.keys() & GEOMETRY:
        chosen = [float(weights.get(name, 0)) for name in GEOMETRY]
        fused_geometry.geometry_losses(maps, rendering.rasterized.camera, inputs, chosen, map_gradients, log)
    if "ncc" in weights:
        fused_ncc.ncc_loss(maps, inputs, weights["ncc"], map_gradients, log.added[-1:])
    gradients = [map_gradients, None if inputs.exposure is None else log.exposure_gradient.clone()]
    return _KnownGradients.apply(gradients, rendering.rasterized.maps, inputs.exposure)
