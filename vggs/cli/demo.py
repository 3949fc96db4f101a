"""`vggs demo`."""

import argparse

from vggs.arguments.resolve import resolve_settings
from vggs.cli.flags import add_settings, given_settings
from vggs.utils.errors import VggsError

_DEFAULTS = {"model_path": "output/demo", "prior": "stereo"}
"""The demo needs no download."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Here -m is {_DEFAULTS['model_path']} and --prior is {_DEFAULTS['prior']}, unless given."
    add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    given = given_settings(arguments)
    if "source_path" in given:
        raise VggsError("the demo has its own photos; for yours, use vggs reconstruct -s PHOTOS -m OUT")
    settings = resolve_settings(given, arguments.config, _DEFAULTS)
    from vggs.demo import TOLERANCE_PX, run_demo

    score = run_demo(settings)
    print(
        f"score: {score:.1f}% of the pixels with truth are within {TOLERANCE_PX:g} px of the true disparity"
    )
