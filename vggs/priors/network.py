"""The network stage: VGGT's cameras and depth, for photos that need either."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from vggs.arguments.priors import PriorParams
from vggs.priors.weights import WeightsUnavailable, find_weights
from vggs.scene.pictures import over_white
from vggs.scene.prior_checks import RELIABLE_CONFIDENCE, check_prior
from vggs.scene.views import Photo, Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

if TYPE_CHECKING:
    import torch


def _needing_priors(loaded: Scene | list[Photo]) -> Sequence[View | Photo]:
    return loaded.views if isinstance(loaded, Scene) else loaded


def require_files(loaded: Scene | list[Photo], params: PriorParams) -> None:
    views = _needing_priors(loaded)
    lacking = [view.name for view in views if view.prior is None]
    if lacking and params.prior == "files":
        raise VggsError(
            f"--prior files needs a usable depth_vggt/{lacking[0]}_pred.npy ({len(lacking)} of "
            f"{len(views)} views lack theirs); --prior auto computes what is missing"
        )


def run_network(loaded: Scene | list[Photo], params: PriorParams, device: "torch.device") -> list[View]:
    """The photos with VGGT's cameras and priors; none if it is not needed or cannot be had."""
    require_files(loaded, params)
    views = _needing_priors(loaded)
    if params.prior == "stereo" or (isinstance(loaded, Scene) and all(view.prior for view in views)):
        return []
    try:
        weights = find_weights(params.vggt_weights, "model.safetensors", "--vggt_weights")
    except WeightsUnavailable as error:
        if params.prior == "vggt":
            raise
        log.warning(f"going on without VGGT, by stereo matching: {error}")
        return []
    from vggs.priors.vggt.inference import predict

    images = [over_white(view.image, view.alpha) for view in views]
    priors, cameras = predict(images, weights, params.vggt_size, device)
    return [
        View(view.name, camera, view.image, prior=replace(prior, origin="vggt"))
        for view, camera, prior in zip(views, cameras, priors, strict=True)
    ]


def with_network_priors(
    loaded: Scene | list[Photo], guess: Sequence[View], tau: float = RELIABLE_CONFIDENCE
) -> Scene | list[Photo]:
    """Each photo that has no prior of its own gets the network's.

    A scene's new priors are checked as files are. Photos alone need `check_prior` once they have cameras.
    """
    priors = {view.name: view.prior for view in guess}
    if isinstance(loaded, Scene):
        views = [
            view
            if view.prior
            else check_prior(replace(view, prior=priors.get(view.name)), loaded.points, tau)
            for view in loaded.views
        ]
        return replace(loaded, views=views)
    return [replace(photo, prior=photo.prior or priors.get(photo.name)) for photo in loaded]
