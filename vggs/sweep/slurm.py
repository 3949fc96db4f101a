"""Carrying out runs on a Slurm cluster, as an array with one job for each scene."""

import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vggs.sweep.local import report, run_locally
from vggs.sweep.plan import Outcome, Trial
from vggs.sweep.scoring import Scorer
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_DEFAULTS = {"job_name": "vggs", "time": 240}
"""Parameters of each job; the time is in minutes."""
_POLL_SECONDS = 10.0
"""Between looks at the queue."""
_ABSENCES = 7
"""A shared file system may take a minute to show the result of a job that has left the queue."""


def run_on_slurm(
    trials: Sequence[Trial], scorer: Scorer | None, output: Path, parameters: Mapping[str, str]
) -> list[Outcome]:
    """Each run's outcome, in order. `parameters` are those of submitit's SlurmExecutor."""
    try:
        import submitit
        from submitit.core.utils import FailedJobError
    except ImportError:
        raise VggsError("--slurm needs submitit: pip install submitit") from None
    if not all(map(shutil.which, ("sbatch", "srun", "squeue", "scancel"))):
        raise VggsError("--slurm needs Slurm's sbatch, srun, squeue and scancel on the PATH")

    chosen: dict[str, Any] = dict(_DEFAULTS)
    if "gres" not in parameters and any(trial.settings.runtime.device != "cpu" for trial in trials):
        chosen["gpus_per_node"] = 1
    chosen |= {key: int(value) if value.isdecimal() else value for key, value in parameters.items()}
    folder = output / ".slurm"
    shares = [
        [trial for trial in trials if trial.scene == scene]
        for scene in dict.fromkeys(trial.scene for trial in trials)
    ]
    try:
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(**chosen)
        jobs = executor.map_array(run_locally, shares, [scorer] * len(shares))
    except (ValueError, OSError, subprocess.CalledProcessError, FailedJobError) as error:
        raise VggsError(f"cannot submit to Slurm: {' '.join(str(error).split())}") from error

    outcomes: dict[Trial, Outcome] = {}
    try:
        log.info(f"submitted {len(trials)} runs as Slurm jobs {', '.join(job.job_id for job in jobs)}")
        for job, share in zip(jobs, shares, strict=True):
            for trial, outcome in zip(share, _await_outcomes(job, len(share)), strict=True):
                outcomes[trial] = outcome
                report(trial, outcome)
    except BaseException:
        for job in jobs:
            job.cancel(check=False)
        raise
    return [outcomes[trial] for trial in trials]


def _await_outcomes(job: Any, count: int) -> list[Outcome]:
    """submitit learns of a killed job only through Slurm's accounting, and without that waits for ever."""
    from submitit.core.utils import UncompletedJobError

    absences = 0
    while not job.paths.result_pickle.exists() and absences < _ABSENCES:
        time.sleep(_POLL_SECONDS)
        listed = subprocess.run(["squeue", "-h", "-j", job.job_id], capture_output=True, text=True)
        is_gone = "Invalid job id" in listed.stderr if listed.returncode else not listed.stdout.strip()
        absences = absences + 1 if is_gone else 0
    if job.paths.result_pickle.exists():
        with suppress(UncompletedJobError):
            return job.result()
    return [Outcome({}, f"Slurm job {job.job_id} ended without a result; see {job.paths.stderr}")] * count
