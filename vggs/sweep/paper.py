"""The figures that the VGGS paper publishes, and the settings to which each belongs."""

from dataclasses import dataclass

from vggs.arguments import Settings


@dataclass(frozen=True)
class Published:
    metric: str
    """Our name for what the figures measure."""
    figures: dict[tuple[bool, bool, bool], float]
    """By whether L_depth, L_RDC and L_normal are on."""
    note: str

    def figure_for(self, settings: Settings) -> float | None:
        losses = settings.optimization
        used = losses.weight_depth > 0, losses.weight_rdc > 0, losses.weight_normal > 0
        return self.figures.get(used) if settings.preset == "paper" else None


PUBLISHED = {
    "dtu": Published(
        "overall",
        {(False, False, False): 1.51, (True, False, False): 0.96, (True, True, True): 0.91},
        "The paper's figures are not measured here. They are its mean Chamfer distances in mm over 15 scans, "
        "views 22, 25 and 28: baseline 1.51, with L_depth 0.96, full 0.91, full from COLMAP's points 0.95.",
    ),
    "tnt": Published(
        "fscore",
        {(True, False, False): 0.174, (True, True, False): 0.189},
        "The paper's figures are not measured here. They are the F-scores of its ablation, "
        "whose scenes and views may differ from these: 0.174 with L_depth, 0.189 with L_RDC too.",
    ),
}
"""By the value of --score."""
