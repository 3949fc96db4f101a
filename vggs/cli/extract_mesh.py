"""`vggs extract-mesh`."""

import argparse

from vggs.cli.stored_run import MESH_SETTINGS, add_run_arguments, settings_of_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--preset chooses the fusion: the paper's, or ours."
    add_run_arguments(parser, "report")


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of_run(arguments, [*MESH_SETTINGS, "report"])
    from vggs.pipeline import revisit

    revisit(settings, arguments.iteration, mesh=True)
