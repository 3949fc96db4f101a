"""`vggs prepare`."""

import argparse

from vggs.arguments.resolve import resolve_settings
from vggs.cli.flags import add_settings, given_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(
        parser,
        "model",
        "runtime",
        "scene",
        "cameras",
        "priors",
        "matching",
        required=("source_path", "model_path"),
    )


def run(arguments: argparse.Namespace) -> None:
    settings = resolve_settings(given_settings(arguments), arguments.config)

    from vggs.runs.prepared_scene import export_prepared

    export_prepared(settings)
