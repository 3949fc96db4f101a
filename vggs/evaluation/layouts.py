"""Where each benchmark keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path

from vggs.utils.errors import VggsError


@dataclass(frozen=True)
class DtuFiles:
    scenes_folder: Path
    """Holds scanN/cameras.npz."""
    truth_folder: Path
    """Holds Points and ObsMask."""
    scan_id: int

    @property
    def scene(self) -> Path:
        return self.scenes_folder / f"scan{self.scan_id}"

    @property
    def cameras(self) -> Path:
        return self.scene / "cameras.npz"

    @property
    def masks(self) -> Path:
        return self.scene / "mask"

    @property
    def scan(self) -> Path:
        return self.truth_folder / "Points" / "stl" / f"stl{self.scan_id:03d}_total.ply"

    @property
    def observed(self) -> Path:
        return self.truth_folder / "ObsMask" / f"ObsMask{self.scan_id}_10.mat"

    @property
    def plane(self) -> Path:
        return self.truth_folder / "ObsMask" / f"Plane{self.scan_id}.mat"

    def required(self) -> list[Path]:
        return _existing("DTU", self.cameras, self.scan, self.observed, self.plane)


@dataclass(frozen=True)
class TntFiles:
    folder: Path
    """Named after its scene."""

    @property
    def name(self) -> str:
        return folder_name(self.folder)

    @property
    def scan(self) -> Path:
        return self.folder / f"{self.name}.ply"

    @property
    def crop(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def log_to_scan(self) -> Path:
        return self.folder / f"{self.name}_trans.txt"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}_COLMAP_SfM.log"

    def required(self) -> list[Path]:
        return _existing("Tanks and Temples", self.scan, self.crop, self.log_to_scan, self.log)


def folder_name(folder: Path) -> str:
    """The name that the user sees, also for "." and through a link."""
    return Path(os.path.normpath(folder.absolute())).name


def _existing(benchmark: str, *paths: Path) -> list[Path]:
    for path in paths:
        if not path.is_file():
            raise VggsError(f"{path} is missing; scoring needs this file of the {benchmark} download")
    return list(paths)
