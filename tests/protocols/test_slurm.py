"""A sweep through submitit, with stand-ins for Slurm's commands that run each job in the background."""

import csv
import os
from pathlib import Path

import pytest

from tests.protocols import stand_in
from vggs.sweep import slurm

pytest.importorskip("submitit")

PROGRAMS = {
    "sbatch": """
grep -q partition=none "$1" && { echo "invalid partition" >&2; exit 1; }
cp "$1" submitted.sh
for task in 0 1; do
    echo RUNNING > state_7_$task
    export SLURM_JOB_ID=7$task SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task
    (grep -q partition=lossy submitted.sh || bash submitted.sh; : > state_7_$task) > log_$task 2>&1 &
done
echo "Submitted batch job 7"
""",
    "srun": 'shift 5; exec "$@"',
    "squeue": 'cat "state_$3"',
    "scancel": 'echo "$@" >> cancelled',
    "scontrol": "exit 1",
    "sacct": "echo 'JobID|State|NodeList'",
}


@pytest.fixture
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm, "_POLL_SECONDS", 0.05)
    for folder in "bin", "good", "dies":
        Path(folder).mkdir()
    for name, text in PROGRAMS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    Path("bin/sitecustomize.py").write_text(stand_in.PATCH)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "bin"), str(Path(__file__).parents[2])]))
    return ["sweep", "good", "dies", "-m", "my out", "--seeds", 0, 1, "--slurm"]


def test_each_scene_is_a_job_and_its_runs_come_back(words, complaint):
    assert "2 of 4 runs failed" in complaint(*words, "partition=gpu", "time=30")
    with Path("my out/sweep_runs.csv").open(newline="") as file:
        assert [row["train_seconds"] for row in csv.DictReader(file)] == ["1.5", "1.5", "", ""]
    for option in "--partition=gpu", "--time=30", "--gpus-per-node=1", "--array=0-1":
        assert f"#SBATCH {option}" in Path("submitted.sh").read_text()


def test_a_job_that_vanishes_fails_its_runs(words, complaint):
    assert "4 of 4 runs failed" in complaint(*words, "partition=lossy")
    assert "Slurm job 7_1 ended without a result" in Path("my out/sweep.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("parameter", "reason"), [("partition=none", "invalid partition"), ("colour=red", "colour")]
)
def test_a_refused_submission_says_why(words, complaint, parameter, reason):
    assert reason in complaint(*words, parameter)
