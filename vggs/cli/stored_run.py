"""The flags of commands that open a trained run."""

import argparse

from vggs.arguments import Settings
from vggs.arguments.resolve import resolve_settings
from vggs.cli.flags import add_settings, given_settings


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iteration", type=int, default=-1, help="the saved step to use [the latest]")
    add_settings(parser, "model", "runtime", "mesh", required=("model_path",))


def settings_of_run(arguments: argparse.Namespace) -> Settings:
    """The run's own settings. Flags and --config change how it is meshed and run, and where its scene is."""
    from vggs.runs.folder import RunFolder

    stored = RunFolder(arguments.model_path).read_config()
    trained = resolve_settings(stored).flat("model", "scene", "cameras", "priors", "matching", "optimization")
    del trained["source_path"], trained["model_path"]
    # The run may have moved to another machine.
    stored |= Settings().flat("runtime") | {"report": stored["report"]}
    return resolve_settings(given_settings(arguments) | trained, arguments.config, stored)
