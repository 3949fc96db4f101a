"""Time and score fusion alone, on a scene's true depth, beside Open3D 0.19 where it is installed.

python benchmarks/fusion.py SCENE [-r 2] [--spoil] [--device cuda]

SCENE holds truth.npz; its scorer is score.py two folders up, unless --scorer names it.
"""

import argparse
import importlib.util
import runpy
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from vggs.arguments.meshing import MeshParams
from vggs.arguments.resolve import resolve_settings
from vggs.arguments.scene import SceneParams
from vggs.meshing.drawing import draw_mesh
from vggs.meshing.extract import DepthMap, Mesh, extract_mesh
from vggs.scene.camera import Frame
from vggs.scene.loading import load_scene
from vggs.scene.pictures import resize_mask
from vggs.scene.views import Scene

Triangles = tuple[np.ndarray, np.ndarray]

_NOISE_MM = {2: 0.05, 8: 0.12, 80: 0.15}
"""Standard deviations, by the noise's grain in pixels of the full photo."""


def spoiled(depth: np.ndarray, reduction: float, mm: float, rng: np.random.Generator) -> np.ndarray:
    """Depth with blurred edges, noise of three grains, and spots that are several millimetres wrong."""

    def noise(grain: float) -> np.ndarray:
        coarse = rng.normal(size=np.ceil(np.multiply(depth.shape, reduction / grain)).astype(int))
        field = cv2.resize(coarse, depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
        return field / field.std()

    blurred = cv2.GaussianBlur(np.where(depth > 0, depth, 1.2 * depth.max()), (0, 0), reduction**-0.5)
    error = sum(size * noise(grain) for grain, size in _NOISE_MM.items())
    error += 10 * (noise(50) - 2.3).clip(0) * np.sign(noise(300))
    return ((blurred + error * mm) * (depth > 0)).astype(np.float32)


def true_maps(folder: Path, reduction: float, spoil: bool, device: str) -> list[DepthMap]:
    scene, truth = load_scene(folder, SceneParams()), np.load(folder / "truth.npz")
    assert isinstance(scene, Scene)
    vertices = truth["vertices"].astype(np.float64)
    surface = Mesh(vertices, truth["faces"], np.zeros(vertices.shape, np.uint8), np.ones(len(vertices), "f"))
    maps, rng = [], np.random.default_rng(0)
    for view in scene.views:
        camera = view.camera.reduced(reduction)
        size = camera.width, camera.height
        depth = draw_mesh(surface, camera).depth
        if spoil:
            depth = spoiled(depth, reduction, 1 / truth["mm_per_unit"], rng)
        if view.mask is not None:
            depth *= resize_mask(view.mask, size)
        color = cv2.resize(view.image, size, interpolation=cv2.INTER_AREA).transpose(2, 0, 1).copy()
        maps.append(
            DepthMap(camera, torch.tensor(depth, device=device), torch.tensor(color, device=device) / 255)
        )
    return maps


def fuse_ours(maps: list[DepthMap], params: MeshParams) -> Triangles:
    mesh = extract_mesh(maps, params, Frame())[1]
    return mesh.vertices, mesh.faces


def fuse_open3d(maps: list[DepthMap], params: MeshParams) -> Triangles:
    import open3d

    assert params.voxel_size
    fusion = open3d.pipelines.integration
    truncation = params.truncation_voxels * params.voxel_size
    volume = fusion.ScalableTSDFVolume(params.voxel_size, truncation, fusion.TSDFVolumeColorType.RGB8)
    for view in maps:
        color = (view.color * 255).byte().permute(1, 2, 0).contiguous()
        images = (open3d.geometry.Image(image.cpu().numpy()) for image in (color, view.depth))
        rgbd = open3d.geometry.RGBDImage.create_from_color_and_depth(*images, 1.0, np.inf, False)
        camera = view.camera
        # Open3D puts pixel centres at whole numbers.
        lens = camera.width, camera.height, camera.fx, camera.fy, camera.cx - 0.5, camera.cy - 0.5
        volume.integrate(rgbd, open3d.camera.PinholeCameraIntrinsic(*lens), camera.world_to_camera)
    mesh = volume.extract_triangle_mesh()
    # Its clean-up goes by size alone, so it gets our lower threshold.
    pieces, sizes, _ = map(np.asarray, mesh.cluster_connected_triangles())
    mesh.remove_triangles_by_mask(sizes[pieces] < params.fragment_vertices)
    mesh.remove_unreferenced_vertices()
    return np.asarray(mesh.vertices), np.asarray(mesh.triangles)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("-r", "--resolution", type=float, default=2, help="divide the photos' size by this")
    parser.add_argument("--voxel_size", type=float, default=0.002)
    parser.add_argument("--spoil", action="store_true", help="blur the depth's edges and add noise")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3, help="the shortest time is shown")
    parser.add_argument("--scorer", type=Path)
    arguments = parser.parse_args()
    score = runpy.run_path(str(arguments.scorer or arguments.scene.resolve().parents[1] / "score.py"))[
        "score"
    ]
    maps = true_maps(arguments.scene, arguments.resolution, arguments.spoil, arguments.device)
    paper, default = (
        resolve_settings({"preset": preset, "voxel_size": arguments.voxel_size}).mesh
        for preset in ("paper", "default")
    )
    methods: dict[str, Callable[[], Triangles]] = {
        "paper": partial(fuse_ours, maps, paper),
        "default": partial(fuse_ours, maps, default),
    }
    if importlib.util.find_spec("open3d"):
        methods["Open3D"] = partial(fuse_open3d, maps, paper)

    # The methods take turns, so that a busy spell on the machine does not fall on one of them.
    meshes, times = {}, defaultdict(list)
    for _ in range(arguments.repeats):
        for name, method in methods.items():
            wall, cpu = time.perf_counter(), time.process_time()
            meshes[name] = method()
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))

    print("| fusion | seconds | CPU seconds | triangles | Chamfer, mm | normal, degrees | area, cm² |")
    print("|---" * 7 + "|")
    for name, (vertices, faces) in meshes.items():
        wall, cpu = min(times[name])
        figures = score(vertices, faces, arguments.scene)
        print(
            f"| {name} | {wall:.2f} | {cpu:.2f} | {len(faces):,} | {figures['chamfer']:.3f} "
            f"| {figures['normal_deg']:.1f} | {figures['area_cm2']:.0f} |"
        )


if __name__ == "__main__":
    main()
