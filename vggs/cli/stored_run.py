"""The flags of commands that open a trained run."""

import argparse
from collections.abc import Collection
from pathlib import Path

from vggs.arguments import Settings
from vggs.arguments.idle import idle_settings, report_idle
from vggs.arguments.presets import PRESETS
from vggs.arguments.resolve import (
    checked,
    preset_values,
    read_config,
    resolve_settings,
    spelled,
    stored_settings,
)
from vggs.cli.flags import add_settings, given_settings
from vggs.utils.errors import VggsError

MESH_SETTINGS = Settings().flat("mesh").keys()
"""Those of fusion."""
_ALWAYS_ACTING = ("source_path", "model_path", "device", "quiet")
"""The settings that mean something to any command on a trained run."""


def add_run_arguments(parser: argparse.ArgumentParser, *shown: str) -> None:
    parser.add_argument("--iteration", type=int, default=-1, help="the saved step to use [the last]")
    add_settings(
        parser,
        "model",
        "runtime",
        "mesh",
        required=("model_path",),
        shown=[*_ALWAYS_ACTING, *MESH_SETTINGS, *shown],
    )


def settings_of_run(arguments: argparse.Namespace, acting: Collection[str]) -> Settings:
    """The run's own settings, but for the `acting` ones, which --preset, --config and flags may change."""
    from vggs.runs.folder import RunFolder

    folder, acting = RunFolder(arguments.model_path), {*acting, *_ALWAYS_ACTING}
    stored = resolve_settings({}, base=stored_settings(folder.read_config(), f"{folder.config}: "))
    # The run may have moved to another machine.
    values = stored.flat() | {
        key: value for key, value in Settings().flat("runtime").items() if key != "report"
    }
    from_file, is_a_runs = read_config(Path(arguments.config)) if arguments.config else ({}, False)
    typed = checked(given_settings(arguments))
    asked = {
        key: value for key, value in from_file.items() if not (is_a_runs and key in _ALWAYS_ACTING)
    } | typed

    preset, fused = asked.pop("preset", stored.preset), acting & MESH_SETTINGS
    if fused and (preset != stored.preset or "preset" in typed):
        values |= {
            key: preset_values(preset)[key] for each in PRESETS.values() for key in each if key in fused
        }
    idle = {} if fused or "preset" not in typed else {"preset": "no mesh is made"}
    for key, value in asked.items():
        if key in acting or value == values[key]:
            continue
        if key in typed and key not in Settings().flat("runtime"):
            raise VggsError(
                f"{folder.path} was trained with {key} {spelled(values[key])}; only a new run can change that"
            )
        idle[key] = "no mesh is made" if key in MESH_SETTINGS else "the run is trained already"
    changed = {key: value for key, value in asked.items() if key in acting}
    settings = resolve_settings(changed, base=values | {"preset": stored.preset})
    report_idle(idle | {key: why for key, why in idle_settings(settings).items() if key in MESH_SETTINGS})
    return settings
