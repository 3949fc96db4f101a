"""Carrying out runs on a Slurm cluster, as an array with one job for each scene."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vggs.sweep.local import report, run_locally
from vggs.sweep.plan import Outcome, Run
from vggs.sweep.scoring import Scorer
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_DEFAULTS = {"job_name": "vggs", "time": 240}


def run_on_slurm(
    runs: Sequence[Run], scorer: Scorer | None, output: Path, parameters: Mapping[str, str]
) -> list[Outcome]:
    """Each run's outcome, in order. `parameters` are those of submitit's SlurmExecutor."""
    try:
        import submitit
        from submitit.core.utils import FailedJobError, UncompletedJobError
    except ImportError:
        raise VggsError("--slurm needs submitit: pip install submitit") from None
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise VggsError("--slurm needs Slurm's sbatch and srun on the PATH")

    chosen: dict[str, Any] = dict(_DEFAULTS)
    if "gres" not in parameters and any(run.settings.runtime.device != "cpu" for run in runs):
        chosen["gpus_per_node"] = 1
    chosen |= {key: int(value) if value.isdecimal() else value for key, value in parameters.items()}
    folder = output / ".slurm"
    shares = [
        [run for run in runs if run.scene == scene] for scene in dict.fromkeys(run.scene for run in runs)
    ]
    try:
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(**chosen)
        jobs = executor.map_array(run_locally, shares, [scorer] * len(shares))
    except (ValueError, OSError, subprocess.CalledProcessError, FailedJobError) as error:
        raise VggsError(f"cannot submit to Slurm: {' '.join(str(error).split())}") from error

    outcomes: dict[Run, Outcome] = {}
    try:
        log.info(f"submitted {len(runs)} runs as Slurm jobs {', '.join(job.job_id for job in jobs)}")
        for job, share in zip(jobs, shares, strict=True):
            try:
                results = job.result()
            except UncompletedJobError:
                failure = f"Slurm job {job.job_id} did not finish ({job.state}); see {job.paths.stderr}"
                results = [Outcome({}, failure)] * len(share)
            for run, outcome in zip(share, results, strict=True):
                outcomes[run] = outcome
                report(run, outcome)
    except BaseException:
        for job in jobs:
            job.cancel(check=False)
        raise
    return [outcomes[run] for run in runs]
