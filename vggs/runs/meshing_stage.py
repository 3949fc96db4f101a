"""From a run's Gaussians to its mesh files."""

from dataclasses import replace

import torch

from vggs.gaussian_renderer import render
from vggs.meshing.extract import DepthMap, Mesh, extract_mesh
from vggs.meshing.formats import save_mesh
from vggs.meshing.rendered_depth import depth_for_fusion
from vggs.runs.fingerprints import as_stored
from vggs.runs.run import Run
from vggs.scene.camera import Camera
from vggs.scene.pictures import read_mask, resize_mask
from vggs.utils.log import log


def _depth_map(run: Run, index: int, camera: Camera) -> DepthMap:
    params = run.settings.optimization
    if not run.surfaces:
        rendering = render(camera, run.gaussians, params.near_plane)
        return DepthMap(camera, rendering.depth.clone(), rendering.color.clamp(0, 1))
    surface = run.surface_on_device(index)
    rendered = render(surface.camera, run.gaussians, params.near_plane).depth
    depth = depth_for_fusion(rendered, surface, params.surface_tolerance / camera.fx, params.confirmed_hold)
    color = run.surface_maps[f"color.{index}"].to(run.device) / 255
    return DepthMap(surface.camera, depth, color, weight=surface.weight)


def depth_maps(run: Run) -> list[DepthMap]:
    """The training views' rendered depth: at the calibrated prior's size, if there is one."""
    maps = []
    for index, (name, camera) in enumerate(run.rig.for_rendering().items()):
        view = _depth_map(run, index, camera)
        if run.folder.mask(name).exists():
            mask = resize_mask(read_mask(run.folder.mask(name)), (view.camera.width, view.camera.height))
            view = replace(view, mask=torch.tensor(mask, device=run.device))
        maps.append(view)
    return maps


def _recipe(run: Run) -> dict[str, object]:
    return as_stored({"iteration": run.iteration, **run.settings.flat("mesh")})


def is_meshed(run: Run) -> bool:
    return run.folder.read_progress().get("mesh") == _recipe(run) and run.folder.mesh.exists()


def make_mesh(run: Run) -> Mesh:
    folder = run.folder
    with run.timed("mesh"):
        raw, clean = extract_mesh(depth_maps(run), run.settings.mesh, run.rig.frame, run.rig.bounds)
    with run.timed("save mesh"):
        earlier = folder.read_progress().get("mesh") or {}
        folder.note_progress(mesh=None, reported=False)
        for suffix in earlier.get("mesh_formats", []):
            folder.mesh.with_suffix(f".{suffix}").unlink(missing_ok=True)
        save_mesh(raw, folder.raw_mesh)
        for suffix in ("ply", *run.settings.mesh.mesh_formats):
            save_mesh(clean, folder.mesh.with_suffix(f".{suffix}"))
    run.save_metrics(vertices=len(clean.vertices), triangles=len(clean.faces))
    folder.note_progress(mesh=_recipe(run))
    log.info(f"wrote {folder.mesh} ({len(clean.faces):,} triangles)")
    return clean
