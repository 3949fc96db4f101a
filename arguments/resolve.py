"""From a preset, a config file and flags to checked settings."""

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import Field, fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import yaml

from vggs.arguments import GROUPS, Settings
from vggs.arguments.presets import PRESETS
from vggs.utils.errors import VggsError
from vggs.utils.files import reading
from vggs.utils.log import log

FIELDS: dict[str, Field[Any]] = {field.name: field for group in GROUPS.values() for field in fields(group)}

MEANINGLESS = {
    "data_device": "photos are kept on the training device",
    "multi_view_min_dis": "neighbours are chosen by angle, whatever the scene's units",
    "multi_view_max_dis": "neighbours are chosen by angle, whatever the scene's units",
}
"""Keys of the authors' code that are accepted and have no effect, with the reason."""

_TRUTH = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}


_RANGES = {
    "iterations": (1, 10**7),
    "sh_degree": (0, 3),
    "lambda_dssim": (0, 1),
    "surface_spacing": (0.5, 32),
    "surface_opacity": (0.01, 1),
    "start_opacity": (0.01, 1),
    "confirmed_hold": (0, 1),
    "ncc_scale": (0.25, 8),
    "max_range": (1, 4096),
    "sh_interval": (1, 10**9),
    "split_shrink": (1, 100),
    "subject_depth": (1e-3, 1e3),
    "adam_epsilon": (1e-30, 1),
    "near_plane": (1e-6, 1e3),
    "max_all_points": (1, 30_000_000),
    **dict.fromkeys(("adam_beta1", "adam_beta2", "exposure_beta2"), (0, 0.999999)),
}
"""Settings for which not every number of 0 or more makes sense."""


def resolve_settings(
    overrides: Mapping[str, Any], config: str | Path | None = None, base: Mapping[str, Any] | None = None
) -> Settings:
    """`overrides` beat the config file, which beats `base` (a stored run), which beats the preset.

    Any of them may name the preset, under the key "preset". Values may be text, as typed.
    """
    chosen = {**(base or {}), **(read_config(Path(config)) if config else {}), **_checked(overrides, "")}
    preset = chosen.pop("preset", "default")
    values = {**PRESETS[preset], **chosen}
    groups = {
        name: group(**{field.name: values[field.name] for field in fields(group) if field.name in values})
        for name, group in GROUPS.items()
    }
    settings = Settings(preset, **groups)
    for key, value in settings.flat().items():
        if key in _RANGES and not _RANGES[key][0] <= value <= _RANGES[key][1]:
            raise VggsError(f"{key} must be from {_RANGES[key][0]} to {_RANGES[key][1]}, not {value}")
    return settings


class ConfigLoader(yaml.SafeLoader):
    """Refuses a key given twice, and keeps numbers as typed: YAML would read 0100 as 64, and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if keys[index] in keys[:index]:
                raise ValueError(f"line {key.start_mark.line + 1} sets {key.value} a second time; keep one")
        return super().construct_mapping(node, deep)


for _tag in ("int", "float"):
    ConfigLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_config(path: Path) -> dict[str, Any]:
    with reading(path, yaml.YAMLError):
        content = yaml.load(path.read_bytes(), ConfigLoader) or {}
    if not isinstance(content, dict):
        raise VggsError(f"{path} must hold lines of the form 'setting: value'")
    # A run's own config.yaml is a valid config file.
    content.pop("format_version", None)
    for key, value in content.items():
        if key in FIELDS and FIELDS[key].type is int and re.fullmatch(r"\d{1,3}\.000", str(value)):
            raise VggsError(f"{path}: {key}: {value} may mean thousands; write it without the point")
    return _checked(content, f"{path}: ")


def _checked(values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    checked = {}
    for key, value in values.items():
        if key in MEANINGLESS:
            log.info(f"{origin}{key} has no effect here: {MEANINGLESS[key]}")
        elif key == "preset" or key in FIELDS:
            kind = Literal[tuple(PRESETS)] if key == "preset" else FIELDS[key].type
            try:
                checked[key] = _convert(value, kind)
            except ValueError as error:
                raise VggsError(f"{origin}{key} must be {error}, not {value!r}") from None
        else:
            close = difflib.get_close_matches(str(key), FIELDS, 1)
            raise VggsError(
                f"{origin}unknown setting {key!r}" + (f"; did you mean {close[0]}?" if close else "")
            )
    return checked


def _convert(value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a ValueError that says what was expected."""
    if get_origin(kind) is UnionType:
        (inner,) = set(get_args(kind)) - {NoneType}
        return None if str(value).lower() in ("none", "auto") else _convert(value, inner)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, get_args(kind)[0]) for item in items)
    if get_origin(kind) is Literal:
        # YAML reads a bare on or off as a boolean.
        word = ("on" if value else "off") if isinstance(value, bool) else value
        if word not in get_args(kind):
            raise ValueError("one of " + ", ".join(get_args(kind)))
        return word
    if kind is bool:
        if str(value).lower() not in _TRUTH:
            raise ValueError("true or false")
        return _TRUTH[str(value).lower()]
    if kind is str:
        if value is None:
            raise ValueError("text")
        return str(value)
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf or (kind is int and not number.is_integer()):
        raise ValueError(("a whole number" if kind is int else "a number") + ", 0 or more")
    return kind(number)
