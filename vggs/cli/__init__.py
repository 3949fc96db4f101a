"""The `vggs` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`.

Those modules import nothing heavy at their top, so that `--help` is instant.
"""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from vggs import __version__
from vggs.utils.errors import VggsError
from vggs.utils.log import log

COMMANDS = {
    "demo": "reconstruct and score a pair of real photos that ship with scikit-image",
    "reconstruct": "photos, a video or a scene to a mesh: every stage, skipping those already done",
    "prepare": "write cameras and priors as a scene folder, for reuse",
    "train": "fit Gaussians to a scene",
    "render": "render colour, depth and normals, and score held-out views",
    "extract-mesh": "fuse a run's depth into a mesh",
    "export": "a run's subject as a textured model, a print or a turntable",
    "view": "show a run in the browser",
    "sweep": "run scenes x settings x seeds, and tabulate their scores",
    "pick-views": "pick a few views out of a scene, or of a full DTU or Tanks and Temples download",
    "eval-dtu": "Chamfer distance by the DTU protocol",
    "eval-tnt": "F-score by the Tanks and Temples protocol",
}
"""Each command's summary."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise VggsError(f"{message} (see {self.prog} --help)")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def _parse(words: Sequence[str], preset: str) -> argparse.Namespace:
    parser = _Parser(prog="vggs", description="A few photos in, a surface mesh out.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if list(words[:1]) == [name]:
            command = import_module(f"vggs.cli.{name.replace('-', '_')}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run, usual_preset=preset)
    return parser.parse_args(words)


def main(words: Sequence[str] | None = None, preset: str = "default") -> int:
    """Run a command line and return its exit status. `preset` holds unless a flag or a config names one."""
    # Threads that spin while they wait make a run many times as slow once anything else uses a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    level, on_terminate = log.level, signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments = _parse(sys.argv[1:] if words is None else words, preset)
        log.setLevel(logging.WARNING if getattr(arguments, "quiet", False) else logging.INFO)
        arguments.run(arguments)
    except VggsError as error:
        log.error(error)
        return 1
    except KeyboardInterrupt:
        log.error("interrupted; the same command, without --overwrite, goes on from here")
        return 130
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        signal.signal(signal.SIGTERM, on_terminate)
    return 0
