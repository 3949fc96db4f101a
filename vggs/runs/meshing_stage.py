"""From a run's Gaussians and surfaces to its mesh files."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from vggs.arguments import Settings
from vggs.cameras.upright import up_direction
from vggs.gaussian_renderer import render
from vggs.meshing.extract import DepthMap, Mesh, extract_mesh
from vggs.meshing.formats import save_mesh
from vggs.meshing.rendered_depth import corrected_depth
from vggs.runs.recipe import mesh_inputs
from vggs.runs.run import Run
from vggs.runs.trained import Trained
from vggs.scene.camera import Camera
from vggs.scene.pictures import resize_mask
from vggs.utils.log import log


def _depth_map(trained: Trained, index: int, camera: Camera, settings: Settings) -> DepthMap:
    params = settings.optimization
    if not trained.surfaces:
        rendering = render(camera, trained.gaussians, params.near_plane)
        return DepthMap(camera, rendering.depth.clone(), rendering.color.clamp(0, 1))
    surface = trained.surfaces[index]
    depth = surface.depth
    if trained.iteration:
        rendered = render(surface.camera, trained.gaussians, params.near_plane).depth
        depth = corrected_depth(depth, rendered, camera, params.surface_tolerance)
    return DepthMap(surface.camera, depth, trained.surfaces.color(index), weight=surface.weight)


def depth_maps(trained: Trained, masks: Mapping[str, np.ndarray], settings: Settings) -> list[DepthMap]:
    """The training views' final depth: at the size of their surfaces, if they have any."""
    maps = []
    for index, (name, camera) in enumerate(trained.cameras.for_rendering().items()):
        view = _depth_map(trained, index, camera, settings)
        if name in masks:
            mask = resize_mask(masks[name], (view.camera.width, view.camera.height))
            view = replace(view, mask=torch.tensor(mask, device=view.depth.device))
        maps.append(view)
    return maps


def is_meshed(run: Run, settings: Settings) -> bool:
    """The raw mesh may have been removed to save space."""
    needed = [path for path in run.record.files("mesh") if path != run.folder.raw_mesh or path.exists()]
    return run.record.is_done("mesh", mesh_inputs(settings, settings.optimization.iterations), needed)


def make_mesh(run: Run, trained: Trained, maps: list[DepthMap], settings: Settings) -> Mesh:
    cameras = trained.cameras
    with run.timed("mesh"):
        raw, clean = extract_mesh(maps, settings.mesh, cameras.frame, cameras.bounds)
    run.record.mark_stale("report")
    with run.timed("save mesh"), run.record.writing("mesh", mesh_inputs(settings, trained.iteration)) as into:
        save_mesh(raw, into.raw_mesh)
        save_mesh(clean, into.mesh)
        for suffix in settings.mesh.mesh_formats:
            up = up_direction([each.camera for each in cameras.cameras], clean.vertices)
            save_mesh(clean, into.mesh.with_suffix(f".{suffix}"), up=up)
    run.save_metrics(vertices=len(clean.vertices), triangles=len(clean.faces))
    log.info(f"wrote {run.folder.mesh} ({len(clean.faces):,} triangles)")
    return clean
