"""What macOS and Windows need, tried here by taking the facilities away."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scene.folders import assert_same_views, edit, load, refusal, write_text_model
from vggs.evaluation.synthetic import make_scene
from vggs.utils import colmap
from vggs.utils.errors import VggsError

USERS_SCRIPT = """
import os, signal, sys
import torch, vggs, psutil

sys.modules["pycolmap"] = sys.modules["resource"] = None
for name in "sysconf", "killpg", "fork", "setsid", "sched_getaffinity", "getuid", "wait4":
    vars(os).pop(name, None)
vars(signal).pop("SIGKILL", None)
result = vggs.reconstruct("scene", "out", iterations=2, device="cpu")
assert len(result.mesh.faces) > 1000
if sys.platform == "linux":
    (server,) = psutil.Process().children()
    libraries = " ".join(each.path for each in server.memory_maps())
    assert "pycolmap" in libraries and "libtorch" not in libraries
"""


def test_a_scene_becomes_a_mesh_without_posix_calls_and_with_pycolmap_apart(tmp_path):
    write_text_model(tmp_path / "scene", make_scene(3, 128, 96), lens="RADIAL 128 96 230.4 64 48 0.001 0")
    (tmp_path / "script.py").write_text(USERS_SCRIPT)
    environment = os.environ | {"VGGS_COLMAP_APART": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_results_and_errors_come_back_from_pycolmaps_process(tmp_path, monkeypatch):
    sparse = write_text_model(tmp_path, lens="SIMPLE_RADIAL 64 48 115.2 32 24 0.1")
    expected = load(tmp_path).views
    monkeypatch.setattr(colmap, "_runs_apart", True)
    assert_same_views(load(tmp_path).views, expected)
    with pytest.raises(VggsError, match="ended without an answer"):
        colmap._server.call(sys.exit)
    monkeypatch.chdir(tmp_path)
    assert_same_views(load(Path()).views, expected)
    edit(sparse / "cameras.txt", "115.2", "115,2")
    assert "cameras.txt, line 2" in refusal(tmp_path)
    colmap._server.stop()


def test_importing_pycolmap_in_a_thread_leaves_sigterm_alone():
    code = """
import signal, sys, threading
from vggs.utils.colmap import pycolmap
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
thread = threading.Thread(target=lambda: pycolmap.Camera)
thread.start(), thread.join()
assert "pycolmap" in sys.modules
signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 7
