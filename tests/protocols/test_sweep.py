"""The sweep's own duties, with real processes and a stand-in for the reconstruction."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.protocols import stand_in
from vggs.cli import main
from vggs.sweep import worker
from vggs.sweep.local import find_gpus
from vggs.sweep.paper import PUBLISHED
from vggs.sweep.plan import Outcome, plan_trials, read_variants
from vggs.sweep.tables import write_tables

ROOT = Path(__file__).parents[2]
SCORER = """
import json, sys
from pathlib import Path
mesh, scene = map(Path, sys.argv[-2:])
made = json.loads(mesh.read_text())
with open("calls", "a") as calls:
    calls.write("x")
print("progress...")
print(json.dumps({"error_mm": made["iterations"] + made["seed"] + 100 * len(scene.name), "name": "text"}))
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """The words of a sweep over new scene folders, in a working folder of its own."""
    monkeypatch.setattr(worker, "reconstruct", stand_in.work)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    Path("score.py").write_text(SCORER)
    Path("queue.py").write_text("raise SystemExit('a file of the user was imported')")

    def words(scenes, *flags, scored=False):
        for scene in scenes:
            Path("my scenes", scene).mkdir(parents=True, exist_ok=True)
        scorer = ["--scorer", sys.executable, "-S", "score.py"] if scored else []
        return [
            "sweep",
            "-s",
            *(f"my scenes/{scene}" for scene in scenes),
            "-m",
            "out",
            *map(str, flags),
            *scorer,
        ]

    return words


def table(name, folder="out"):
    with Path(folder, f"sweep_{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def meshes():
    return {path.parents[1].as_posix(): json.loads(path.read_text()) for path in Path("out").rglob("*.ply")}


def test_every_combination_runs_in_one_process_and_is_averaged(sweep, capsys):
    Path("variants.yaml").write_text("plain:\nlong: {iterations: 30}\n")
    flags = [
        "--iterations",
        10,
        "--seeds",
        0,
        2,
        "--variants",
        "variants.yaml",
        "--variant",
        "p",
        "preset=paper",
    ]
    assert main(sweep(["a", "bbb"], *flags, scored=True)) == 0
    made = meshes()
    assert len(made) == 12
    assert len({mesh["pid"] for mesh in made.values()}) == 1
    assert made["out/p/bbb/seed_2"].items() >= {"preset": "paper", "iterations": 10, "seed": 2}.items()
    assert [row["error_mm"] for row in table("runs")[:4]] == ["110", "112", "310", "312"]
    assert [row["error_mm"] for row in table("scenes")[:2]] == ["111.0", "311.0"]
    means = [(row["variant"], row["error_mm"], row["train_seconds"]) for row in table("variants")]
    assert means == [("plain", "211.0", "1.5"), ("long", "231.0", "1.5"), ("p", "211.0", "1.5")]
    printed = capsys.readouterr().out
    assert printed == Path("out/sweep.md").read_text(encoding="utf-8")
    assert "131 ± 1.4" in printed


def test_failures_and_crashes_spare_the_other_runs(sweep, complaint):
    words = sweep(["first", "dies", "raises", "bad", "warns"], scored=True)
    Path("my scenes/bad/refuse").touch()
    assert "3 of 5 runs failed" in complaint(*words)
    errors = {row["scene"]: row["error"] for row in table("runs")}
    assert errors["first"] == errors["warns"] == ""
    assert "crashed or ran out of memory" in errors["dies"]
    assert "raises/seed_0.log" in errors["raises"]
    assert "ZeroDivisionError" in Path("out/default/raises/seed_0.log").read_text()
    assert errors["bad"] == "'=1+1 <b>|refused"
    assert table("variants")[0].items() >= {"failed": "3", "error_mm": ""}.items()
    markdown = Path("out/sweep.md").read_text(encoding="utf-8")
    assert r"=1+1 \<b\>\|refused" in markdown
    assert "a view overlaps no other" in markdown


def test_a_score_lasts_as_long_as_its_mesh_scorer_and_truth(sweep, complaint):
    def calls_after(*flags):
        assert main(sweep(["a"], *flags, scored=True)) == 0
        return len(Path("calls").read_text())

    assert calls_after() == calls_after() == 1
    assert calls_after("--iterations", 7, "--overwrite") == 2
    assert table("runs")[0]["error_mm"] == "107"
    Path("score.py").write_text(SCORER + "\n")
    assert calls_after() == 3
    Path("my scenes/a/truth.npz").touch()
    assert calls_after() == 4
    Path("my scenes/a/refuse").touch()
    notes = Path("out/default/a/seed_0.score/notes.txt")
    notes.touch()
    complaint(*sweep(["a"], "--overwrite"))
    assert list(notes.parent.iterdir()) == [notes]


def test_scorer_words_and_scene_names_stay_text(sweep):
    name, code = (
        "$(touch pwned); {mesh} =x",
        "import sys; print({'n': len(sys.argv[1])}.__repr__().replace(*'\\'\"'))",
    )
    assert main([*sweep([name]), "--scorer", sys.executable, "-Sc", code, "--in={scene}"]) == 0
    assert int(table("runs")[0]["n"]) == len(f"--in={Path('my scenes', name).absolute()}")
    assert not Path("pwned").exists()


@pytest.mark.parametrize(
    ("code", "reason"),
    [("exit('no surface')", "no surface"), ("print('0.5')", "JSON"), ("print('{\"a\": NaN}')", "finite")],
)
def test_a_scorer_that_gives_no_figures_fails_its_run(sweep, complaint, code, reason):
    complaint(*sweep(["a"]), "--scorer", sys.executable, "-c", code)
    assert reason in table("runs")[0]["error"]


def test_each_gpu_gets_a_worker_and_they_work_at_once(sweep, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert main(sweep(["meets"], "--seeds", 0, 1)) == 0
    assert sorted(mesh["gpu"] for mesh in meshes().values()) == ["3", "5"]


def test_gpus_are_counted_by_the_driver_unless_chosen(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_gpus() == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert find_gpus() == ["0", "1"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    """A zombie is not: in a container, nothing may collect it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("number", "scene", "status"),
    [
        (signal.SIGINT, "hangs_with_helper", 130),
        (signal.SIGTERM, "hangs_with_helper", 130),
        (signal.SIGKILL, "hangs", -9),
    ],
)
def test_no_process_outlives_the_sweep(sweep, number, scene, status):
    program = f"""
import os, signal, vggs.cli
del os.killpg, os.setsid, os.fork, os.sched_getaffinity  # Windows lacks these.
signal.signal(signal.SIGINT, signal.default_int_handler)
{stand_in.PATCH}
raise SystemExit(vggs.cli.main())
"""
    scorer = ["--scorer", "sh", "-c", "echo $$ > scorer_pid; exec sleep 100"] if status > 0 else []
    command = [sys.executable, "-Pc", program, *sweep(["first", scene, "never"]), *scorer]
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE
    ) as process:
        records = [Path("my scenes/pids"), *([Path("scorer_pid")] if scorer else [])]
        wait_until(lambda: all(path.exists() and path.read_text() for path in records))
        pids = json.loads(records[0].read_text()) + [int(path.read_text()) for path in records[1:]]
        assert all(map(is_running, pids))
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    wait_until(lambda: not any(map(is_running, pids)))
    assert list(meshes()) == ["out/default/first/seed_0"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--variant", "v", "iteratons=1"], "did you mean iterations"),
        (["--variant", "../v"], "names a folder"),
        (["--variant", "iterations=1"], "needs a name"),
        (["--variant", "v", "seed=1"], "cannot set seed"),
        (["--variant", "v", "--variant", "v"], "two variants"),
        (["--variants", "score.py"], "score.py"),
        (["--seeds", -1], "seed must be"),
        (["--score", "dtu"], "--DTU"),
        (["--score", "tnt"], "a.ply is missing"),
        (["--scorer", "python score.py"], "each of its arguments"),
        (["-m", "my scenes/a/out"], "inside the scene"),
    ],
)
def test_mistakes_are_refused_before_any_run(sweep, complaint, flags, reason):
    assert reason in complaint(*sweep(["a"], *flags))
    assert not Path("out").exists()


def test_scenes_of_one_name_are_told_apart(tmp_path):
    scenes = [tmp_path / name for name in ("five/Barn", "ten/Barn", "scan24/dense", "toy.mp4")]
    for scene in scenes:
        scene.touch() if scene.suffix else scene.mkdir(parents=True)
    runs = plan_trials(scenes + scenes, {}, [], tmp_path / "out", {})
    assert [run.scene for run in runs] == ["five_Barn", "ten_Barn", "scan24", "toy.mp4"]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [("dtu", ["1.51", "0.96", "", "0.91", ""]), ("tnt", ["", "0.174", "0.189", "", ""])],
)
def test_the_papers_figures_stand_only_beside_the_papers_settings(tmp_path, protocol, expected):
    variants = read_variants(ROOT / "configs" / "ablation.yaml") | {"ours": {"preset": "default"}}
    runs = plan_trials([ROOT / "configs"], variants, [], tmp_path, {}, ROOT / "configs" / "dtu.yaml")
    published = PUBLISHED[protocol]
    markdown = write_tables(tmp_path, runs, [Outcome({published.metric: 5.0})] * len(runs), published)
    assert [row[f"the paper's {published.metric}"] for row in table("variants", tmp_path)] == expected
    assert "not measured here" in markdown
