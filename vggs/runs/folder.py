"""The files of a run folder. docs/run-folder.md describes the format."""

import os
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

FORMAT_VERSION = 2
"""What is written. Every earlier version is read too."""
_INTRINSICS = ("width", "height", "fx", "fy", "cx", "cy")
"""The keys of a camera in cameras.json that are fields of `Camera`."""


@dataclass(frozen=True)
class RunCamera:
    name: str
    camera: Camera
    """In the user's frame, at the photo's size."""
    render_size: tuple[int, int]
    """Width and height in training."""
    held_out: bool = False


@dataclass(frozen=True)
class RunCameras:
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
        self.frames = self.path / "frames"
        self.scene = self.path / "scene"
        self.network = self.scene / "network.npz"
        self.priors = self.scene / "priors.npz"
        self.surfaces = self.path / "surfaces.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.point_clouds = self.path / "point_cloud"
        self.raw_mesh = self.path / "mesh" / "tsdf_fusion.ply"
        self.mesh = self.path / "mesh" / "tsdf_fusion_post.ply"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.replacement = self.path / "replacement"

    def renders(self, held_out: bool) -> Path:
        return self.path / ("test" if held_out else "train")

    def mask(self, name: str) -> Path:
        return self.scene / "mask" / f"{name}.png"

    def subfolders(self) -> list[Path]:
        """Those that stages write into."""
        results = [self.point_clouds, self.mesh.parent, self.tensorboard, *map(self.renders, (False, True))]
        return [self.frames, self.scene, self.replacement, *results]

    def has_result(self) -> bool:
        """Whether it holds anything that training or meshing made."""
        files = [self.checkpoint, self.raw_mesh, *self.mesh.parent.glob(f"{self.mesh.stem}.*")]
        return any(path.exists() for path in files) or bool(self.saved_iterations())

    def point_cloud(self, iteration: int) -> Path:
        return self.point_clouds / f"iteration_{iteration}" / "point_cloud.ply"

    def saved_iterations(self) -> list[int]:
        folders = (path.parent.name for path in self.point_clouds.glob("*/point_cloud.ply"))
        return sorted(int(match[1]) for name in folders if (match := re.fullmatch(r"iteration_(\d+)", name)))

    def find_iteration(self, iteration: int = -1) -> int:
        """`iteration` if its Gaussians were saved; for -1, the last step, or the latest that was saved."""
        saved, last = self.saved_iterations(), self.read_config().get("iterations")
        if iteration < 0 and last is not None and (last in saved or self.read_metrics().get("steps") == last):
            iteration = last
        if not saved:
            raise VggsError(f"{self.point_clouds} holds no iteration_N/point_cloud.ply: train first")
        if iteration >= 0 and iteration not in saved:
            raise VggsError(f"{self.point_cloud(iteration)} is missing; saved: {', '.join(map(str, saved))}")
        return saved[-1] if iteration < 0 else iteration

    def is_from_a_later_release(self) -> bool:
        text = self.config.read_bytes() if self.config.is_file() else b""
        return any(int(each) > FORMAT_VERSION for each in re.findall(rb"format_version: (\d+)", text))

    def read_config(self) -> dict[str, Any]:
        """The run's settings, by flag."""
        with reading(self.config, yaml.YAMLError):
            stored = yaml.safe_load(self.config.read_bytes())
        version = stored.pop("format_version", None) if isinstance(stored, dict) else None
        if version is None:
            raise VggsError(f"{self.config} has no format_version, so {self.path} is not a run folder")
        if version not in range(1, FORMAT_VERSION + 1):
            raise VggsError(
                f"{self.config} has format {version}; this VGGS reads up to {FORMAT_VERSION}: upgrade it"
            )
        return stored

    def write_config(self, settings: Settings) -> None:
        values = {
            key: value for key, value in settings.flat().items() if key not in ("model_path", "overwrite")
        }
        values["source_path"] = os.path.abspath(settings.model.source_path)  # noqa: PTH100
        content = {"format_version": FORMAT_VERSION, "preset": settings.preset, **values}
        write_text(self.config, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))

    def read_cameras(self) -> RunCameras:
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
            return RunCameras(
                cameras, frame, None if stored["bounds"] is None else frame.from_user(stored["bounds"])
            )

    def write_cameras(self, stored: RunCameras) -> None:
        cameras = [
            {
                "name": each.name,
                "held_out": each.held_out,
                **{key: np.asarray(getattr(each.camera, key)).item() for key in _INTRINSICS},
                "world_to_camera": each.camera.world_to_camera.tolist(),
                "render_width": each.render_size[0],
                "render_height": each.render_size[1],
            }
            for each in stored.cameras
        ]
        normalization = {"origin": list(map(float, stored.frame.origin)), "scale": float(stored.frame.scale)}
        bounds = None if stored.bounds is None else stored.frame.to_user(stored.bounds).tolist()
        write_json(self.cameras, {"normalization": normalization, "bounds": bounds, "cameras": cameras})

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.metrics) if self.metrics.exists() else {}
