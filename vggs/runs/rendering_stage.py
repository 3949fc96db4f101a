"""Pictures of a run's Gaussians, and their PSNR and SSIM."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vggs.gaussian_renderer import render
from vggs.method.losses import counted, ssim_map
from vggs.runs.folder import RunCameras
from vggs.runs.run import Run
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.scene.pictures import resize_mask
from vggs.scene.views import View
from vggs.training.views import load_photo
from vggs.utils.files import atomic_path
from vggs.utils.log import log
from vggs.utils.pictures import color_depth, color_normals, save_png

Scores = dict[str, dict[str, float]]
"""By view, its psnr and ssim."""


def as_picture(channels: Tensor) -> np.ndarray:
    return channels.permute(1, 2, 0).cpu().numpy()


def _photo_and_mask(view: View, camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    photo = load_photo(view, camera, device)
    if view.mask is None:
        return photo, torch.ones_like(photo[0])
    return photo, torch.tensor(resize_mask(view.mask, (camera.width, camera.height)), device=device).float()


def _score(color: Tensor, photo: Tensor, mask: Tensor) -> dict[str, float]:
    """Means inside the mask, which must not be empty. What lies outside has no say."""
    color = counted(color.clamp(0, 1), photo, mask)
    error, similarity = (
        (each.mean(0) * mask).sum() / mask.sum() for each in ((color - photo) ** 2, ssim_map(color, photo))
    )
    return {"psnr": -10 * float(error.clamp(min=1e-10).log10()), "ssim": float(similarity)}


def _summary(scores: Scores, held_out: bool, iteration: int) -> dict[str, float]:
    if not scores:
        return {}
    split = "test" if held_out else "train"
    psnr, similarity = (float(np.mean([each[key] for each in scores.values()])) for key in ("psnr", "ssim"))
    log.info(f"step {iteration}, {len(scores)} {split} views: PSNR {psnr:.2f} dB, SSIM {similarity:.4f}")
    return {f"{split}_psnr": psnr, f"{split}_ssim": similarity}


def score_views(
    gaussians: Gaussians, cameras: RunCameras, views: Sequence[View], near: float, iteration: int
) -> dict[str, float]:
    summary, by_name = dict[str, float](), {view.name: view for view in views}
    for held_out in (False, True):
        scores = {}
        for name, camera in cameras.for_rendering(held_out).items():
            photo, mask = _photo_and_mask(by_name[name], camera, gaussians.packed.device)
            if mask.any():
                scores[name] = _score(render(camera, gaussians, near).color, photo, mask)
        summary |= _summary(scores, held_out, iteration)
    return summary


def _save_view(
    folder: Path, name: str, pictures: dict[str, np.ndarray], depth: np.ndarray, normal: np.ndarray
) -> None:
    pictures = pictures | {"renders_depth": color_depth(depth), "renders_normal": color_normals(normal)}
    for kind, picture in pictures.items():
        save_png(folder / kind / f"{name}.png", picture)
    with atomic_path(folder / "renders_depth" / f"{name}.npy") as partial:
        np.save(partial, depth)


def render_views(
    run: Run,
    gaussians: Gaussians,
    cameras: RunCameras,
    views: Mapping[str, View],
    *,
    near: float,
    iteration: int,
    held_out: bool,
    white_background: bool,
) -> None:
    """Colour, depth in the user's units, and normals, of the training or the held-out views.

    Those that are among `views` are scored too.
    """
    chosen, threads = cameras.for_rendering(held_out), torch.get_num_threads()
    if not chosen:
        return
    split, scores, writes = run.folder.renders(held_out).name, {}, []
    stage = f"{split}/ours_{iteration}"
    with (
        run.timed(f"render {split}"),
        run.record.writing(stage, None) as into,
        ThreadPoolExecutor(threads) as writers,
    ):
        for name, camera in chosen.items():
            maps = render(camera, gaussians, near)
            color = maps.color + (1 - maps.alpha) if white_background else maps.color
            pictures = {"renders": as_picture(color)}
            if name in views:
                photo, mask = _photo_and_mask(views[name], camera, run.device)
                pictures["gt"] = as_picture(
                    counted(photo, torch.ones_like(photo), mask) if white_background else photo
                )
                if mask.any():
                    scores[name] = _score(color, photo, mask)
                    log.info(f"{name}: PSNR {scores[name]['psnr']:.2f} dB, SSIM {scores[name]['ssim']:.4f}")
            depth = (maps.depth / cameras.frame.scale).cpu().numpy()
            writes.append(
                writers.submit(_save_view, into.path / stage, name, pictures, depth, as_picture(maps.normal))
            )
            if len(writes) > threads:
                writes.pop(0).result()
        for write in writes:
            write.result()
    if scores:
        run.save_metrics(**_summary(scores, held_out, iteration), **{f"{split}_views": scores})
    log.info(f"wrote {run.folder.path / stage}")
