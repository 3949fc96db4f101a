"""From what was loaded to a scene that can be trained: cameras, points, and a prior for every view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vggs.arguments import Settings
from vggs.priors.cameras.placement import Placement
from vggs.priors.store import Computed, stored
from vggs.priors.weights import WeightsUnavailable, find_weights
from vggs.scene.lens import undistort
from vggs.scene.loading import hold_out_views
from vggs.scene.names import some_of
from vggs.scene.normalization import normalize
from vggs.scene.prior_checks import check_prior
from vggs.scene.views import Photo, Prior, Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Prepared:
    scene: Scene
    """In the normalised frame. Every training view has a prior with normals."""
    prior_source: str
    """files, vggt or stereo; files+vggt or files+stereo where only some views had files."""
    cameras_source: str
    """given, refined (given, then bundle-adjusted), vggt or colmap. The last two have an arbitrary scale."""


def prepare_scene(
    loaded: Scene | list[Photo], settings: Settings, device: "torch.device", cache: Path | None = None
) -> Prepared:
    """Whatever has to be computed is kept under `cache`, and taken from there by a later call."""
    return _Preparation(settings, device, cache).run(loaded)


@dataclass
class _Preparation:
    settings: Settings
    device: "torch.device"
    cache: Path | None

    def run(self, loaded: Scene | list[Photo]) -> Prepared:
        if isinstance(loaded, Scene):
            self.require_files(loaded.views)
            scene, found = self.complete(loaded)
        else:
            self.require_files(loaded)
            found = stored(self.cache, "cameras", lambda: self.place(loaded))
            scene = self.scene_of_photos(loaded, found)
            self.require_files(scene.views)
        scene = normalize(scene, self.settings.scene)

        has_normals = all(view.prior and view.prior.normal is not None for view in scene.views)
        if has_normals and all(map(self.keeps_file, scene.views)):
            return Prepared(scene, "files", found.source)
        made = stored(self.cache, "priors", lambda: self.make_priors(scene, set(found.priors)))
        views = [replace(view, prior=made.priors.get(view.name, view.prior)) for view in scene.views]
        return Prepared(replace(scene, views=views), made.source, found.source)

    def keeps_file(self, view: View | Photo) -> bool:
        return view.prior is not None and self.settings.priors.prior in ("auto", "files")

    def require_files(self, views: Sequence[View | Photo]) -> None:
        lacking = [view.name for view in views if view.prior is None]
        if lacking and self.settings.priors.prior == "files":
            raise VggsError(
                f"--prior files needs a usable depth_vggt/{lacking[0]}_pred.npy ({len(lacking)} of "
                f"{len(views)} views lack theirs); --prior auto computes what is missing"
            )

    @cached_property
    def vggt_weights(self) -> Path | None:
        """None if VGGT is not wanted, or if it cannot be had and was not insisted on."""
        params = self.settings.priors
        if params.prior == "stereo":
            return None
        try:
            return find_weights(
                params.vggt_weights, "model.safetensors", "--vggt_weights", params.hub_timeout
            )
        except WeightsUnavailable as error:
            if params.prior == "vggt":
                raise
            log.warning(f"going on without VGGT, by stereo matching: {error}")
            return None

    def run_vggt(self, views: Sequence[View | Photo]) -> list[View] | None:
        """The photos with VGGT's cameras and priors."""
        if self.vggt_weights is None:
            return None
        from vggs.priors.vggt.inference import predict

        images = [view.image for view in views]
        priors, cameras = predict(images, self.vggt_weights, self.settings.priors.vggt_size, self.device)
        return [
            View(view.name, camera, view.image, prior=prior)
            for view, camera, prior in zip(views, cameras, priors, strict=True)
        ]

    def place(self, photos: list[Photo]) -> Computed:
        from vggs.priors.cameras.finding import find_cameras

        guess = self.run_vggt(photos)
        placement, source = find_cameras(photos, guess, self.settings.priors, self.settings.model.seed)
        wanted = {photo.name for photo in photos if not self.keeps_file(photo)}
        priors = {view.name: view.prior for view in guess or [] if view.prior and view.name in wanted}
        return Computed(source, placement, priors)

    def scene_of_photos(self, photos: list[Photo], found: Computed) -> Scene:
        from vggs.priors.cameras.colmap import radial_lens

        placement, views = found.placement, []
        for photo in photos:
            if camera := placement.cameras.get(photo.name):
                view = View(
                    photo.name, camera, photo.image, photo.mask, found.priors.get(photo.name, photo.prior)
                )
                view = undistort(view, radial_lens(camera, placement.radial.get(photo.name, 0.0)))
                views.append(view if photo.name in found.priors else check_prior(view, placement.points))
        scene, model = Scene(views, placement.points, placement.colors), self.settings.model
        return hold_out_views(scene, Path(model.source_path)) if model.eval else scene

    def complete(self, scene: Scene) -> tuple[Scene, Computed]:
        """The scene with refined cameras if they were asked for, and with points if it had too few."""
        params, seed = self.settings.priors, self.settings.model.seed
        if not params.refine_cameras and len(scene.points) >= params.min_points:
            return scene, Computed("given")

        def compute() -> Computed:
            from vggs.priors.cameras.refinement import refine_cameras, triangulate

            if params.refine_cameras:
                placement = refine_cameras(scene.views + scene.test_views, params, seed)
                return Computed("refined" if placement.cameras else "given", placement)
            return Computed("given", triangulate(scene.views, params))

        found = stored(self.cache, "cameras", compute)
        return with_placement(scene, found.placement), found

    def make_priors(self, scene: Scene, from_vggt: set[str]) -> Computed:
        """Priors for the views that need one or lack normals. `from_vggt` got theirs with their cameras."""
        from vggs.priors.normals import add_normals

        sources = {view.name: "files" for view in scene.views if self.keeps_file(view)}
        sources |= {view.name: "vggt" for view in scene.views if view.name in from_vggt}
        priors = {view.name: view.prior for view in scene.views if view.prior and view.name in sources}
        if len(priors) < len(scene.views):
            source, estimates = self.estimate_depth(scene)
            lacking = {v.name: p for v, p in zip(scene.views, estimates, strict=True) if v.name not in priors}
            if priors:
                log.warning(f"no prior files for {some_of(list(lacking))}: their depth comes from {source}")
            priors |= lacking
            sources |= dict.fromkeys(lacking, source)
        priors = add_normals(scene, priors, self.settings.priors)
        new = {view.name: priors[view.name] for view in scene.views if priors[view.name] is not view.prior}
        return Computed("+".join(sorted(set(sources.values()))), priors=new)

    def estimate_depth(self, scene: Scene) -> tuple[str, list[Prior]]:
        if guess := self.run_vggt(scene.views):
            return "vggt", [view.prior for view in guess if view.prior]
        from vggs.priors.stereo import stereo_priors

        return "stereo", stereo_priors(scene, self.settings.matching, self.device)


def with_placement(scene: Scene, placement: Placement) -> Scene:
    """The scene with the placement's cameras and points. Its own points stay only if no camera moved."""

    def placed(views: list[View]) -> list[View]:
        return [replace(view, camera=placement.cameras.get(view.name, view.camera)) for view in views]

    kept = 0 if placement.cameras else len(scene.points)
    return replace(
        scene,
        views=placed(scene.views),
        test_views=placed(scene.test_views),
        points=np.concatenate([scene.points[:kept], placement.points]),
        colors=np.concatenate([scene.colors[:kept], placement.colors]),
    )
