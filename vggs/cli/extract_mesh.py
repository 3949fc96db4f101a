"""`vggs extract-mesh`."""

import argparse

from vggs.cli.stored_run import add_run_arguments, settings_of_run

add_arguments = add_run_arguments


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of_run(arguments)
    from vggs.pipeline import export

    export(settings, arguments.iteration, mesh=True)
