"""An open run: its folder, its record and its metrics. Stages get everything else as arguments."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from vggs.runs.folder import RunFolder
from vggs.runs.record import Inputs, Record
from vggs.utils.devices import release_freed_memory, synchronize
from vggs.utils.files import write_json
from vggs.utils.log import collect_warnings, log


@dataclass(eq=False)
class Run:
    record: Record
    device: torch.device
    warnings: list[str] = field(default_factory=list)
    replaces: Record | None = None
    """The run that this one takes the place of once it is complete."""

    def __post_init__(self) -> None:
        self.metrics: dict[str, Any] = {"stage_seconds": {}, "warnings": self.warnings}

    @property
    def folder(self) -> RunFolder:
        return self.record.folder

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        release_freed_memory()
        yield
        synchronize(self.device)
        self.metrics["stage_seconds"][stage] = round(time.perf_counter() - start, 3)

    def restore_metrics(self) -> None:
        stored = self.folder.read_metrics()
        self.warnings[:] = dict.fromkeys(stored.get("warnings", []) + self.warnings)
        self.metrics |= stored | {"warnings": self.warnings}

    def save_metrics(self, **values: Any) -> None:
        self.metrics |= values
        write_json(self.folder.metrics, self.metrics)

    def ensure(self, stage: str, inputs: Inputs, compute: Callable[[RunFolder], object]) -> None:
        """Afterwards the folder holds the stage's files, which `compute` writes into the folder it is given.

        Later stages read them back, so a resumed run computes what an unbroken one does.
        """
        if not self.record.is_done(stage, inputs) and self.replaces and self.replaces.is_done(stage, inputs):
            self.record.copy_stage(stage, self.replaces)
        if self.record.is_done(stage, inputs):
            for warning in self.record.stages[stage].warnings:
                log.warning(warning)
            return
        warnings: list[str] = []
        with (
            self.record.writing(stage, inputs, warnings=warnings) as scratch,
            self.timed(stage),
            collect_warnings(warnings),
        ):
            compute(scratch)
