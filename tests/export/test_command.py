import json
import shutil
from pathlib import Path

import pytest
import trimesh

from vggs.cli import main


@pytest.fixture
def run(tmp_path):
    """A run of the first release, whose photos are gone."""
    return shutil.copytree(Path(__file__).parents[1] / "runs/format_1/default", tmp_path / "run")


def export(run, file, *flags):
    return main(["export", "-m", str(run), str(file), *flags])


def test_a_print_needs_no_photos_and_says_what_it_is(run, tmp_path, capsys):
    assert export(run, tmp_path / "a.stl", "--whole", "--size", "80", "--triangles", "1000") == 0
    assert trimesh.load_mesh(tmp_path / "a.stl").extents.max() == pytest.approx(80)
    assert "of its surface is a guess" in capsys.readouterr().err


def test_a_texture_asks_for_the_photos(run, tmp_path, capsys):
    assert export(run, tmp_path / "a.glb") == 1
    assert "-s names their new place" in capsys.readouterr().err
    assert not (tmp_path / "a.glb").exists()


def test_the_runs_mesh_is_not_replaced(run, capsys):
    mesh = run / "mesh/tsdf_fusion_post.ply"
    before = mesh.read_bytes()
    assert export(run, mesh) == 1
    assert "choose another name" in capsys.readouterr().err
    assert mesh.read_bytes() == before


def test_a_bad_verdict_is_repeated(run, tmp_path, capsys):
    verdict = {"verdict": "failed", "verdict_details": {"sentence": "failed: no agreement"}}
    (run / "metrics.json").write_text(json.dumps(verdict))
    assert export(run, tmp_path / "a.ply", "--quiet", "--crop", *["-9000"] * 3, *["9000"] * 3) == 0
    assert "warning: verdict: failed: no agreement" in capsys.readouterr().err
