"""Photos in, priors and cameras out."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from vggs.priors.vggt.framing import Framing, frame_photos
from vggs.priors.vggt.network import load_network
from vggs.scene.camera import Camera
from vggs.scene.views import Prior
from vggs.utils.errors import VggsError
from vggs.utils.log import log


def predict(
    images: list[np.ndarray], weights: Path, size: int, device: torch.device
) -> tuple[list[Prior], list[Camera]]:
    """A prior and a camera for each uint8 photo (H, W, 3), at one shared scale. Frees the network."""
    framings = frame_photos([(image.shape[1], image.shape[0]) for image in images], size)
    log.info(f"running VGGT on {len(images)} photos at {'x'.join(map(str, framings[0].canvas))}, on {device}")
    with ThreadPoolExecutor() as pool:
        canvases = np.stack(list(pool.map(Framing.draw, framings, images)))
    try:
        poses, depths, confidences = _run(canvases, weights, device)
    except torch.OutOfMemoryError as error:
        raise VggsError(
            f"VGGT ran out of memory on {len(images)} photos: use fewer, --device cpu or --prior stereo"
        ) from error
    finally:
        torch.cuda.empty_cache()
    if not (all(np.isfinite(part).all() for part in (poses, depths, confidences)) and (depths > 0).all()):
        raise VggsError(f"VGGT's output is not finite: check {weights}, or use --prior stereo")
    priors = [
        Prior(depth[framing.window].copy(), confidence[framing.window].copy())
        for framing, depth, confidence in zip(framings, depths, confidences, strict=True)
    ]
    return priors, list(map(Framing.camera, framings, poses))


def _run(canvases: np.ndarray, weights: Path, device: torch.device) -> list[np.ndarray]:
    images = torch.from_numpy(canvases).to(device).permute(0, 3, 1, 2).contiguous() / 255
    return [part.cpu().numpy() for part in load_network(weights, device)(images)]
