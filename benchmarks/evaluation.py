"""Time `vggs eval-dtu` and `vggs eval-tnt`, whole processes, on generated files of the real size.

    python benchmarks/evaluation.py [--triangles 1000000] [--points 3000000]

The scan is a rolling surface. The mesh is a noisy copy of part of it, as sparse views give, plus
floaters, far outliers, spikes that reach them, and one triangle a kilometre wide.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.io import savemat

from vggs.evaluation.layouts import DtuFiles, TntFiles
from vggs.evaluation.tnt import TAU
from vggs.meshing.formats import save_mesh
from vggs.meshing.mesh import Mesh
from vggs.scene.point_cloud import write_points

SIDE_MM = 300.0
MESHED_SHARE = 0.85
"""Of each side of the scan."""
METRES_PER_MM = TAU["Barn"] / 0.4
"""For Barn, so that tau is about the mesh's error."""


def surface(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([x, y, 30 * np.sin(x / 31) * np.cos(y / 23) + 0.2 * x], axis=-1)


def make_mesh(triangles: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    side = round((triangles / 2) ** 0.5) + 1
    vertices = surface(*np.meshgrid(*[np.linspace(0, MESHED_SHARE * SIDE_MM, side)] * 2)).reshape(-1, 3)
    vertices[:, 2] += 0.5 * np.sin(vertices[:, 0] / 7) + rng.normal(0, 0.05, len(vertices))
    vertices[vertices[:, 0] < 0.05 * SIDE_MM, 2] += 15
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = [corners + np.array([0, 1, side]), corners + np.array([1, side + 1, side])]

    outliers = rng.normal(0, 1e5, (200, 3))
    bases = rng.choice(corners[:, 0], len(outliers))
    faces.append(np.stack([bases, bases + 1, len(vertices) + np.arange(len(outliers))], axis=1))
    backdrop = np.array([[-5e5, -5e5, -70], [5e5, -5e5, -70], [0, 5e5, -70]])
    faces.append(len(vertices) + len(outliers) + np.arange(3)[None])
    return np.concatenate([vertices, outliers, backdrop]), np.concatenate(faces)


def write_geometry(mesh_path: Path, scan_path: Path, unit: float, triangles: int, points: int) -> None:
    rng = np.random.default_rng(0)
    vertices, faces = make_mesh(triangles, rng)
    colors = np.zeros(vertices.shape, np.uint8)
    save_mesh(Mesh(vertices * unit, faces, colors, np.ones(len(vertices), np.float32)), mesh_path)
    scan = surface(*rng.uniform(0, SIDE_MM, (2, points))) + rng.normal(0, 0.02, (points, 3))
    write_points(scan_path, (scan * unit).astype(np.float32), np.zeros(scan.shape, np.uint8))


def write_dtu(folder: Path, triangles: int, points: int) -> list[object]:
    files, mesh = DtuFiles(folder, folder, 1), folder / "mesh.ply"
    write_geometry(mesh, files.scan, 1.0, triangles, points)
    files.scene.mkdir()
    files.plane.parent.mkdir()
    np.savez(files.cameras, scale_mat_0=np.eye(4))
    box = np.array([[-10, -10, -50], [310, 310, 110]], np.int16)
    savemat(files.observed, {"BB": box, "Res": 1, "ObsMask": np.ones(box[1] - box[0], np.uint8)})
    savemat(files.plane, {"P": np.array([[0.0], [0], [1], [60]])})
    return ["eval-dtu", "--input_mesh", mesh, "--scan_id", 1, "--mask_dir", folder, "--DTU", folder]


def write_tnt(folder: Path, triangles: int, points: int) -> list[object]:
    files, mesh, side = TntFiles(folder / "Barn"), folder / "mesh.ply", SIDE_MM * METRES_PER_MM
    write_geometry(mesh, files.scan, METRES_PER_MM, triangles, points)
    polygon = [
        [0.7 * side * trig(turn) + side / 2 for trig in (np.cos, np.sin)] + [0]
        for turn in np.arange(20) * 0.31
    ]
    crop = {"orthogonal_axis": "Z", "axis_min": -side, "axis_max": side, "bounding_polygon": polygon}
    files.crop.write_text(json.dumps(crop))
    misaligned = np.eye(4)
    misaligned[:3, 3] = 5 * TAU["Barn"]
    np.savetxt(files.log_to_scan, misaligned)
    with files.log.open("w") as log:
        for index, center in enumerate(np.random.default_rng(0).normal(size=(300, 3))):
            np.savetxt(log, np.c_[np.eye(4, 3), [*center, 1]], header=f"{index} {index} 0", comments="")
    return ["eval-tnt", "--dataset-dir", files.folder, "--ply-path", mesh]


def measure(words: list[object]) -> str:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "vggs", *map(str, words)], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        scores = process.stdout.read().decode().strip()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words[0]} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return f"{words[0]}: {wall:.1f} s ({cpu:.1f} s of CPU), {peak_gb:.2f} GB, {scores}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--triangles", type=int, default=1_000_000)
    parser.add_argument("--points", type=int, default=3_000_000)
    arguments = parser.parse_args()
    for write in write_dtu, write_tnt:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(write(Path(folder), arguments.triangles, arguments.points)), flush=True)


if __name__ == "__main__":
    main()
