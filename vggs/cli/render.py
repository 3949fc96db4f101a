"""`vggs render`."""

import argparse

from vggs.arguments import Settings
from vggs.cli.stored_run import add_run_arguments, settings_of_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With any mesh flag, the mesh is written too."
    parser.add_argument("--skip_train", action="store_true", help="do not render the training views")
    parser.add_argument("--skip_test", action="store_true", help="do not render the held-out views")
    add_run_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of_run(arguments)
    from vggs.pipeline import export

    mesh = any(flag in arguments for flag in Settings().flat("mesh"))
    export(
        settings, arguments.iteration, train=not arguments.skip_train, test=not arguments.skip_test, mesh=mesh
    )
