"""`vggs prepare`."""

import argparse

from vggs.cli.flags import add_new_run, settings_of_new_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_new_run(parser, "model", "runtime", "scene", "cameras", "priors", "matching")


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of_new_run(arguments)

    from vggs.runs.prepared_scene import export_prepared

    export_prepared(settings)
