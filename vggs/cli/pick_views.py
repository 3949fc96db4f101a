"""`vggs pick-views`."""

import argparse
import math
from pathlib import Path

from vggs.evaluation.layouts import folder_name
from vggs.utils.errors import VggsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, add_exclusive = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "-s",
        "--source_path",
        type=Path,
        nargs="+",
        required=True,
        metavar="SCENE",
        help="full scans or scenes",
    )
    add("-m", "--model_path", type=Path, required=True, metavar="SET", help="each is written to SET/NAME")
    add_exclusive(
        "--views", type=int, nargs="+", default=(), metavar="N", help="counted from 0 [DTU: 22 25 28]"
    )
    add_exclusive("--count", type=int, metavar="N", help="this many views, evenly spaced through the photos")
    add(
        "--calibration",
        type=Path,
        metavar="DIR",
        help="for DTU's Rectified photos: the folder of pos_NNN.txt",
    )
    add("--focal_px", type=float, metavar="F", help="for Tanks and Temples photos without a COLMAP model")


def run(arguments: argparse.Namespace) -> None:
    from vggs.evaluation.picking import Choice, pick_views

    if arguments.focal_px is not None and not 0 < arguments.focal_px < math.inf:
        raise VggsError("--focal_px must be a number above 0")
    names = [folder_name(source) for source in arguments.source_path]
    if len(set(names)) < len(names):
        raise VggsError("two of the scenes have the same name; pick them into different folders")
    choice = Choice(arguments.views, arguments.count, arguments.calibration, arguments.focal_px)
    for source, name in zip(arguments.source_path, names, strict=True):
        pick_views(source, arguments.model_path / name, choice)
