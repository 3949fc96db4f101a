"""Pictures of a run's Gaussians, and their PSNR and SSIM."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vggs.gaussian_renderer import render
from vggs.method.losses import ssim
from vggs.runs.run import Run
from vggs.scene.gaussians import Gaussians
from vggs.training.views import load_photo
from vggs.utils.files import atomic_path
from vggs.utils.log import log
from vggs.utils.pictures import color_depth, color_normals, save_png


def as_picture(channels: Tensor) -> np.ndarray:
    return channels.permute(1, 2, 0).cpu().numpy()


def _scores(color: Tensor, photo: Tensor) -> tuple[float, float]:
    color = color.clamp(0, 1)
    return -10 * float((color - photo).square().mean().clamp(min=1e-10).log10()), float(ssim(color, photo))


def _summary(scores: list[tuple[float, float]], held_out: bool, iteration: int) -> dict[str, float]:
    if not scores:
        return {}
    split, (psnr, similarity) = "test" if held_out else "train", np.mean(scores, 0).tolist()
    log.info(f"step {iteration}, {len(scores)} {split} views: PSNR {psnr:.2f} dB, SSIM {similarity:.4f}")
    return {f"{split}_psnr": psnr, f"{split}_ssim": similarity}


def score_views(run: Run, gaussians: Gaussians, iteration: int) -> dict[str, float]:
    summary: dict[str, float] = {}
    for held_out in (False, True):
        scores = [
            _scores(
                render(camera, gaussians, run.settings.optimization.near_plane).color,
                load_photo(run.photos[name], camera, run.device),
            )
            for name, camera in run.rig.for_rendering(held_out).items()
        ]
        summary |= _summary(scores, held_out, iteration)
    return summary


def _save_view(
    folder: Path, name: str, pictures: dict[str, np.ndarray], depth: np.ndarray, normal: np.ndarray
) -> None:
    for kind, picture in (
        pictures | {"renders_depth": color_depth(depth), "renders_normal": color_normals(normal)}
    ).items():
        save_png(folder / kind / f"{name}.png", picture)
    with atomic_path(folder / "renders_depth" / f"{name}.npy") as partial:
        np.save(partial, depth)


def render_views(run: Run, held_out: bool) -> None:
    """Colour, depth in the user's units, and normals, of the training or the held-out views."""
    cameras, threads = run.rig.for_rendering(held_out), torch.get_num_threads()
    if not cameras:
        return
    folder, scores, writes = run.folder.renders(held_out) / f"ours_{run.iteration}", [], []
    gaussians, photos = run.gaussians, run.photos
    with run.timed(f"render {folder.parent.name}"), ThreadPoolExecutor(threads) as writers:
        for name, camera in cameras.items():
            maps = render(camera, gaussians, run.settings.optimization.near_plane)
            pictures = {"renders": as_picture(maps.color)}
            if photos:
                photo = load_photo(photos[name], camera, run.device)
                scores.append(_scores(maps.color, photo))
                pictures["gt"] = as_picture(photo)
            depth = (maps.depth / run.rig.frame.scale).cpu().numpy()
            writes.append(writers.submit(_save_view, folder, name, pictures, depth, as_picture(maps.normal)))
            if len(writes) > threads:
                writes.pop(0).result()
        for write in writes:
            write.result()
    run.save_metrics(**_summary(scores, held_out, run.iteration))
    log.info(f"wrote {folder}")
