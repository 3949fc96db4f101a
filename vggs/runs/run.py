"""An open run: its folder, settings and device, what it has loaded, and its metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from vggs.arguments import Settings
from vggs.runs.fingerprints import inputs_fingerprint
from vggs.runs.folder import Rig, RunFolder
from vggs.runs.preparation import Prepared, prepare_scene
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians
from vggs.scene.loading import load_scene
from vggs.scene.surface import Surface
from vggs.scene.views import Photo, Scene, View
from vggs.utils.devices import choose_device, synchronize
from vggs.utils.errors import VggsError
from vggs.utils.files import reading, write_json
from vggs.utils.log import log
from vggs.utils.tensor_files import load_tensors


class Run:
    """Stages read what earlier ones stored, so a resumed run computes what an unbroken one does."""

    def __init__(self, settings: Settings, iteration: int = -1) -> None:
        self.settings, self.folder = settings, RunFolder(settings.model.model_path)
        self.device = choose_device(settings.runtime.device)
        self.metrics: dict[str, Any] = {"stage_seconds": {}, "warnings": []}
        self._wanted_iteration = iteration

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        synchronize(self.device)
        self.metrics["stage_seconds"][stage] = round(time.perf_counter() - start, 3)

    def restore_metrics(self) -> None:
        stored = self.folder.read_metrics()
        warnings, seconds = self.metrics["warnings"], self.metrics["stage_seconds"]
        warnings[:] = dict.fromkeys(stored.get("warnings", []) + warnings)
        self.metrics = stored | {
            "stage_seconds": seconds | stored.get("stage_seconds", {}),
            "warnings": warnings,
        }

    def save_metrics(self, **values: Any) -> None:
        self.metrics |= values
        write_json(self.folder.metrics, self.metrics)

    @cached_property
    def loaded(self) -> Scene | list[Photo]:
        settings = self.settings
        with self.timed("load"):
            return load_scene(
                Path(settings.model.source_path),
                settings.scene,
                settings.model.eval,
                with_priors=settings.priors.prior in ("auto", "files"),
                tau=settings.optimization.depth_conf_thrsh,
            )

    @cached_property
    def prepared(self) -> Prepared:
        return prepare_scene(self.loaded, self.settings, self.device, self.folder.scene)

    @cached_property
    def photos(self) -> dict[str, View]:
        """The views by name; none, with a warning, if the scene is no longer the one that was trained on."""
        if "prepared" not in vars(self):
            try:
                trained_on = self.folder.read_progress().get("recipe", {}).get("the input files")
                if inputs_fingerprint(self.settings) != trained_on:
                    raise VggsError(f"{self.settings.model.source_path} has changed since training")
            except VggsError as error:
                log.warning(f"going on without the photos (-s names their new place): {error}")
                return {}
        return {view.name: view for view in self.prepared.scene.views + self.prepared.scene.test_views}

    @cached_property
    def rig(self) -> Rig:
        return self.folder.read_rig()

    @cached_property
    def iteration(self) -> int:
        is_final = self._wanted_iteration < 0 and self.folder.read_progress().get("trained")
        return self.folder.find_iteration(
            self.settings.optimization.iterations if is_final else self._wanted_iteration
        )

    @cached_property
    def gaussians(self) -> Gaussians:
        """As saved, in the normalised frame."""
        return load_gaussians(self.folder.point_cloud(self.iteration), self.rig.frame).to(self.device)

    @cached_property
    def surface_maps(self) -> dict[str, torch.Tensor]:
        return load_tensors(self.folder.surfaces)

    @cached_property
    def surfaces(self) -> list[Surface]:
        """Each training view's calibrated prior, on the CPU, with half-precision normals and weights."""
        if not self.settings.matching.dense_calibration:
            return []
        tensors, surfaces = self.surface_maps, []
        with reading(self.folder.surfaces):
            for index, camera in enumerate(self.rig.for_rendering().values()):
                depth, normal, weight = (tensors[f"{name}.{index}"] for name in ("depth", "normal", "weight"))
                surfaces.append(
                    Surface(camera.resized(depth.shape[1], depth.shape[0]), depth, normal, weight)
                )
        return surfaces

    def surface_on_device(self, index: int) -> Surface:
        surface = self.surfaces[index]
        maps: list[torch.Tensor] = [surface.depth, surface.normal, surface.weight]
        return Surface(surface.camera, *(each.to(self.device).float() for each in maps))
