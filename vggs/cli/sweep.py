"""`vggs sweep`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from vggs.cli.flags import add_settings, given_settings
from vggs.utils.errors import VggsError

if TYPE_CHECKING:
    from vggs.sweep.plan import Variants
    from vggs.sweep.scoring import Scorer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenes", nargs="*", type=Path, metavar="SCENE", help="scene folders, here or after -s"
    )
    add = parser.add_argument_group("sweep (each run goes to MODEL_PATH/VARIANT/SCENE/seed_N)").add_argument
    add("--seeds", nargs="+", type=int, default=[], metavar="N", help="repeat each run with these seeds")
    add("--variants", type=Path, metavar="FILE.yaml", help="lines of the form 'name: {setting: value, ...}'")
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "SETTING=VALUE"),
        help="a named variant, whose settings beat the flags; may be repeated",
    )
    add("--score", choices=["dtu", "tnt", "none"], default="none", help="the protocol to score meshes by")
    add("--DTU", type=Path, metavar="DIR", help="for --score dtu: the folder that holds Points and ObsMask")
    add("--mask_cull", action="store_true", help="for --score dtu: first cull the mesh by the masks")
    add(
        "--scorer",
        nargs=argparse.REMAINDER,
        help="the rest of the line is a command that gets MESH SCENE and prints one JSON line of figures",
    )
    add("--scorers", type=int, metavar="N", help="meshes to score at once [one per 2 cores, at most 8]")
    add("--gpus", nargs="+", default=[], metavar="ID", help="one worker on each of these [every GPU]")
    add("--slurm", nargs="*", metavar="KEY=VALUE", help="run on Slurm, with these parameters of submitit")
    add_settings(parser, required=("model_path",))


def run(arguments: argparse.Namespace) -> None:
    from vggs.sweep.local import run_locally
    from vggs.sweep.paper import PUBLISHED
    from vggs.sweep.plan import parse_pairs, plan_trials
    from vggs.sweep.slurm import run_on_slurm
    from vggs.sweep.tables import write_tables

    common = given_settings(arguments)
    scenes = ([Path(common["source_path"])] if "source_path" in common else []) + arguments.scenes
    if not scenes:
        raise VggsError("give at least one scene folder (see vggs sweep --help)")
    if arguments.scorers is not None and arguments.scorers < 1:
        raise VggsError("--scorers must be 1 or more")
    output = Path(common["model_path"]).absolute()
    trials = plan_trials(scenes, _variants(arguments), arguments.seeds, output, common, arguments.config)
    if scorer := _scorer(arguments):
        for planned in trials:
            scorer.inputs(planned)  # A missing scan should stop us now, not after the training.

    if arguments.slurm is None:
        outcomes = run_locally(trials, scorer, arguments.gpus, arguments.scorers)
    else:
        outcomes = run_on_slurm(trials, scorer, output, parse_pairs(arguments.slurm))
    print(write_tables(output, trials, outcomes, PUBLISHED.get(arguments.score)), end="")
    if failed := sum(bool(outcome.error) for outcome in outcomes):
        raise VggsError(f"{failed} of {len(trials)} runs failed; {output / 'sweep.md'} lists why")


def _variants(arguments: argparse.Namespace) -> "Variants":
    from vggs.sweep.plan import parse_pairs, read_variants

    variants = read_variants(arguments.variants) if arguments.variants else {}
    for name, *pairs in arguments.variant:
        if name in variants:
            raise VggsError(f"two variants are named {name}")
        if "=" in name:
            raise VggsError(f"--variant needs a name before {name}")
        variants[name] = dict(parse_pairs(pairs))
    return variants


def _scorer(arguments: argparse.Namespace) -> "Scorer | None":
    from vggs.sweep.scoring import CommandScorer, DtuScorer, TntScorer

    if arguments.scorer is not None:
        if arguments.score != "none" or not arguments.scorer:
            raise VggsError("--scorer needs a command after it, and takes the place of --score")
        return CommandScorer(tuple(arguments.scorer))
    if arguments.score == "dtu":
        if arguments.DTU is None:
            raise VggsError("--score dtu needs --DTU, the folder that holds Points and ObsMask")
        return DtuScorer(arguments.DTU.absolute(), arguments.mask_cull)
    return TntScorer() if arguments.score == "tnt" else None
