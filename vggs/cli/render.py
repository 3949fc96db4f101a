"""`vggs render`."""

import argparse

from vggs.cli.stored_run import MESH_SETTINGS, add_run_arguments, settings_of_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "-r sets the pictures' size. With any mesh flag, the mesh is written too."
    add = parser.add_argument
    add("--skip_train", action="store_true", help="do not render the training views")
    add("--skip_test", action="store_true", help="do not render the held-out views")
    add(
        "-w",
        "--white_background",
        action="store_true",
        help="render over white, and whiten the photos outside their masks",
    )
    add_run_arguments(parser, "resolution")


def run(arguments: argparse.Namespace) -> None:
    mesh = any(flag in arguments for flag in MESH_SETTINGS)
    settings = settings_of_run(arguments, ["resolution", *([*MESH_SETTINGS, "report"] if mesh else [])])
    from vggs.pipeline import revisit

    revisit(
        settings,
        arguments.iteration,
        train_views=not arguments.skip_train,
        test_views=not arguments.skip_test,
        mesh=mesh,
        white_background=arguments.white_background,
    )
