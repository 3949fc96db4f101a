"""`vggs eval-dtu`."""

import argparse
import json
from pathlib import Path

from vggs.evaluation.layouts import DtuFiles
from vggs.utils.errors import VggsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--input_mesh",
        type=Path,
        required=True,
        metavar="MESH",
        help="in the normalised frame of cameras.npz",
    )
    add("--scan_id", type=int, required=True, metavar="N", help="the number of the scan")
    add("--mask_dir", type=Path, required=True, metavar="DIR", help="the folder that holds scanN/cameras.npz")
    add("--DTU", type=Path, required=True, metavar="DIR", help="the folder that holds Points and ObsMask")
    add(
        "--output_dir",
        type=Path,
        metavar="DIR",
        help="for results.json and the clouds [evaluation, beside the mesh]",
    )
    add(
        "--mask_cull", action="store_true", help="first drop vertices outside a view's mask, dilated by 24 px"
    )
    add("--seed", type=int, default=0, metavar="N", help="seeds the order in which points are thinned [0]")


def run(arguments: argparse.Namespace) -> None:
    from vggs.evaluation.dtu import evaluate_dtu

    if arguments.seed < 0:
        raise VggsError("--seed must be 0 or more")
    files = DtuFiles(arguments.mask_dir, arguments.DTU, arguments.scan_id)
    output = arguments.output_dir or arguments.input_mesh.parent / "evaluation"
    print(json.dumps(evaluate_dtu(arguments.input_mesh, files, output, arguments.mask_cull, arguments.seed)))
