"""The prior stage: stereo for the views that have no prior, and normals for priors without."""

from typing import TYPE_CHECKING

from vggs.arguments import Settings
from vggs.scene.names import some_of
from vggs.scene.views import Prior, Scene
from vggs.utils.log import log

if TYPE_CHECKING:
    import torch


def complete_priors(scene: Scene, settings: Settings, device: "torch.device") -> dict[str, Prior]:
    """The priors, by view, that had to be made or added to. `scene` is in the normalised frame."""
    priors = {view.name: view.prior for view in scene.views if view.prior}
    if len(priors) < len(scene.views):
        from vggs.priors.stereo import stereo_priors

        matched = zip(scene.views, stereo_priors(scene, settings.matching, device), strict=True)
        lacking = {view.name: prior for view, prior in matched if not view.prior}
        if priors:
            log.warning(f"no prior files for {some_of(list(lacking))}: their depth comes from stereo")
        priors |= lacking
    if any(prior.normal is None for prior in priors.values()):
        from vggs.priors.normals import add_normals

        priors = add_normals(scene, priors, settings.priors)
    return {view.name: priors[view.name] for view in scene.views if priors[view.name] is not view.prior}
