"""From what was loaded to a scene that can be trained: cameras, points, and a prior for every view."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vggs.arguments import Settings
from vggs.cameras.settling import placed_scene, settle_cameras
from vggs.priors.completion import complete_priors
from vggs.priors.network import require_files, run_network, with_network_priors
from vggs.scene.loading import hold_out_views
from vggs.scene.normalization import normalize
from vggs.scene.prior_checks import check_prior
from vggs.scene.views import Photo, Scene

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Prepared:
    scene: Scene
    prior_source: str
    cameras_source: str


def prepare_scene(
    loaded: Scene | list[Photo], settings: Settings, device: "torch.device", cache: Path | None = None
) -> Prepared:
    guess = run_network(loaded, settings.priors, device)
    loaded = with_network_priors(loaded, guess)
    settled = settle_cameras(loaded, guess or None, settings, device)
    scene = placed_scene(loaded, settled.placement)
    if not isinstance(loaded, Scene):
        scene = replace(scene, views=[check_prior(view, scene.points) for view in scene.views])
        scene = hold_out_views(scene, Path(settings.model.source_path)) if settings.model.eval else scene
        require_files(scene, settings.priors)
    scene = normalize(scene, settings.scene)
    made = complete_priors(scene, settings, device)
    views = [replace(view, prior=made.get(view.name, view.prior)) for view in scene.views]
    origins = "+".join(sorted({view.prior.origin for view in views if view.prior}))
    return Prepared(replace(scene, views=views), origins, settled.source)
