"""A sweep worker whose reconstruction takes no time, and does what a scene's folder is named after.

Its "mesh" is a JSON file that says who made it, and from which settings.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from vggs.sweep import worker
from vggs.utils.errors import VggsError

PATCH = "from tests.protocols import stand_in; stand_in.worker.reconstruct = stand_in.work"
_real_work = worker.reconstruct


def work(trial):
    sys.modules["vggs.pipeline"] = SimpleNamespace(reconstruct=reconstruct)
    return _real_work(trial)


def reconstruct(settings):
    scene, folder = Path(settings.model.source_path), Path(settings.model.model_path)
    mesh = folder / "mesh" / "tsdf_fusion_post.ply"
    print("noise on the standard output")
    if settings.runtime.overwrite:
        mesh.unlink(missing_ok=True)
    if (scene / "refuse").exists():
        raise VggsError("=1+1 <b>|refused")
    if scene.name == "raises":
        raise ZeroDivisionError
    if scene.name == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if scene.name.startswith("hangs"):
        helpers = [subprocess.Popen(["sleep", "100"]).pid] if scene.name == "hangs_with_helper" else []
        (scene.parent / "pids").write_text(json.dumps([os.getpid(), *helpers]))
        time.sleep(100)
    if scene.name == "meets":
        (scene.parent / f"arrived_{os.getpid()}").touch()
        while len(list(scene.parent.glob("arrived_*"))) < 2:
            time.sleep(0.01)
    if not mesh.exists():
        mesh.parent.mkdir(parents=True, exist_ok=True)
        made_by = {"pid": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
        mesh.write_text(json.dumps({**made_by, "preset": settings.preset, **settings.flat()}))
    warnings = ["a view overlaps no other"] if scene.name == "warns" else []
    return SimpleNamespace(metrics={"train_seconds": 1.5, "peak_gpu_mb": None, "warnings": warnings})
