"""Which runs a sweep consists of, and where each goes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from vggs.arguments import Settings
from vggs.arguments.resolve import ConfigLoader, resolve_settings
from vggs.runs.folder import RunFolder
from vggs.scene.names import VIDEO_SUFFIXES
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

Variants = dict[str, dict[str, Any]]
"""Settings that depart from those common to a sweep, under a name."""


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    variant: str
    scene: str
    settings: Settings

    @property
    def source(self) -> Path:
        return Path(self.settings.model.source_path)

    @property
    def folder(self) -> Path:
        return Path(self.settings.model.model_path)

    @property
    def mesh(self) -> Path:
        return RunFolder(self.folder).mesh

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    @property
    def score_folder(self) -> Path:
        return self.folder.with_suffix(".score")

    def __str__(self) -> str:
        return f"{self.variant}/{self.scene}/{self.folder.name}"


@dataclass(frozen=True)
class Outcome:
    """A run's figures, or why it has none."""

    figures: dict[str, float]
    error: str = ""
    warnings: Sequence[str] = ()


def read_variants(path: Path) -> Variants:
    with reading(path, yaml.YAMLError):
        content = yaml.load(path.read_bytes(), ConfigLoader)
        if not isinstance(content, dict) or not all(isinstance(v, dict | None) for v in content.values()):
            raise ValueError("it must hold lines of the form 'name: {setting: value, ...}'")
    return {str(name): values or {} for name, values in content.items()}


def parse_pairs(words: Sequence[str]) -> dict[str, str]:
    """Words of the form key=value."""
    for word in words:
        if "=" not in word:
            raise VggsError(f"expected key=value, not {word!r}")
    return dict(word.split("=", 1) for word in words)


def plan_trials(
    scenes: Sequence[Path],
    variants: Variants,
    seeds: Sequence[int],
    output: Path,
    common: Mapping[str, Any],
    config: str | Path | None = None,
) -> list[Trial]:
    """Every combination, in output/VARIANT/SCENE/seed_N. A variant beats `common`, which beats `config`.

    Without variants there is one, named after the preset. Without seeds there is the one of the settings.
    """
    named_scenes, output = _name_scenes(scenes), output.absolute()
    for scene in named_scenes.values():
        if output.resolve().is_relative_to(scene.resolve()):
            raise VggsError(f"{output} is inside the scene {scene}; give -m a folder outside it")
    shared = resolve_settings(common, config)
    trials = []
    for variant, values in (variants or {shared.preset: {}}).items():
        if not re.fullmatch(r"\w[\w.+-]*", variant):
            raise VggsError(f"the variant {variant!r} names a folder: use letters, digits and _ . + -")
        if taken := {"source_path", "model_path", "seed"} & values.keys():
            raise VggsError(f"the variant {variant} cannot set {min(taken)}, which the sweep chooses")
        for name, scene in named_scenes.items():
            for seed in dict.fromkeys(seeds or [shared.model.seed]):
                folder = output / variant / name / f"seed_{seed}"
                place = {"source_path": scene, "model_path": folder, "seed": seed}
                trials.append(Trial(variant, name, resolve_settings({**common, **values, **place}, config)))
    return trials


def _name_scenes(scenes: Sequence[Path]) -> dict[str, Path]:
    """Each scene under its folder's name, or as many of its parents' names as tell it from the others."""
    paths = list(dict.fromkeys(Path(os.path.normpath(scene.absolute())) for scene in scenes))
    for path in paths:
        if not (path.is_dir() or (path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES)):
            raise VggsError(f"the scene {path} is not a folder or a video")
    # scan24/dense is the scene scan24.
    parts = [(path.parent if path.name == "dense" else path).parts[1:] for path in paths]
    named: dict[str, Path] = {}
    for path, own in zip(paths, parts, strict=True):
        length = 1
        while length < len(own) and sum(other[-length:] == own[-length:] for other in parts) > 1:
            length += 1
        name = "_".join(own[-length:])
        if named.setdefault(name, path) != path:
            raise VggsError(f"the scenes {named[name]} and {path} would share the name {name}; give one")
    return named
