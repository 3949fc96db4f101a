"""A finished run, as the Python API gives it."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vggs.arguments import Settings
from vggs.arguments.export import ExportParams
from vggs.arguments.resolve import resolve_settings, stored_settings
from vggs.export.request import check_export, needs_photos
from vggs.meshing.formats import load_mesh
from vggs.meshing.mesh import Mesh
from vggs.runs.claiming import is_half_replaced, locked
from vggs.runs.folder import RunFolder
from vggs.runs.record import Record
from vggs.runs.sources import source_files
from vggs.runs.trained import reload_views
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians
from vggs.scene.views import View
from vggs.utils.devices import choose_device, explain_failures
from vggs.utils.errors import VggsError
from vggs.utils.log import log

if TYPE_CHECKING:
    from vggs.export.writing import Exported


class Reconstruction:
    """A run folder's results, in the input's frame and units. Each is read when it is first used."""

    def __init__(self, folder: Path | str, source_path: Path | str | None = None) -> None:
        """`source_path` names the photos' new place, if they have moved."""
        self.folder, self._files, self._source_path = Path(folder), RunFolder(folder), source_path
        if is_half_replaced(self._files):
            with locked(self._files):
                pass
        self._files.read_config()

    @cached_property
    def settings(self) -> Settings:
        moved = {"source_path": self._source_path} if self._source_path else {}
        return resolve_settings(
            moved | {"model_path": self.folder}, base=stored_settings(self._files.read_config())
        )

    @cached_property
    def mesh(self) -> Mesh:
        return load_mesh(self._files.mesh)

    @cached_property
    def gaussians(self) -> Gaussians:
        return load_gaussians(self._files.point_cloud(self._files.find_iteration()))

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        return {each.name: each.camera for each in self._files.read_cameras().cameras}

    @cached_property
    def held_out(self) -> list[str]:
        """The names among `cameras` that were not trained on."""
        return [each.name for each in self._files.read_cameras().cameras if each.held_out]

    @cached_property
    def views(self) -> list[View]:
        """The training views, undistorted and at full size, read again from the photos."""
        try:
            views = reload_views(Record(self._files), self.settings)
        except VggsError as error:
            raise VggsError(f"the run's photos are needed (-s names their new place): {error}") from error
        return [view for name, view in views.items() if name not in self.held_out]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self._files.read_metrics()

    def export(self, file: Path | str, *, device: str = "auto", **options: Any) -> "Exported":
        """Do what `vggs export` does. `options` are the fields of `ExportParams`."""
        from vggs.export.writing import export

        if unknown := options.keys() - ExportParams.__dataclass_fields__.keys():
            raise VggsError(f"export has no option {min(unknown)}")
        path, params = Path(file), ExportParams(**options)
        check_export(path, params, files_to_keep(self.settings))
        if self.metrics.get("verdict", "good") != "good":
            log.warning(f"verdict: {self.metrics['verdict_details']['sentence']}")
        with explain_failures():
            return export(
                path,
                params,
                self.mesh,
                [camera for name, camera in self.cameras.items() if name not in self.held_out],
                self.views if needs_photos(path, params) else (),
                self.gaussians if params.splats else None,
                choose_device(device) if params.splats else "cpu",
            )


def files_to_keep(settings: Settings) -> list[Path]:
    """The input and the run's own files and folders, which an export must not write to."""
    folder, inputs = RunFolder(settings.model.model_path), []
    with suppress(VggsError):  # The photos may have moved.
        inputs = source_files(settings)
    meshes = [folder.raw_mesh, *(folder.mesh.with_suffix(suffix) for suffix in (".ply", ".obj", ".glb"))]
    return [*inputs, *meshes, *(path for path in folder.subfolders() if path != folder.mesh.parent)]
