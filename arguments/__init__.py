"""Every hyperparameter, once, with the paper's value. Each field is a flat flag and a config key."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any

from vggs.arguments.cameras import CameraParams
from vggs.arguments.matching import MatchingParams
from vggs.arguments.meshing import MeshParams
from vggs.arguments.model import ModelParams, RuntimeParams
from vggs.arguments.optimization import OptimizationParams
from vggs.arguments.priors import PriorParams
from vggs.arguments.scene import SceneParams


@dataclass(frozen=True)
class Settings:
    preset: str = "paper"
    given: frozenset[str] = field(default=frozenset(), compare=False)
    """The settings that a flag or a config file named."""
    model: ModelParams = field(default_factory=ModelParams)
    runtime: RuntimeParams = field(default_factory=RuntimeParams)
    scene: SceneParams = field(default_factory=SceneParams)
    cameras: CameraParams = field(default_factory=CameraParams)
    priors: PriorParams = field(default_factory=PriorParams)
    matching: MatchingParams = field(default_factory=MatchingParams)
    optimization: OptimizationParams = field(default_factory=OptimizationParams)
    mesh: MeshParams = field(default_factory=MeshParams)

    def flat(self, *groups: str) -> dict[str, Any]:
        """The values of the named groups, or of all, by flag."""
        return {key: value for name in groups or GROUPS for key, value in asdict(getattr(self, name)).items()}


GROUPS: dict[str, Any] = {group.name: group.type for group in fields(Settings) if is_dataclass(group.type)}
"""The dataclass of each group, by name."""
