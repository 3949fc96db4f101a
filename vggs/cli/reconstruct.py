"""`vggs reconstruct`."""

import argparse

from vggs.arguments.resolve import resolve_settings
from vggs.cli.flags import add_settings, given_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, required=("source_path", "model_path"))


def run(arguments: argparse.Namespace) -> None:
    settings = resolve_settings(given_settings(arguments), arguments.config)
    from vggs.pipeline import reconstruct

    reconstruct(settings)
