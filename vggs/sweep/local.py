"""Carrying out runs on this machine: one worker for each GPU, while other cores score finished meshes."""

import os
import queue
import subprocess
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from vggs.sweep.plan import Outcome, Run
from vggs.sweep.processes import Children, available_cores
from vggs.sweep.scoring import Scorer, drop_stale_score, score
from vggs.sweep.worker import Worker
from vggs.utils.errors import VggsError
from vggs.utils.log import log

# Scorers are threaded themselves, and each may need a few GB.
_CORES_PER_SCORER = 2
_MAX_SCORERS = 8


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


def run_locally(
    runs: Sequence[Run], scorer: Scorer | None, gpus: Sequence[str] = (), scorers: int | None = None
) -> list[Outcome]:
    """Each run's outcome, in order. A run that fails or crashes does not stop the others.

    Args:
        gpus: one worker is started for each entry. By default every GPU, or one worker on the CPU.
        scorers: how many meshes to score at once. By default it suits the number of cores.
    """
    if not gpus and any(run.settings.runtime.device != "cpu" for run in runs):
        gpus = find_gpus()
    children = Children()
    workers = [Worker(children, gpu) for gpu in gpus] or [Worker(children, None)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)
    training = ThreadPoolExecutor(len(workers))
    scoring = ThreadPoolExecutor(scorers or min(_MAX_SCORERS, max(1, available_cores() // _CORES_PER_SCORER)))

    def train(run: Run) -> Future[Outcome]:
        worker = idle.get()
        try:
            outcome = worker.reconstruct(run)
        except VggsError as error:
            outcome = Outcome({}, str(error))
        finally:
            idle.put(worker)
        return scoring.submit(finish, run, outcome)

    def finish(run: Run, outcome: Outcome) -> Outcome:
        outcome = _add_score(run, outcome, scorer, children)
        if not children.stopped:
            report(run, outcome)
        return outcome

    log.info(f"runs: {len(runs)}, {len(workers)} at a time; the first logs to {runs[0].log}")
    try:
        return [trained.result().result() for trained in [training.submit(train, run) for run in runs]]
    except BaseException:
        training.shutdown(wait=False, cancel_futures=True)
        children.stop()
        raise
    finally:
        training.shutdown()
        scoring.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


def _add_score(run: Run, outcome: Outcome, scorer: Scorer | None, children: Children) -> Outcome:
    if outcome.error or scorer is None:
        drop_stale_score(run)
        return outcome
    try:
        return replace(outcome, figures={**score(run, scorer, children), **outcome.figures})
    except VggsError as error:
        return Outcome({}, str(error), outcome.warnings)


def report(run: Run, outcome: Outcome) -> None:
    for warning in outcome.warnings:
        log.warning(f"{run}: {warning}")
    if outcome.error:
        log.warning(f"{run} failed: {outcome.error}")
    else:
        log.info(f"{run}: " + ", ".join(f"{name} {value:g}" for name, value in outcome.figures.items()))
