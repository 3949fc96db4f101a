"""progress.json: what each stage was made from, and the files that it wrote.

Files enter and leave a run folder only through here. One is replaced or deleted only while it holds the
very bytes that a stage wrote.
"""

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from vggs.runs.fingerprints import file_digest
from vggs.runs.folder import RunFolder
from vggs.runs.unrecorded import files_by_stage
from vggs.utils.errors import VggsError
from vggs.utils.files import PARTIAL_PREFIX, atomic_path, read_json, reading, write_json, writing
from vggs.utils.log import log

Inputs = dict[str, Any]
"""Settings and digests by name, as they come back from JSON."""
_ANY_CONTENT = "*"
"""In place of a digest, for a file that grows, or that was written before digests were kept."""


@dataclass
class Stage:
    inputs: Inputs | None = None
    """None if its files are not to be reused."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """By path below the run folder, its digest; while it is being replaced, the new one's too."""
    warnings: list[str] = field(default_factory=list)


class Record:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.stages: dict[str, Stage] = {}
        self.recipe: Inputs | None = None
        """All that training's result depends on; None if that is not known."""
        self.is_complete = False
        """Of a replacement: it is whole, and is being moved into place."""
        try:
            stored = read_json(folder.progress) if folder.progress.exists() else {}
            with reading(folder.progress, TypeError, AttributeError):
                self.recipe, self.is_complete = stored.get("recipe"), stored.get("complete", False)
                self.stages = {name: Stage(**stage) for name, stage in stored.get("stages", {}).items()}
                for name in (name for stage in self.stages.values() for name in stage.files):
                    if Path(name).anchor or ".." in Path(name).parts:
                        raise ValueError(f"{name} is not in the run folder")
        except VggsError:
            stored, self.recipe, self.stages = {}, None, {}
        if "stages" not in stored and folder.config.exists():
            for stage, paths in files_by_stage(folder, stored).items():
                self.stages[stage] = Stage(None, {self._name(path): [_ANY_CONTENT] for path in paths})

    def save(self) -> None:
        stages = {name: asdict(stage) for name, stage in self.stages.items()}
        write_json(
            self.folder.progress, {"recipe": self.recipe, "complete": self.is_complete, "stages": stages}
        )

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder.path).as_posix()

    def files(self, stage: str) -> list[Path]:
        return [self.folder.path / name for name in self.stages.get(stage, Stage()).files]

    def is_intact(self, path: Path) -> bool:
        """Whether the file is there, as a stage wrote it."""
        digests = [each for stage in self.stages.values() for each in stage.files.get(self._name(path), [])]
        return bool(digests) and path.is_file() and (_ANY_CONTENT in digests or file_digest(path) in digests)

    def is_done(self, stage: str, inputs: Inputs, needed: Iterable[Path] | None = None) -> bool:
        """Whether the stage was made from `inputs`, and the `needed` files, or all its own, are intact."""
        return self.stages.get(stage, Stage()).inputs == inputs and all(
            map(self.is_intact, self.files(stage) if needed is None else needed)
        )

    def is_finished(self, stage: str) -> bool:
        """Whether the stage came to its end, and has not been marked as stale since."""
        return self.stages.get(stage, Stage()).inputs is not None

    def note_finished(self, stage: str) -> None:
        """For a stage that writes no file of its own."""
        self.stages[stage] = Stage({})
        self.save()

    def mark_stale(self, *stages: str) -> None:
        if stale := list(filter(self.is_finished, stages)):
            for stage in stale:
                self.stages[stage].inputs = None
            self.save()

    def discard(self, *stages: str) -> None:
        """Delete these stages' files."""
        if known := [stage for stage in stages if stage in self.stages]:
            self._install(self.folder.path, {}, known)

    def note_growing(self, stage: str, paths: Iterable[Path]) -> None:
        """Record files that the stage writes in place, little by little."""
        self.stages.setdefault(stage, Stage()).files |= {self._name(path): [_ANY_CONTENT] for path in paths}
        self.save()

    @contextmanager
    def writing(
        self, stage: str, inputs: Inputs | None, *, add: bool = False, warnings: Iterable[str] = ()
    ) -> Iterator[RunFolder]:
        """Yield an empty folder to write into. If the block succeeds, its files become the stage's.

        The stage's earlier files then go, unless these are to `add` to them.
        """
        scratch = self.folder.path / f"{PARTIAL_PREFIX}{stage.replace('/', '-')}"
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield RunFolder(scratch)
            paths = sorted(path for path in scratch.rglob("*") if path.is_file())
            files = {path.relative_to(scratch).as_posix(): [file_digest(path)] for path in paths}
            self._install(scratch, {stage: Stage(inputs, files, list(warnings))}, [] if add else [stage])
        except VggsError as error:
            raise VggsError(str(error).replace(str(scratch), str(self.folder.path))) from error.__cause__
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def copy_stage(self, stage: str, other: "Record") -> None:
        theirs = other.stages[stage]
        with self.writing(stage, theirs.inputs, warnings=theirs.warnings) as scratch:
            for name in theirs.files:
                with atomic_path(scratch.path / name) as partial:
                    shutil.copyfile(other.folder.path / name, partial)

    def replace_by(self, other: "Record") -> None:
        """Take over all of a complete replacement. After an interruption, the same call goes on."""
        self.recipe = None
        self._install(other.folder.path, other.stages, list(self.stages))
        for name in (self.folder.metrics.name, self.folder.config.name):
            self._move_in(other.folder.path / name, self.folder.path / name)
        self.recipe = other.recipe
        self.save()
        other.remove_empty_run()

    def remove_empty_run(self) -> None:
        """Remove a folder whose stages have no files left in it, but for anything of the user's."""
        folder = self.folder
        with writing(folder.path):
            for path in (folder.metrics, folder.config, folder.progress):
                path.unlink(missing_ok=True)
            for path in sorted((folder.path, *folder.path.rglob("*")), reverse=True):
                with suppress(OSError):
                    path.rmdir()

    def _install(self, source: Path, stages: Mapping[str, Stage], replaced: list[str]) -> None:
        """Move the files of `stages` here from `source`, then delete the rest of the `replaced` stages."""
        new = {name: digests for stage in stages.values() for name, digests in stage.files.items()}
        arriving = [name for name in new if (source / name).is_file()]
        for name in arriving:
            self._set_aside(self.folder.path / name, source / name)
        # From here on, the record covers both the old files and the new, wherever this is stopped.
        for name in {*stages, *replaced}:
            own, theirs = self.stages.setdefault(name, Stage()), stages.get(name, Stage())
            own.inputs = own.inputs if own.inputs == theirs.inputs else None
            own.files |= {file: own.files.get(file, []) + digests for file, digests in theirs.files.items()}
        self.save()
        for name in arriving:
            self._move_in(source / name, self.folder.path / name)
        for stage in replaced:
            for name in self.stages[stage].files.keys() - new.keys():
                self._delete(name)
        for stage in replaced:
            del self.stages[stage]
        for name, theirs in stages.items():
            files = self.stages.get(name, Stage()).files | theirs.files
            self.stages[name] = Stage(theirs.inputs, files, theirs.warnings)
        self.save()

    def _set_aside(self, path: Path, new: Path) -> None:
        if (
            not path.exists()
            or self.is_intact(path)
            or (path.is_file() and file_digest(path) == file_digest(new))
        ):
            return
        names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        with writing(kept):
            path.rename(kept)
        log.warning(f"{path} was not as a run wrote it, so it is kept as {kept.name}")

    def _move_in(self, source: Path, target: Path) -> None:
        if not source.exists():
            return
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.stat().st_dev == target.parent.stat().st_dev:
                source.replace(target)
                return
            # A subfolder may be a link to another disk.
            with atomic_path(target) as partial:
                shutil.copyfile(source, partial)
            source.unlink()

    def _delete(self, name: str) -> None:
        path = self.folder.path / name
        # A link may lead out of the run folder, and a record may have been written by anyone.
        if not (self.is_intact(path) and path.parent.resolve().is_relative_to(self.folder.path.resolve())):
            return
        with writing(path):
            path.unlink()
        with suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (self.folder.path / parent).rmdir()
