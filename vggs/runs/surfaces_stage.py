"""Each training view's calibrated surface, and surfaces.safetensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from vggs.arguments import Settings
from vggs.runs.folder import RunFolder
from vggs.runs.preparation import Prepared
from vggs.runs.run import Run
from vggs.scene.camera import Camera
from vggs.scene.surface import Surface
from vggs.training.views import load_photo
from vggs.utils.files import reading
from vggs.utils.log import log
from vggs.utils.tensor_files import load_tensors, save_tensors


@dataclass(frozen=True, eq=False)
class StoredSurfaces(Sequence[Surface]):
    """They stay on the host, in little memory; each goes to the device when it is asked for."""

    tensors: dict[str, Tensor]
    cameras: Sequence[Camera]
    """In the normalised frame, at any size."""
    device: torch.device

    @classmethod
    def read(cls, path: Path, cameras: Sequence[Camera], device: torch.device) -> "StoredSurfaces":
        tensors = load_tensors(path)
        with reading(path):
            names = [
                f"{kind}.{index}"
                for kind in ("depth", "normal", "weight", "color")
                for index in range(len(cameras))
            ]
            return cls({name: tensors[name] for name in names}, cameras, device)

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> Surface:  # type: ignore[override]
        camera = self.cameras[index]
        depth, normal, weight = (self._map(kind, index) for kind in ("depth", "normal", "weight"))
        return Surface(camera.resized(depth.shape[1], depth.shape[0]), depth, normal, weight)

    def color(self, index: int) -> Tensor:
        """(3, H, W) the photo at the surface's size."""
        return self._map("color", index) / 255

    def _map(self, kind: str, index: int) -> Tensor:
        return self.tensors[f"{kind}.{index}"].to(self.device).float()


def calibrate(run: Run, prepared: Prepared, settings: Settings) -> Sequence[Surface]:
    """None without dense calibration."""
    scene = prepared.scene
    if not settings.matching.dense_calibration:
        run.record.discard("surfaces")
        return ()

    def compute(into: RunFolder) -> None:
        from vggs.surfaces.calibration import calibrate_priors

        log.info("matching the photos")
        tensors = {}
        for index, surface in enumerate(calibrate_priors(scene, settings.matching, run.device)):
            photo = load_photo(scene.views[index], surface.camera, run.device)
            tensors[f"color.{index}"] = photo.mul_(255).round_().byte()
            tensors[f"depth.{index}"] = surface.depth
            tensors[f"normal.{index}"] = surface.normal.half()
            tensors[f"weight.{index}"] = surface.weight.half()
        save_tensors(into.surfaces, tensors)

    run.ensure("surfaces", prepared.recipe.surfaces, compute)
    return StoredSurfaces.read(run.folder.surfaces, [view.camera for view in scene.views], run.device)
