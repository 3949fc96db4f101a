"""Flat flags for the groups in `arguments/`."""

import argparse
import ast
import inspect
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin

from vggs.arguments import GROUPS, Settings
from vggs.arguments.presets import PRESETS
from vggs.arguments.resolve import FIELDS, MEANINGLESS, preset_values, resolve_settings, spelled

_SHORT = {"source_path": "-s", "model_path": "-m", "resolution": "-r", "images": "-i"}
"""As in 3DGS."""
_EVERYDAY = (
    *("source_path", "model_path", "resolution", "iterations", "prior", "device"),
    *("voxel_size", "max_depth", "overwrite", "quiet"),
)
"""The settings that --help shows. --help-all shows the rest."""


class _FullHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        for action in parser._actions:
            action.help = getattr(action, "full_help", action.help)
        parser.print_help()
        parser.exit()


@contextmanager
def only_in_full_help(parser: argparse.ArgumentParser, but: Collection[str]) -> Iterator[None]:
    """The flags that are added in the block are left out of --help, `but` for these."""
    first = len(parser._actions)
    yield
    for action in parser._actions[first:]:
        if action.dest not in but:
            vars(action).update(full_help=action.help, help=argparse.SUPPRESS)


def describe_fields(group: Any) -> dict[str, str]:
    """The string under each field of a dataclass."""
    (definition,) = ast.parse(inspect.getsource(group)).body
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _shape(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"nargs": "?", "const": True, "metavar": "on|off"}
    if get_origin(kind) is tuple:
        return _shape(get_args(kind)[0]) | {"nargs": "+"}
    return {"metavar": "|".join(get_args(kind)) if get_origin(kind) is Literal else "X"}


def _defaults(name: str) -> str:
    ours, paper = preset_values("default")[name], FIELDS[name].default
    if ours != paper:
        return f" [{spelled(ours)}; paper: {spelled(paper)}]"
    return "" if ours in (None, "", ()) else f" [{spelled(ours)}]"


def add_settings(
    parser: argparse.ArgumentParser,
    *groups: str,
    required: Sequence[str] = (),
    shown: Collection[str] = _EVERYDAY,
    several_sources: bool = False,
) -> None:
    """Add --preset, --config and the flags of the named groups, or of all. --help lists those `shown`."""
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default=argparse.SUPPRESS,
        help="default: our recipe. paper: as published, and train.py's own",
    )
    parser.add_argument(
        "--config", metavar="FILE.yaml", help="settings that beat the preset; flags beat them"
    )
    parser.add_argument(
        "--help-all", action=_FullHelp, nargs=0, default=argparse.SUPPRESS, help="show every setting"
    )
    with only_in_full_help(parser, but=shown):
        for name in groups or GROUPS:
            section, descriptions = parser.add_argument_group(name), describe_fields(GROUPS[name])
            for field in fields(GROUPS[name]):
                section.add_argument(
                    *filter(None, [_SHORT.get(field.name), f"--{field.name}"]),
                    default=argparse.SUPPRESS,
                    required=field.name in required,
                    help=(descriptions.get(field.name, "") + _defaults(field.name)).replace("%", "%%"),
                    **_shape(
                        tuple[str, ...] if several_sources and field.name == "source_path" else field.type
                    ),
                )
    for key in MEANINGLESS:
        parser.add_argument(f"--{key}", default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed, for `resolve_settings`."""
    return {key: value for key, value in vars(arguments).items() if key in {"preset", *FIELDS, *MEANINGLESS}}


def add_new_run(parser: argparse.ArgumentParser, *groups: str) -> None:
    add_settings(parser, *groups, required=("source_path", "model_path"), several_sources=True)


def settings_of_new_run(arguments: argparse.Namespace) -> Settings:
    from vggs.runs.sources import source_settings

    given = given_settings(arguments) | source_settings(arguments.source_path)
    return resolve_settings(given, arguments.config, {"preset": arguments.usual_preset})
