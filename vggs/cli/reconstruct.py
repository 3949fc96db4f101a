"""`vggs reconstruct`."""

import argparse
from pathlib import Path

from vggs.arguments.export import ExportParams
from vggs.cli.export import add_export_options, export_options
from vggs.cli.flags import add_new_run, only_in_full_help, settings_of_new_run
from vggs.utils.errors import VggsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_new_run(parser)
    parser.add_argument(
        "--export", type=Path, metavar="FILE", help="also write the subject as .glb, .obj, .stl, .ply or .mp4"
    )
    with only_in_full_help(parser, but=("size",)):
        add_export_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings, options = settings_of_new_run(arguments), export_options(arguments)
    if options and not arguments.export:
        raise VggsError(f"--{min(options)} is an option of --export FILE")
    from vggs.export.request import check_export
    from vggs.pipeline import reconstruct
    from vggs.runs.reconstruction import files_to_keep

    if arguments.export:
        check_export(arguments.export, ExportParams(**options), files_to_keep(settings))
    result = reconstruct(settings)
    if arguments.export:
        result.export(arguments.export, device=settings.runtime.device, **options)
