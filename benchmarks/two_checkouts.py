"""Time `vggs reconstruct` in this checkout and in another, scene by scene, and compare their memory.

git worktree add ../released 371de68
python benchmarks/two_checkouts.py ../released OUT SCENE...

It exits with 1 unless this one is 2.5 times as fast in all, and stays under 1.5 GB on each scene.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

SPEED_UP, MOST_GB = 2.5, 1.5


def reconstruct(checkout: Path, *words: object) -> tuple[float, float]:
    """The whole process's seconds, and its peak resident memory in GB."""
    command, start = [sys.executable, "-m", "vggs", *map(str, words), "--quiet"], time.perf_counter()
    process = subprocess.Popen(command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed in {checkout}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("other", type=Path)
    parser.add_argument("output", type=Path, help="a new folder for the runs")
    parser.add_argument("scenes", type=Path, nargs="+")
    arguments = parser.parse_args()
    checkouts = {"other": arguments.other.resolve(), "this": Path(__file__).resolve().parents[1]}
    output, totals, most = arguments.output.resolve(), dict.fromkeys(checkouts, 0.0), 0.0
    for name, checkout in checkouts.items():
        reconstruct(checkout, "demo", "-m", output / name / "demo")  # It compiles the kernels.
    for number, scene in enumerate(arguments.scenes):
        for name, checkout in checkouts.items():
            run = output / name / str(number)
            seconds, gigabytes = reconstruct(checkout, "reconstruct", "-s", scene.resolve(), "-m", run)
            totals[name] += seconds
            most = max(most, gigabytes) if name == "this" else most
            print(f"{scene}, {name}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
    ratio = totals["other"] / totals["this"]
    print(f"{ratio:.2f} times as fast (target {SPEED_UP}), in at most {most:.2f} GB (target {MOST_GB})")
    sys.exit(ratio < SPEED_UP or most > MOST_GB)


if __name__ == "__main__":
    main()
