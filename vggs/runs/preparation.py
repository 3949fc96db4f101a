"""The stages from -s to a scene that can be trained: frames, the network, cameras and priors."""

from dataclasses import dataclass, replace

import numpy as np

from vggs.arguments import Settings
from vggs.cameras.placement_files import read_settled, write_settled
from vggs.cameras.settling import Settled, placed_scene, settle_cameras
from vggs.priors.completion import complete_priors
from vggs.priors.network import require_files, run_network, with_network_priors
from vggs.runs.fingerprints import digest
from vggs.runs.folder import RunFolder
from vggs.runs.prior_arrays import read_priors, write_priors
from vggs.runs.recipe import Recipe, network_inputs
from vggs.runs.run import Run
from vggs.runs.sources import load_source, source_of
from vggs.scene.loading import hold_out_views
from vggs.scene.normalization import normalize
from vggs.scene.prior_checks import check_prior
from vggs.scene.source import Source
from vggs.scene.video import find_video, pick_frames
from vggs.scene.views import Photo, Scene, View


@dataclass(frozen=True, eq=False)
class Prepared:
    scene: Scene
    """In the normalised frame."""
    settled: Settled
    recipe: Recipe
    """As it was given, and with whether the network had a part."""

    @property
    def prior_source(self) -> str:
        """files, vggt or stereo, or several of them joined by +."""
        return "+".join(sorted({view.prior.origin if view.prior else "stereo" for view in self.scene.views}))


def prepare(run: Run, settings: Settings, recipe: Recipe) -> Prepared:
    source = source_of(settings)
    if video := find_video(source):
        run.ensure("frames", recipe.frames, lambda into: pick_frames(video, into.frames, settings.scene))
        source = run.record.files("frames")
    else:
        run.record.discard("frames")
    with run.timed("load"):
        loaded = load_source(source, settings)

    guess = _network_stage(run, loaded, settings)
    recipe = replace(
        recipe,
        **{
            stage: getattr(recipe, stage) | {"network": bool(guess)}
            for stage in ("cameras", "priors", "surfaces")
        },
    )
    loaded = with_network_priors(loaded, guess, settings.optimization.depth_conf_thrsh)
    run.ensure(
        "cameras",
        recipe.cameras,
        lambda into: write_settled(into.scene, settle_cameras(loaded, guess or None, settings)),
    )
    settled = read_settled(run.folder.scene)
    scene = normalize(_placed(loaded, settled, source, settings), settings.scene)

    if settings.matching.dense_calibration:
        run.record.discard("priors")
        return Prepared(scene, settled, recipe)
    run.ensure(
        "priors",
        recipe.priors,
        lambda into: write_priors(into.priors, complete_priors(scene, settings, run.device)),
    )
    made = read_priors(run.folder.priors)[0]
    views = [replace(view, prior=made.get(view.name, view.prior)) for view in scene.views]
    return Prepared(replace(scene, views=views), settled, recipe)


def _network_stage(run: Run, loaded: Scene | list[Photo], settings: Settings) -> list[View]:
    """It depends on the photos alone, so that a changed mask, camera or reader does not repeat it."""
    photos = loaded.views if isinstance(loaded, Scene) else loaded
    inputs = network_inputs(settings) | {
        "photos": digest(
            np.ascontiguousarray(each)
            for photo in photos
            for each in (photo.image, photo.alpha)
            if each is not None
        ),
        "names": [photo.name for photo in photos],
        "is needed": not isinstance(loaded, Scene) or not all(photo.prior for photo in photos),
    }

    def compute(into: RunFolder) -> None:
        views = run_network(loaded, settings.priors, run.device)
        priors = {view.name: view.prior for view in views if view.prior}
        write_priors(into.network, priors, {view.name: view.camera for view in views})

    require_files(loaded, settings.priors)
    run.ensure("network", inputs, compute)
    if not run.record.files("network"):
        return []
    priors, cameras = read_priors(run.folder.network)
    return [View(photo.name, cameras[photo.name], photo.image, prior=priors[photo.name]) for photo in photos]


def _placed(loaded: Scene | list[Photo], settled: Settled, source: Source, settings: Settings) -> Scene:
    scene = placed_scene(loaded, settled.placement)
    if isinstance(loaded, Scene):
        return scene
    # Loading does these for a scene that has cameras.
    views = [check_prior(view, scene.points, settings.optimization.depth_conf_thrsh) for view in scene.views]
    scene = hold_out_views(replace(scene, views=views), source, settings.model.eval)
    require_files(scene, settings.priors)
    return scene
