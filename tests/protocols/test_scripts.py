"""The scripts, end to end on tiny generated data in the authors' layouts, and the configs."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.protocols.downloads import write_dtu_set, write_tnt_set
from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene

ROOT = Path(__file__).parents[2]
QUICK = ["--iterations", 40, "--geometry_from_iter", 20, "--anchor_interval", 10]
QUICK += ["-r", 1, "--report", "off", "--tensorboard", "off", "--device", "cpu"]


def script(name, *words, cwd, python=sys.executable):
    command = [ROOT / "scripts" / name, *map(str, words)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | {"PYTHON": python}, capture_output=True, text=True
    )


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_dtu_ablation_from_photos_to_the_table(tmp_path):
    write_dtu_set(tmp_path / "my set", tmp_path / "dtu eval", [24])
    done = script(
        "ablate.sh", "dtu", "my set", "dtu eval", "o ut", 24, *QUICK, "--voxel_size", 0.02, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    table = rows(tmp_path / "o ut" / "sweep_variants.csv")
    assert [row["variant"] for row in table] == ["baseline", "depth", "depth_rdc", "paper"]
    # The subject is 56 mm wide, and a pixel on it 0.6 mm.
    assert all(0 < float(row["overall"]) < 2 and float(row["train_seconds"]) > 0 for row in table)
    assert len({row["overall"] for row in table}) == 4
    assert table[-1]["the paper's overall"] == "0.91"
    runs = tmp_path / "o ut" / "depth" / "scan24"
    assert json.loads((runs / "seed_0.score" / "results.json").read_text())["overall"] == float(
        table[1]["overall"]
    )
    used = yaml.safe_load((runs / "seed_0" / "config.yaml").read_text())
    assert used.items() >= {"preset": "paper", "num_cluster": 1, "weight_rdc": 0, "weight_depth": 0.5}.items()


def test_tnt_scores_one_scene_though_another_fails(tmp_path):
    for name in "Barn", "Truck":
        write_tnt_set(tmp_path / "my set" / name, make_scene(5, 96, 72, points=1500))
    (tmp_path / "my set" / "Truck" / "images" / "0002.png").write_bytes(b"cut short")
    done = script(
        "run_tnt.sh", 5, "my set", "out", "Truck", "Barn", *QUICK, "--voxel_size", 0.02, cwd=tmp_path
    )
    assert done.returncode == 1
    truck, barn = rows(tmp_path / "out" / "sweep_runs.csv")
    assert "0002.png" in truck["error"]
    assert float(barn["fscore"]) > 0.5, done.stderr


@pytest.fixture
def words_given(tmp_path):
    """What a script hands to `vggs sweep`."""
    echo = tmp_path / "echo words"
    echo.write_text('#!/bin/sh\nshift 3; printf "%s\\n" "$@"\n')
    echo.chmod(0o755)
    return lambda *words: script(*words, cwd=tmp_path, python=str(echo)).stdout.splitlines()


def test_without_names_every_scene_of_the_paper_runs(words_given):
    words = words_given("run_dtu.sh", "a b", "eval", "out", "--seeds", 1, 2)
    assert (words.index("-m"), words[0], words[14]) == (15, "a b/scan24/dense", "a b/scan122/dense")
    assert words[-9:] == [
        "--voxel_size",
        "0.002",
        "--max_depth",
        "5.0",
        "--num_cluster",
        "1",
        "--seeds",
        "1",
        "2",
    ]
    for views in 5, 10, 20:
        words = words_given("ablate.sh", "tnt", views, "t", "out")
        assert words[:5] == ["t/Barn", "t/Caterpillar", "t/Ignatius", "t/Truck", "-m"]
        assert words[words.index("--config") + 1] == str(ROOT / "configs" / f"tnt_{views}views.yaml")


def test_the_tnt_voxel_is_the_authors(words_given, tmp_path):
    (tmp_path / "t" / "Barn").mkdir(parents=True)
    (tmp_path / "t" / "Barn" / "transforms.json").write_text('{"aabb_range": [[0, 1], [0, 1], [0, 1]]}')
    assert words_given("run_tnt.sh", 10, "t", "out", "Truck")[-2:] == ["--voxel_size", "0.002"]
    assert words_given("run_tnt.sh", 10, "t", "out", "Barn")[-2:] == ["--num_cluster", "1"]
    assert "only 1 of 4 scenes" in script("run_tnt.sh", 10, "t", "out", cwd=tmp_path).stderr


@pytest.mark.parametrize("words", [["run_dtu.sh", "--help"], ["run_tnt.sh", 7, "a", "b"], ["ablate.sh"]])
def test_wrong_arguments_print_the_usage(tmp_path, words):
    done = script(*words, cwd=tmp_path)
    assert done.returncode == 2
    assert f"  {words[0]} " in done.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dtu", (2, 2, 45)),
        ("tnt_5views", (1.2, 0, 90)),
        ("tnt_10views", (1.5, 0, 60)),
        ("tnt_20views", (1.5, 0, 60)),
    ],
)
def test_configs_hold_the_papers_settings_and_delete_no_object(name, expected):
    settings = resolve_settings({}, ROOT / "configs" / f"{name}.yaml")
    values = settings.flat()
    assert (
        values["depth_conf_thrsh"],
        values["depth_conf_thrsh_2"],
        values["multi_view_max_angle"],
    ) == expected
    assert (settings.preset, values["resolution"], values["num_cluster"]) == ("paper", 2, None)
    assert values["exposure_compensation"] == name.startswith("tnt")
