"""`vggs train`."""

import argparse

from vggs.cli.flags import add_new_run, settings_of_new_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_new_run(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = settings_of_new_run(arguments)
    from vggs.pipeline import reconstruct

    reconstruct(settings, mesh=False)
