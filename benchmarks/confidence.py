"""Show how a mesh's per-vertex confidence predicts its distance from the true surface.

python benchmarks/confidence.py OUT/mesh/tsdf_fusion_post.ply SCENE

SCENE holds truth.npz; its scorer is score.py two folders up, unless --scorer names it.
"""

import argparse
import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from vggs.meshing.formats import load_mesh

_LEVELS = (0, 0.5, 1.25, 2.25, np.inf)
_SAMPLES = 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mesh", type=Path)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--scorer", type=Path)
    arguments = parser.parse_args()
    scorer = runpy.run_path(str(arguments.scorer or arguments.scene.resolve().parents[1] / "score.py"))
    mesh, truth = load_mesh(arguments.mesh), np.load(arguments.scene / "truth.npz")
    (low, high), mm = truth["box"], float(truth["mm_per_unit"])
    inside = np.flatnonzero(((mesh.vertices >= low) & (mesh.vertices <= high)).all(1))
    chosen = inside[:: max(1, len(inside) // _SAMPLES)]
    surface = scorer["sample_surface"](truth["vertices"][truth["faces"]])[0]
    errors = scorer["nearest"](mesh.vertices[chosen], surface, 20 / mm)[0] * mm
    confidence = mesh.confidence[chosen]

    print("| confidence | share of vertices | mean error, mm | share over 1 mm |\n|---|---|---|---|")
    for least, most in pairwise(_LEVELS):
        level = errors[(confidence >= least) & (confidence < most)]
        if len(level):
            name = f"{least} to {most}" if most < np.inf else f"{least} or more"
            print(
                f"| {name} | {len(level) / len(errors):.1%} | {level.mean():.3f} | {(level > 1).mean():.1%} |"
            )
    print(f"\nRank correlation of confidence and error: {spearmanr(confidence, errors).statistic:.2f}")


if __name__ == "__main__":
    main()
