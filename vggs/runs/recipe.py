"""What each stage's result depends on. A stage is redone when its own inputs change, and no sooner."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vggs.arguments import Settings
from vggs.arguments.resolve import preset_values
from vggs.runs.fingerprints import code_fingerprint
from vggs.runs.record import Inputs

INPUT_FILES, ADDED_CODE = "the input files", "the added losses and other extensions"
"""Keys of `Inputs` that are no settings. They are worded for the message that names what differs."""
_NETWORK_SETTINGS = ("prior", "vggt_weights", "vggt_size")
"""The prior settings that act before the cameras are settled."""


def _as_stored(values: Mapping[str, Any]) -> Inputs:
    return json.loads(json.dumps(values))


def _weights_stamp(source: str) -> list[int] | None:
    """A network's weights are too large to digest at every start."""
    path = Path(source).expanduser()
    files = (
        [path]
        if path.is_file()
        else sorted(path.glob("model.safetensors")) + sorted(path.glob("onnx/model.onnx"))
    )
    return [number for file in files for number in (file.stat().st_size, file.stat().st_mtime_ns)] or None


def network_inputs(settings: Settings) -> Inputs:
    """All but the photos themselves."""
    values = settings.flat("priors")
    return {key: values[key] for key in _NETWORK_SETTINGS} | {
        "VGGT's weights": _weights_stamp(settings.priors.vggt_weights),
        "the source code of VGGT": code_fingerprint(
            "vggs.priors.vggt.inference", alone="vggs.priors.network"
        ),
    }


def mesh_inputs(settings: Settings, iteration: int) -> Inputs:
    """All but the training, which marks the mesh as stale by itself."""
    code = code_fingerprint("vggs.meshing.extract", "vggs.meshing.rendered_depth", "vggs.meshing.formats")
    return _as_stored({"iteration": iteration, **settings.flat("mesh"), "the source code of meshing": code})


@dataclass(frozen=True)
class Recipe:
    """The inputs of the stages up to training. Each includes those of the stage before it."""

    frames: Inputs
    cameras: Inputs
    priors: Inputs
    surfaces: Inputs
    training: Inputs

    @classmethod
    def of(cls, settings: Settings, input_files: str, added_code: str) -> "Recipe":
        """The last two are fingerprints."""
        model = settings.flat("model")
        del model["source_path"], model["model_path"], model["photos"]
        frames = settings.flat("scene") | {
            INPUT_FILES: input_files,
            "the source code that reads scenes": code_fingerprint("vggs.scene.loading", "vggs.scene.video"),
        }
        cameras = frames | network_inputs(settings) | settings.flat("cameras")
        cameras |= {"eval": model["eval"], "seed": model["seed"]}
        cameras["the source code of the cameras"] = code_fingerprint(
            "vggs.cameras.settling", "vggs.verdict.revising"
        )
        priors = cameras | settings.flat("priors", "matching")
        priors["Metric3D's weights"] = _weights_stamp(settings.priors.metric3d_weights)
        priors["the source code of the priors"] = code_fingerprint(
            "vggs.priors.completion", "vggs.scene.normalization"
        )
        surfaces = priors | {"the source code of the surfaces": code_fingerprint("vggs.surfaces.calibration")}
        training = surfaces | model | settings.flat("optimization") | {ADDED_CODE: added_code}
        training["the source code of training"] = code_fingerprint(
            "vggs.training.loop",
            "vggs.training.start",
            "vggs.training.surface_start",
            "vggs.priors.points",
            alone="vggs.runs.training_stage",
        )
        return cls(*map(_as_stored, (frames, cameras, priors, surfaces, training)))


def differences(stored: Inputs, wanted: Inputs, preset: str) -> list[str]:
    """A setting that only one side knows differs only if it is wanted at an unusual value."""
    usual = _as_stored(preset_values(preset))
    return [key for key in wanted if stored.get(key, usual.get(key)) != wanted[key]]
