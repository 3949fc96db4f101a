"""Scoring a run's mesh with a command that prints one JSON line, and remembering the result."""

import hashlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from vggs.evaluation.layouts import DtuFiles, TntFiles
from vggs.sweep.plan import Outcome, Trial
from vggs.utils.errors import VggsError
from vggs.utils.files import read_json, reading, write_json

_VGGS = [sys.executable, "-P", "-m", "vggs"]
"""-P keeps the working folder's files from being imported."""
_PROTOCOL_SOURCES = sorted((Path(__file__).parents[1] / "evaluation").glob("*.py"))
"""A change to any of these makes a protocol's scores stale."""
_SCORE_FILES = (
    "score.json",
    "results.json",
    "result.csv",
    "vis_*_?2?.ply",
    "*.precision.ply",
    "*.recall.ply",
)
"""What scoring writes. Anything else in a score's folder is the user's."""


class Scorer(Protocol):
    def command(self, trial: Trial) -> list[str]: ...

    def inputs(self, trial: Trial) -> list[Path]:
        """The files besides the mesh that the score depends on; a VggsError if some cannot be had."""
        ...


@dataclass(frozen=True)
class DtuScorer:
    truth_folder: Path
    mask_cull: bool

    def _files(self, trial: Trial) -> DtuFiles:
        scan = _scene_root(trial)
        if not (number := re.fullmatch(r"scan([1-9]\d*)", scan.name)):
            raise VggsError(f"{scan} cannot be scored as DTU: its name must be scanN")
        return DtuFiles(scan.parent, self.truth_folder, int(number[1]))

    def command(self, trial: Trial) -> list[str]:
        files = self._files(trial)
        words = ["--input_mesh", trial.mesh, "--scan_id", files.scan_id, "--mask_dir", files.scenes_folder]
        words += ["--DTU", files.truth_folder, "--output_dir", trial.score_folder]
        return [*_VGGS, "eval-dtu", *map(str, words), *["--mask_cull"] * self.mask_cull]

    def inputs(self, trial: Trial) -> list[Path]:
        files = self._files(trial)
        masks = sorted(files.masks.glob("*")) if self.mask_cull else []
        return files.required() + masks + _PROTOCOL_SOURCES


@dataclass(frozen=True)
class TntScorer:
    def command(self, trial: Trial) -> list[str]:
        words = [
            "--dataset-dir",
            _scene_root(trial),
            "--ply-path",
            trial.mesh,
            "--out-dir",
            trial.score_folder,
        ]
        return [*_VGGS, "eval-tnt", *map(str, words)]

    def inputs(self, trial: Trial) -> list[Path]:
        return TntFiles(_scene_root(trial)).required() + _PROTOCOL_SOURCES


@dataclass(frozen=True)
class CommandScorer:
    """The user's words, with {mesh} and {scene} filled in, or else with those two paths appended."""

    words: tuple[str, ...]

    def command(self, trial: Trial) -> list[str]:
        paths = {"{mesh}": str(trial.mesh), "{scene}": str(trial.source)}
        placeholder = re.compile("|".join(map(re.escape, paths)))
        words = self.words if any(map(placeholder.search, self.words)) else (*self.words, *paths)
        return [placeholder.sub(lambda match: paths[match[0]], word) for word in words]

    def inputs(self, trial: Trial) -> list[Path]:
        program, *arguments = self.command(trial)
        if (executable := shutil.which(program)) is None:
            raise VggsError(f"cannot run the scorer {program!r}; give a program, then each of its arguments")
        # A word that is too long for a file's name is no path, and would fail the look-up.
        named = [Path(word) for word in (executable, *arguments) if len(Path(word).name.encode()) < 256]
        return [
            path
            for path in (*named, *sorted(trial.source.glob("*")))
            if path.is_file() and path != trial.mesh
        ]


def _scene_root(trial: Trial) -> Path:
    return trial.source.parent if trial.source.name == "dense" else trial.source


def _mesh_digest(trial: Trial) -> str:
    with reading(trial.mesh), trial.mesh.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def drop_stale_score(trial: Trial) -> None:
    """Remove a score that was not made from the mesh that the run now has."""
    try:
        current = read_json(trial.score_folder / "score.json")["mesh_sha256"] == _mesh_digest(trial)
    except (VggsError, KeyError, TypeError):
        current = False
    if not current:
        _remove_score(trial.score_folder)


def _remove_score(folder: Path) -> None:
    with suppress(OSError):
        for path in [path for pattern in _SCORE_FILES for path in folder.glob(pattern)]:
            path.unlink()
        folder.rmdir()


def add_score(trial: Trial, outcome: Outcome, scorer: Scorer) -> Outcome:
    try:
        return replace(outcome, figures={**_score(trial, scorer), **outcome.figures})
    except VggsError as error:
        return Outcome({}, str(error), outcome.warnings)


def _score(trial: Trial, scorer: Scorer) -> dict[str, float]:
    """The scorer's figures, reused for as long as the mesh, the command and its inputs stay the same."""
    command, record = scorer.command(trial), trial.score_folder / "score.json"
    stamps = {str(path): [path.stat().st_size, path.stat().st_mtime_ns] for path in scorer.inputs(trial)}
    origin = {"mesh_sha256": _mesh_digest(trial), "command": command, "inputs": stamps}
    if record.exists() and origin.items() <= (stored := read_json(record)).items():
        return stored["figures"]
    _remove_score(trial.score_folder)
    figures = _run_scorer(command)
    write_json(record, {"figures": figures, **origin})
    return figures


def _run_scorer(command: list[str]) -> dict[str, float]:
    # Our own scorers must come from the same copy of the package as this process.
    ours = {"PYTHONPATH": os.pathsep.join(sys.path)} if command[: len(_VGGS)] == _VGGS else {}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=os.environ | ours
        )
    except OSError as error:
        raise VggsError(f"cannot run {command[0]}: {error.strerror}") from error
    output = done.stdout.strip()
    if done.returncode:
        last_line = (done.stderr.strip() or output).rpartition("\n")[2].removeprefix("error: ")
        raise VggsError(f"the scorer exited with {done.returncode}: {last_line}")
    last_line = output.rpartition("\n")[2]
    try:
        figures = {
            name: value for name, value in json.loads(last_line).items() if type(value) in (int, float)
        }
    except (ValueError, AttributeError):
        figures = {}
    if not figures or not all(map(math.isfinite, figures.values())):
        raise VggsError(
            f"the scorer's last line must be a JSON object of finite numbers, not {last_line[:200]!r}"
        )
    return figures
