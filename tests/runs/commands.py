"""Running command lines."""

import subprocess
import sys
from pathlib import Path

from vggs.cli import main

ROOT = Path(__file__).parents[2]
SHORT_PAPER = (
    "--preset paper -r 2 --iterations 120 --geometry_from_iter 40 --anchor_interval 40 --sh_interval 40 "
    "--densify_from_iter 20 --densification_interval 30 --trim_interval 60 --exposure_compensation"
)
"""Every event of the paper's schedule, in few steps."""


def vggs(command, *words):
    """`command` is split at spaces; `words` are kept whole."""
    return main([*command.split(), *map(str, words), "--device", "cpu"])


def script(command, *words, folder=ROOT):
    return subprocess.run(
        [sys.executable, *command.split(), *map(str, words)], cwd=folder, capture_output=True, text=True
    )


def contents(folder, *patterns):
    paths = [path for pattern in patterns or ["*"] for path in folder.rglob(pattern) if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
