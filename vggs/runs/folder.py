"""The files of a run folder. docs/run-folder.md describes the format."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from vggs.arguments import Settings
from vggs.scene.camera import Camera, Frame
from vggs.utils.errors import VggsError
from vggs.utils.files import read_json, reading, write_json, write_text

FORMAT_VERSION = 1
_INTRINSICS = ("width", "height", "fx", "fy", "cx", "cy")


@dataclass(frozen=True)
class RunCamera:
    name: str
    camera: Camera
    """In the user's frame, at the photo's size."""
    render_size: tuple[int, int]
    """Width and height in training."""
    held_out: bool = False


@dataclass(frozen=True)
class Rig:
    """The contents of cameras.json."""

    cameras: list[RunCamera]
    frame: Frame
    bounds: np.ndarray | None
    """In the normalised frame."""

    def for_rendering(self, held_out: bool = False) -> dict[str, Camera]:
        """In the normalised frame, at the training size."""
        chosen = [each for each in self.cameras if each.held_out == held_out]
        return {
            each.name: self.frame.camera_from_user(each.camera).resized(*each.render_size) for each in chosen
        }


class RunFolder:
    """Nothing in it names its own place, so it can be moved."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.progress = self.path / "progress.json"
        self.cameras = self.path / "cameras.json"
        self.metrics = self.path / "metrics.json"
        self.scene = self.path / "scene"
        self.surfaces = self.path / "surfaces.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.point_clouds = self.path / "point_cloud"
        self.raw_mesh = self.path / "mesh" / "tsdf_fusion.ply"
        self.mesh = self.path / "mesh" / "tsdf_fusion_post.ply"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"

    def renders(self, held_out: bool) -> Path:
        return self.path / ("test" if held_out else "train")

    def mask(self, name: str) -> Path:
        return self.scene / "mask" / f"{name}.png"

    def results(self) -> list[Path]:
        """Everything that the stages write."""
        files = [self.metrics, self.cameras, self.surfaces, self.checkpoint, self.report]
        return [
            *files,
            self.scene,
            self.point_clouds,
            self.mesh.parent,
            self.tensorboard,
            *map(self.renders, (False, True)),
        ]

    def point_cloud(self, iteration: int) -> Path:
        return self.point_clouds / f"iteration_{iteration}" / "point_cloud.ply"

    def find_iteration(self, iteration: int = -1) -> int:
        """`iteration` if its Gaussians were saved; for -1, the latest that were."""
        folders = (path.parent.name for path in self.point_clouds.glob("*/point_cloud.ply"))
        saved = sorted(int(match[1]) for name in folders if (match := re.fullmatch(r"iteration_(\d+)", name)))
        if not saved:
            raise VggsError(f"{self.point_clouds} holds no iteration_N/point_cloud.ply: train first")
        if iteration >= 0 and iteration not in saved:
            raise VggsError(f"{self.point_cloud(iteration)} is missing; saved: {', '.join(map(str, saved))}")
        return saved[-1] if iteration < 0 else iteration

    def read_config(self) -> dict[str, Any]:
        """The run's settings, by flag."""
        with reading(self.config, yaml.YAMLError):
            stored = yaml.safe_load(self.config.read_bytes())
        version = stored.pop("format_version", None) if isinstance(stored, dict) else None
        if version is None:
            raise VggsError(f"{self.config} has no format_version, so {self.path} is not a run folder")
        if version != FORMAT_VERSION:
            raise VggsError(
                f"{self.config} has format {version}; this VGGS reads format {FORMAT_VERSION}: upgrade it"
            )
        return stored

    def write_config(self, settings: Settings) -> None:
        values = {
            key: value for key, value in settings.flat().items() if key not in ("model_path", "overwrite")
        }
        values["source_path"] = str(Path(settings.model.source_path).resolve())
        content = {"format_version": FORMAT_VERSION, "preset": settings.preset, **values}
        write_text(self.config, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))

    def read_rig(self) -> Rig:
        stored = read_json(self.cameras)
        with reading(self.cameras, TypeError):
            frame = Frame(tuple(stored["normalization"]["origin"]), float(stored["normalization"]["scale"]))
            cameras = [
                RunCamera(
                    each["name"],
                    Camera(
                        **{key: each[key] for key in _INTRINSICS},
                        world_to_camera=np.reshape(each["world_to_camera"], (4, 4)),
                    ),
                    (each["render_width"], each["render_height"]),
                    each["held_out"],
                )
                for each in stored["cameras"]
            ]
            return Rig(
                cameras, frame, None if stored["bounds"] is None else frame.from_user(stored["bounds"])
            )

    def write_rig(self, rig: Rig) -> None:
        cameras = [
            {
                "name": each.name,
                "held_out": each.held_out,
                **{key: np.asarray(getattr(each.camera, key)).item() for key in _INTRINSICS},
                "world_to_camera": each.camera.world_to_camera.tolist(),
                "render_width": each.render_size[0],
                "render_height": each.render_size[1],
            }
            for each in rig.cameras
        ]
        normalization = {"origin": list(map(float, rig.frame.origin)), "scale": float(rig.frame.scale)}
        bounds = None if rig.bounds is None else rig.frame.to_user(rig.bounds).tolist()
        write_json(self.cameras, {"normalization": normalization, "bounds": bounds, "cameras": cameras})

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.metrics) if self.metrics.exists() else {}

    def read_progress(self) -> dict[str, Any]:
        return read_json(self.progress) if self.progress.exists() else {}

    def note_progress(self, **facts: Any) -> None:
        write_json(self.progress, self.read_progress() | facts)
