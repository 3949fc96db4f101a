"""`vggs eval-tnt`."""

import argparse
import json
import math
from pathlib import Path

from vggs.evaluation.layouts import TntFiles
from vggs.utils.errors import VggsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--dataset-dir",
        type=Path,
        required=True,
        metavar="S",
        help="holds S.ply, S.json, S_trans.txt and the .log",
    )
    add("--ply-path", type=Path, required=True, metavar="MESH", help="a mesh or a point cloud")
    add(
        "--traj-path", type=Path, metavar="T.log", help="every camera, in the mesh's frame [S_COLMAP_SfM.log]"
    )
    add(
        "--out-dir",
        type=Path,
        metavar="DIR",
        help="for result.csv and the clouds [evaluation, beside the mesh]",
    )
    add("--tau", type=float, metavar="X", help="the distance threshold [the benchmark's for this scene]")
    add("--seed", type=int, default=0, metavar="N", help="seeds the fit to the trajectory [0]")


def run(arguments: argparse.Namespace) -> None:
    from vggs.evaluation.tnt import evaluate_tnt

    if arguments.seed < 0 or (arguments.tau is not None and not 0 < arguments.tau < math.inf):
        raise VggsError("--seed must be 0 or more, and --tau a number above 0")
    files, mesh = TntFiles(arguments.dataset_dir), arguments.ply_path
    output = arguments.out_dir or mesh.parent / "evaluation"
    print(json.dumps(evaluate_tnt(mesh, files, output, arguments.traj_path, arguments.tau, arguments.seed)))
