"""Time all that a user waits for, as views, pixels, Gaussians and threads grow.

python benchmarks/scaling.py [--device cuda|cpu] [--only start scenes gaussians threads] [--sizes 3x0.5 30x8]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from speed import median_ms

from vggs.diff_plane_rasterization import passes
from vggs.evaluation.synthetic import make_scene
from vggs.gaussian_renderer import pack_camera
from vggs.runs.folder import RunFolder
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians, save_gaussians
from vggs.scene.saving import save_scene
from vggs.utils.devices import choose_device

_BASE_SIZE, _BASE_MEGAPIXELS = (816, 612), 0.5


def run_python(*words: object) -> tuple[float, float]:
    """The process's seconds and peak resident gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {words}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def time_start() -> None:
    for words in (
        ["-m", "vggs", "train", "--help"],
        *(["-c", f"import {name}"] for name in ("vggs", "torch", "vggs.pipeline")),
    ):
        print(f"python {' '.join(words)}: {min(run_python(*words)[0] for _ in range(2)):.2f} s")


def write_scene(folder: Path, views: int, megapixels: float) -> None:
    """Larger photos are enlarged copies, which are quick to make."""
    scene, resized = make_scene(views, *_BASE_SIZE, points=20_000), []
    for view in scene.views:
        camera = view.camera.reduced((_BASE_MEGAPIXELS / megapixels) ** 0.5)
        image = cv2.resize(view.image, (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)
        resized.append(replace(view, camera=camera, image=image, mask=None))
    save_scene(replace(scene, views=resized), folder)


def time_scene(scratch: Path, size: str, device: torch.device) -> None:
    views, megapixels = size.split("x")
    scene, folder = scratch / size, Path(tempfile.mkdtemp(dir=scratch))
    if not scene.exists():
        write_scene(scene, int(views), float(megapixels))
    flags = ("-m", folder, "--device", device.type, "--quiet")
    seconds, gigabytes = run_python("-m", "vggs", "reconstruct", "-s", scene, "--prior", "stereo", *flags)
    rendering = run_python("-m", "vggs", "render", *flags)[0]
    metrics = RunFolder(folder).read_metrics()
    print(f"{views} views of {megapixels} MP: {seconds:.1f} s, {gigabytes:.1f} GB; render {rendering:.1f} s")
    print(
        f"  {metrics['gaussians']:,} Gaussians, {metrics['triangles']:,} triangles;",
        json.dumps(metrics["stage_seconds"]),
        flush=True,
    )


def time_gaussians(scratch: Path, count: int, device: torch.device, files: bool = True) -> None:
    """Gaussians on the generated scene's surface, smaller as they are more, as in training."""
    scene = make_scene(3, *_BASE_SIZE, points=count)
    means, camera = torch.tensor(scene.points).float(), scene.views[1].camera
    scales = torch.tensor([2.0, 2.0, 0.02]).expand(count, 3) / count**0.5
    gaussians = Gaussians.from_colors(means, scales, torch.randn(count, 4), 0.5, torch.rand(count, 3), 3).to(
        device
    )
    inputs = (gaussians.packed, pack_camera(camera, 0.2).to(device), *_BASE_SIZE)
    raster, path = passes.forward(*inputs), scratch / "gaussians.ply"
    work = {
        "forward": lambda: passes.forward(*inputs),
        "backward": lambda: passes.backward(raster, raster.maps),
    }
    if files:
        work |= {"save": lambda: save_gaussians(gaussians, path), "load": lambda: load_gaussians(path)}
    times = ", ".join(
        f"{name} {median_ms(call, device, 1 if name in ('save', 'load') else 5):.1f} ms"
        for name, call in work.items()
    )
    print(
        f"{count:,} Gaussians, {int(raster.lists.pairs):,} pairs, {device.type}, "
        f"{torch.get_num_threads()} threads: {times}",
        flush=True,
    )


def main() -> None:
    parts = ["start", "scenes", "gaussians", "threads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--sizes", nargs="+", default=["3x0.5", "30x0.5", "3x8", "30x8"], help="VIEWSxMEGAPIXELS"
    )
    arguments = parser.parse_args()
    device, cores = choose_device(arguments.device), torch.get_num_threads()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if "start" in arguments.only:
            time_start()
        for size in arguments.sizes if "scenes" in arguments.only else []:
            time_scene(scratch, size, device)
        for count in (50_000, 2_000_000) if "gaussians" in arguments.only else ():
            time_gaussians(scratch, count, device)
        for power in range(cores.bit_length() if "threads" in arguments.only else 0):
            torch.set_num_threads(2**power)
            time_gaussians(scratch, 50_000, torch.device("cpu"), files=False)


if __name__ == "__main__":
    main()
