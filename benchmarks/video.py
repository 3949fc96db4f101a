"""Time the picking of frames, and its peak memory, on generated clips of several lengths.

python benchmarks/video.py [--seconds 10 60]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av

from vggs.arguments.scene import SceneParams
from vggs.evaluation.synthetic import make_scene
from vggs.scene.video import pick_frames


def write_clip(path: Path, seconds: int) -> None:
    """1920x1080 at 30 frames a second. The camera swings to and fro, by a degree a frame."""
    views = make_scene(31, 640, 360, points=0, spacing_deg=1).views
    frames = [av.VideoFrame.from_ndarray(view.image).reformat(1920, 1080, "yuv420p") for view in views]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "superfast", "g": "30"})
        stream.width, stream.height = 1920, 1080
        for number in range(30 * seconds):
            frame = frames[abs(number % 60 - 30)]
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def measure(clip: Path) -> str:
    start = time.process_time()
    pick_frames(clip, clip.with_suffix(""), SceneParams())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.process_time() - start:.1f} s of CPU, {peak / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[10, 60])
    lengths = parser.parse_args().seconds
    # A fresh process for each task, so that its peak is its own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        for seconds in lengths:
            clip = Path(folder) / f"{seconds}.mp4"
            pool.submit(write_clip, clip, seconds).result()
            print(f"{seconds} s of video: {pool.submit(measure, clip).result()}", flush=True)


if __name__ == "__main__":
    main()
