"""`vggs export`."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from vggs.arguments.export import ExportParams
from vggs.cli.flags import describe_fields

_POINTS = {"type": float, "nargs": 6, "metavar": tuple("XYZXYZ")}
"""How argparse reads two points."""
_SHAPES: dict[str, dict[str, Any]] = {
    "whole": {"action": "store_true"},
    "crop": _POINTS,
    "min_confidence": {"type": float, "metavar": "N"},
    "triangles": {"type": int, "metavar": "N"},
    "texture_size": {"type": int, "metavar": "PIXELS"},
    "size": {"type": float, "metavar": "MM"},
    "between": _POINTS,
    "distance": {"type": float, "metavar": "MM"},
    "splats": {"action": "store_true"},
}
"""How argparse reads each option."""


def add_export_options(parser: argparse.ArgumentParser) -> None:
    group, descriptions = parser.add_argument_group("export"), describe_fields(ExportParams)
    for field in fields(ExportParams):
        text = descriptions[field.name]
        group.add_argument(f"--{field.name}", default=argparse.SUPPRESS, help=text, **_SHAPES[field.name])


def export_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were typed, for `ExportParams`."""
    return {name: value for name, value in vars(arguments).items() if name in _SHAPES}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = ".glb or .obj: a textured model; .stl: a print; .ply: the plain mesh; .mp4: a turntable"
    parser.add_argument("file", type=Path, metavar="FILE", help=kinds)
    parser.add_argument("-m", "--model_path", required=True, metavar="OUT", help="the run folder")
    parser.add_argument("-s", "--source_path", metavar="SCENE", help="the photos' place, if they have moved")
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="for a turntable of Gaussians [auto]",
    )
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")
    add_export_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from vggs.export.request import check_export

    options = export_options(arguments)
    check_export(arguments.file, ExportParams(**options))
    from vggs.pipeline import Reconstruction

    result = Reconstruction(arguments.model_path, arguments.source_path)
    result.export(arguments.file, device=arguments.device, **options)
