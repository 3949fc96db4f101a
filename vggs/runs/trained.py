"""What the stages after training start from, read back from the run folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from vggs.arguments import Settings
from vggs.cameras.placement_files import read_settled
from vggs.cameras.settling import placed_scene
from vggs.runs.folder import RunCameras, RunFolder
from vggs.runs.recipe import INPUT_FILES
from vggs.runs.record import Record
from vggs.runs.sources import load_source, source_files, source_fingerprint, source_of
from vggs.runs.surfaces_stage import StoredSurfaces
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians
from vggs.scene.views import Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log


@dataclass(frozen=True, eq=False)
class Trained:
    iteration: int
    gaussians: Gaussians
    """In the normalised frame, on the device."""
    cameras: RunCameras
    surfaces: StoredSurfaces | None

    @classmethod
    def read(
        cls,
        folder: RunFolder,
        settings: Settings,
        iteration: int,
        device: torch.device,
        *,
        surfaces: bool = True,
    ) -> "Trained":
        iteration, cameras = folder.find_iteration(iteration), folder.read_cameras()
        gaussians = (
            load_gaussians(folder.point_cloud(iteration), cameras.frame).without_idle_harmonics().to(device)
        )
        if not (surfaces and settings.matching.dense_calibration):
            return cls(iteration, gaussians, cameras, None)
        stored = StoredSurfaces.read(folder.surfaces, list(cameras.for_rendering().values()), device)
        return cls(iteration, gaussians, cameras, stored)


def with_run_cameras(views: Sequence[View], cameras: RunCameras) -> dict[str, View]:
    """The run's views by name, held-out ones too, with its final cameras in the user's frame."""
    by_name = {view.name: view for view in views}
    if lacking := [each.name for each in cameras.cameras if each.name not in by_name]:
        raise VggsError(f"the photo {lacking[0]} is missing")
    return {each.name: replace(by_name[each.name], camera=each.camera) for each in cameras.cameras}


def reload_views(record: Record, settings: Settings, with_priors: bool = False) -> dict[str, View]:
    """As `with_run_cameras`, from wherever the photos are. They must be the ones that were trained on."""
    folder, root = record.folder, Path(settings.model.source_path)
    source = record.files("frames") or source_of(settings)
    if not record.files("frames"):
        found = source_fingerprint(settings, source_files(settings))
        if found != (record.recipe or {}).get(INPUT_FILES):
            # Without a record of its own files, a run is older than today's rules on which files count.
            if record.is_finished("masks"):
                raise VggsError(f"{root} has changed since training")
            log.warning(f"cannot tell whether {root} has changed since training")
    loaded = load_source(source, settings, with_priors)
    scene = (
        loaded if isinstance(loaded, Scene) else placed_scene(loaded, read_settled(folder.scene).placement)
    )
    return with_run_cameras(scene.views + scene.test_views, folder.read_cameras())
