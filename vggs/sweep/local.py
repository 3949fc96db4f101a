"""Carrying out runs on this machine: one worker for each GPU, while other cores score finished meshes."""

import multiprocessing
import os
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any

import psutil

from vggs.sweep import worker
from vggs.sweep.plan import Outcome, Trial
from vggs.sweep.scoring import Scorer, add_score, drop_stale_score
from vggs.utils.files import write_text
from vggs.utils.log import log

_CORES_PER_SCORER = 2
"""Scorers are threaded themselves."""
_MAX_SCORERS = 8
"""Each may need a few GB."""
_GRACE_SECONDS = 10
"""An interrupted run has this long to end by itself."""


def find_gpus() -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls each GPU that we may use, without paying for importing PyTorch."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    try:
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []
    return [str(index) for index in range(len(listed))]


class _Pool:
    """A process pool that starts afresh once a crash has broken it."""

    def __init__(self, size: int, gpu: str | None = None) -> None:
        # A forked process could not use a GPU, and Windows cannot fork.
        self._arguments = size, multiprocessing.get_context("spawn"), worker.set_up, (gpu,)
        self.executor = ProcessPoolExecutor(*self._arguments)

    def submit(self, function: Callable[..., Outcome], *arguments: Any) -> Future[Outcome]:
        try:
            return self.executor.submit(function, *arguments)
        except BrokenProcessPool:
            self.executor.shutdown()
            self.executor = ProcessPoolExecutor(*self._arguments)
            return self.executor.submit(function, *arguments)


def run_locally(
    trials: Sequence[Trial], scorer: Scorer | None, gpus: Sequence[str] = (), scorers: int | None = None
) -> list[Outcome]:
    """Each trial's outcome, in order. One that fails or crashes does not stop the others.

    Args:
        gpus: one worker is started for each entry. By default every GPU, or one worker on the CPU.
        scorers: how many meshes to score at once. By default it suits the number of cores.
    """
    if not gpus and any(trial.settings.runtime.device != "cpu" for trial in trials):
        gpus = find_gpus()
    trainers = [_Pool(1, gpu) for gpu in gpus] or [_Pool(1)]
    scoring = _Pool(scorers or min(_MAX_SCORERS, max(1, _available_cores() // _CORES_PER_SCORER)))
    others = multiprocessing.active_children()
    log.info(f"runs: {len(trials)}, {len(trainers)} at a time; the first logs to {trials[0].log}")
    try:
        return _carry_out(trials, trainers, scorer, scoring)
    except BaseException:
        _stop([process for process in multiprocessing.active_children() if process not in others])
        raise
    finally:
        for pool in (*trainers, scoring):
            pool.executor.shutdown()


def _carry_out(
    trials: Sequence[Trial], trainers: list[_Pool], scorer: Scorer | None, scoring: _Pool
) -> list[Outcome]:
    waiting, idle = deque(trials), list(trainers)
    running: dict[Future[Outcome], tuple[Trial, _Pool]] = {}
    outcomes: dict[Trial, Outcome] = {}
    while waiting or running:
        while waiting and idle:
            trial, pool = waiting.popleft(), idle.pop()
            if not trial.log.exists():
                write_text(trial.log, "")
            running[pool.submit(worker.reconstruct, trial)] = trial, pool
        # On Windows, Ctrl-C does not end a wait without a limit.
        for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
            trial, pool = running.pop(future)
            try:
                outcome = future.result()
            except BrokenProcessPool:
                outcome = Outcome({}, f"its process crashed or ran out of memory; see {trial.log}")
            if pool is not scoring:
                idle.append(pool)
                drop_stale_score(trial)
                if scorer and not outcome.error:
                    running[scoring.submit(add_score, trial, outcome, scorer)] = trial, scoring
                    continue
            outcomes[trial] = outcome
            report(trial, outcome)
    return [outcomes[trial] for trial in trials]


def _stop(workers: Sequence[multiprocessing.process.BaseProcess]) -> None:
    """Ask the workers and all that they started to end, and kill those that do not."""
    processes = []
    for each in workers:
        with suppress(psutil.Error):
            processes += [process := psutil.Process(each.pid), *process.children(recursive=True)]
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        for each in workers:
            each.join(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def report(trial: Trial, outcome: Outcome) -> None:
    for warning in outcome.warnings:
        log.warning(f"{trial}: {warning}")
    if outcome.error:
        log.warning(f"{trial} failed: {outcome.error}")
    else:
        log.info(f"{trial}: " + ", ".join(f"{name} {value:g}" for name, value in outcome.figures.items()))
