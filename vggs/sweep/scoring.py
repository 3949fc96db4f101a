"""Scoring a run's mesh with a command that prints one JSON line, and remembering the result."""

import hashlib
import json
import math
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from vggs.evaluation.layouts import DtuFiles, TntFiles
from vggs.sweep.plan import Run
from vggs.sweep.processes import PYTHON_MODULE, Children, describe_exit
from vggs.utils.errors import VggsError
from vggs.utils.files import read_json, reading, write_json

_VGGS = [*PYTHON_MODULE, "vggs"]
_PROTOCOL_SOURCES = sorted((Path(__file__).parents[1] / "evaluation").glob("*.py"))


class Scorer(Protocol):
    def command(self, run: Run) -> list[str]: ...

    def inputs(self, run: Run) -> list[Path]:
        """The files besides the mesh that the score depends on; a VggsError if some cannot be had."""
        ...


@dataclass(frozen=True)
class DtuScorer:
    truth_folder: Path
    mask_cull: bool

    def _files(self, run: Run) -> DtuFiles:
        scan = _scene_root(run)
        if not (number := re.fullmatch(r"scan([1-9]\d*)", scan.name)):
            raise VggsError(f"{scan} cannot be scored as DTU: its name must be scanN")
        return DtuFiles(scan.parent, self.truth_folder, int(number[1]))

    def command(self, run: Run) -> list[str]:
        files = self._files(run)
        words = ["--input_mesh", run.mesh, "--scan_id", files.scan_id, "--mask_dir", files.scenes_folder]
        words += ["--DTU", files.truth_folder, "--output_dir", run.score_folder]
        return [*_VGGS, "eval-dtu", *map(str, words), *["--mask_cull"] * self.mask_cull]

    def inputs(self, run: Run) -> list[Path]:
        files = self._files(run)
        masks = sorted(files.masks.glob("*")) if self.mask_cull else []
        return files.required() + masks + _PROTOCOL_SOURCES


@dataclass(frozen=True)
class TntScorer:
    def command(self, run: Run) -> list[str]:
        words = ["--dataset-dir", _scene_root(run), "--ply-path", run.mesh, "--out-dir", run.score_folder]
        return [*_VGGS, "eval-tnt", *map(str, words)]

    def inputs(self, run: Run) -> list[Path]:
        return TntFiles(_scene_root(run)).required() + _PROTOCOL_SOURCES


@dataclass(frozen=True)
class CommandScorer:
    """The user's words, with {mesh} and {scene} filled in, or else with those two paths appended."""

    words: tuple[str, ...]

    def command(self, run: Run) -> list[str]:
        paths = {"{mesh}": str(run.mesh), "{scene}": str(run.source)}
        placeholder = re.compile("|".join(map(re.escape, paths)))
        words = self.words if any(map(placeholder.search, self.words)) else (*self.words, *paths)
        return [placeholder.sub(lambda match: paths[match[0]], word) for word in words]

    def inputs(self, run: Run) -> list[Path]:
        program, *arguments = self.command(run)
        if (executable := shutil.which(program)) is None:
            raise VggsError(f"cannot run the scorer {program!r}; give a program, then each of its arguments")
        # A word that is too long for a file's name is no path, and would fail the look-up.
        named = [Path(word) for word in (executable, *arguments) if len(Path(word).name.encode()) < 256]
        return [
            path for path in (*named, *sorted(run.source.glob("*"))) if path.is_file() and path != run.mesh
        ]


def _scene_root(run: Run) -> Path:
    return run.source.parent if run.source.name == "dense" else run.source


def _mesh_digest(run: Run) -> str:
    with reading(run.mesh), run.mesh.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def drop_stale_score(run: Run) -> None:
    """Remove a score that was not made from the mesh that the run now has."""
    try:
        current = read_json(run.score_folder / "score.json")["mesh_sha256"] == _mesh_digest(run)
    except (VggsError, KeyError, TypeError):
        current = False
    if not current:
        shutil.rmtree(run.score_folder, ignore_errors=True)


def score(run: Run, scorer: Scorer, children: Children) -> dict[str, float]:
    """The scorer's figures, reused for as long as the mesh, the command and its inputs stay the same."""
    drop_stale_score(run)
    command, record = scorer.command(run), run.score_folder / "score.json"
    stamps = {str(path): [path.stat().st_size, path.stat().st_mtime_ns] for path in scorer.inputs(run)}
    origin = {"mesh_sha256": _mesh_digest(run), "command": command, "inputs": stamps}
    if record.exists() and origin.items() <= (stored := read_json(record)).items():
        return stored["figures"]
    shutil.rmtree(run.score_folder, ignore_errors=True)
    figures = _run_scorer(command, children)
    write_json(record, {"figures": figures, **origin})
    return figures


def _run_scorer(command: list[str], children: Children) -> dict[str, float]:
    process = children.start(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    output, complaint = (text.decode(errors="replace").strip() for text in process.communicate())
    if process.returncode:
        last_line = (complaint or output).rpartition("\n")[2].removeprefix("error: ")
        raise VggsError(f"the scorer {describe_exit(process.returncode)}: {last_line}")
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
