"""Flat flags for the groups in `arguments/`."""

import argparse
import ast
import inspect
from dataclasses import fields
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from vggs.arguments import GROUPS
from vggs.arguments.presets import PRESETS
from vggs.arguments.resolve import FIELDS, MEANINGLESS

_SHORT = {"source_path": "-s", "model_path": "-m", "resolution": "-r", "images": "-i"}


def describe_fields(group: Any) -> dict[str, str]:
    """The string under each field of a dataclass."""
    (definition,) = ast.parse(inspect.getsource(group)).body
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def add_settings(parser: argparse.ArgumentParser, *groups: str, required: tuple[str, ...] = ()) -> None:
    """Add --preset, --config and the flags of the named groups, or of all."""
    parser.add_argument("--preset", choices=PRESETS, default=argparse.SUPPRESS, help="paper: as published")
    parser.add_argument(
        "--config", metavar="FILE.yaml", help="settings that beat the preset; flags beat them"
    )
    for name in groups or GROUPS:
        section, descriptions = parser.add_argument_group(name), describe_fields(GROUPS[name])
        for field in fields(GROUPS[name]):
            shape: dict[str, Any] = {"metavar": "X"}
            if field.type is bool:
                shape = {"nargs": "?", "const": True, "metavar": "on|off"}
            elif get_origin(field.type) is tuple:
                shape["nargs"] = "+"
            elif get_origin(field.type) is Literal:
                shape["metavar"] = "|".join(get_args(field.type))
            default = "" if field.default in (None, "", ()) else f" [{field.default}]"
            section.add_argument(
                *filter(None, [_SHORT.get(field.name), f"--{field.name}"]),
                default=argparse.SUPPRESS,
                required=field.name in required,
                help=(descriptions.get(field.name, "") + default).replace("%", "%%"),
                **shape,
            )
    for key in MEANINGLESS:
        parser.add_argument(f"--{key}", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed, for `resolve_settings`."""
    return {key: value for key, value in vars(arguments).items() if key in {"preset", *FIELDS, *MEANINGLESS}}
