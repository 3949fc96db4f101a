"""From a preset, a config file and flags to checked settings."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import Field, asdict, fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import yaml

from vggs.arguments import GROUPS, Settings
from vggs.arguments.idle import renews_anchors
from vggs.arguments.optimization import OptimizationParams
from vggs.arguments.presets import PRESETS
from vggs.arguments.ranges import check_ranges
from vggs.utils.errors import VggsError
from vggs.utils.files import reading
from vggs.utils.log import log

FIELDS: dict[str, Field[Any]] = {field.name: field for group in GROUPS.values() for field in fields(group)}
"""Every setting, by name."""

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
"""The words for a switch."""


def resolve_settings(
    overrides: Mapping[str, Any], config: str | Path | None = None, base: Mapping[str, Any] | None = None
) -> Settings:
    """`overrides` beat the config file, which beats `base`, which beats the preset.

    Any of them may name the preset, under the key "preset". Values may be text, as typed.
    """
    from_file, is_a_runs = read_config(Path(config)) if config else ({}, False)
    typed = checked(overrides)
    chosen = {**(base or {}), **from_file, **typed}
    preset = chosen.pop("preset", "default")
    # A run's config.yaml lists every setting; only its departures were anyone's choice.
    usual = preset_values(from_file.get("preset", preset)) if is_a_runs else {}
    given = {key for key, value in from_file.items() if not is_a_runs or usual.get(key) != value} | set(typed)
    values = preset_values(preset) | chosen
    settings = _with_depth_supervision(_grouped(preset, values, given - {"preset"}), {*given, *(base or {})})
    check_ranges(settings)
    return settings


def preset_values(preset: str) -> dict[str, Any]:
    return Settings().flat() | PRESETS[preset]


def _grouped(preset: str, values: Mapping[str, Any], given: Iterable[str]) -> Settings:
    groups = {
        name: group(**{field.name: values[field.name] for field in fields(group)})
        for name, group in GROUPS.items()
    }
    return Settings(preset, frozenset(given), **groups)


def _with_depth_supervision(settings: Settings, fixed: set[str]) -> Settings:
    """Without dense calibration, only anchors supervise depth. Settings that are not `fixed` make room."""
    if settings.matching.dense_calibration:
        return settings
    paper = asdict(OptimizationParams())
    params = replace(settings.optimization, **{key: paper[key] for key in paper.keys() - fixed})
    if params.weight_depth and not renews_anchors(params):
        share = min(1, params.iterations / paper["iterations"])
        shortened: dict[str, Any] = {
            key: max(1, int(paper[key] * share)) for key in ("geometry_from_iter", "anchor_interval")
        }
        mended = replace(params, **{key: value for key, value in shortened.items() if key not in fixed})
        params = mended if renews_anchors(mended) else params
    return replace(settings, optimization=params)


def stored_settings(stored: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """A run's settings, checked. It may come from a version with other settings and presets."""
    if lacking := [str(key) for key in stored if key != "preset" and key not in FIELDS]:
        log.info(f"{origin}passing over settings that this version lacks: {', '.join(lacking)}")
    known = {key: value for key, value in stored.items() if key in FIELDS}
    preset = stored.get("preset") if str(stored.get("preset")) in PRESETS else "default"
    return checked({"preset": preset, **known}, origin)


def describe_recipe(settings: Settings) -> str:
    """One line: the preset, and every value that is not the one in `arguments/`."""
    paper, values = Settings().flat(), settings.flat(*GROUPS.keys() - {"runtime"})
    departures = [
        f"{key} {spelled(values[key])}"
        for key in paper
        if key in values and values[key] != paper[key] and key not in ("source_path", "model_path", "photos")
    ]
    listed = (
        f"departs from arguments/ in {', '.join(departures)}" if departures else "exactly as in arguments/"
    )
    return f"recipe: preset {settings.preset}, {listed}"


def spelled(value: Any) -> str:
    """As it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(map(spelled, value))
    return f"{value:g}" if isinstance(value, float) else "none" if value is None else str(value)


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


def read_config(path: Path) -> tuple[dict[str, Any], bool]:
    """Its settings, and whether it is a run's own config.yaml."""
    with reading(path, yaml.YAMLError):
        content = yaml.load(path.read_bytes(), ConfigLoader) or {}
    if not isinstance(content, dict):
        raise VggsError(f"{path} must hold lines of the form 'setting: value'")
    if content.pop("format_version", None):
        return stored_settings(content, f"{path}: "), True
    for key, value in content.items():
        if key in FIELDS and FIELDS[key].type is int and re.fullmatch(r"\d{1,3}\.000", str(value)):
            raise VggsError(f"{path}: {key}: {value} may mean thousands; write it without the point")
    return checked(content, f"{path}: "), False


def checked(values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """Each value as its setting's type. `origin` begins any message."""
    converted: dict[str, Any] = {}
    for key, value in values.items():
        if key in MEANINGLESS:
            log.info(f"{origin}{key} has no effect here: {MEANINGLESS[key]}")
        elif key == "resolution" and str(value) in ("-1", "-1.0"):  # Automatic, as in 3DGS.
            converted[key] = None
        elif key == "preset" or key in FIELDS:
            kind = Literal[tuple(PRESETS)] if key == "preset" else FIELDS[key].type
            try:
                converted[key] = _convert(value, kind)
            except ValueError as error:
                raise VggsError(f"{origin}{key} must be {error}, not {value!r}") from None
        else:
            close = difflib.get_close_matches(str(key), FIELDS, 1)
            raise VggsError(
                f"{origin}unknown setting {key!r}" + (f"; did you mean {close[0]}?" if close else "")
            )
    return converted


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
