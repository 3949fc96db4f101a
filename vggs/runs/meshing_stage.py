"""From a run's Gaussians to its mesh files."""

import torch

from vggs.gaussian_renderer import render
from vggs.meshing.extract import DepthMap, Mesh, extract_mesh
from vggs.meshing.formats import save_mesh
from vggs.runs.fingerprints import as_stored
from vggs.runs.run import Run
from vggs.scene.pictures import read_mask, resize_mask
from vggs.training.surfaces import depth_for_fusion
from vggs.utils.log import log


def depth_maps(run: Run) -> list[DepthMap]:
    """The training views' rendered depth: at the calibrated prior's size, if there is one."""
    params, maps = run.settings.optimization, []
    for index, (name, camera) in enumerate(run.rig.for_rendering().items()):
        surface = run.surface_on_device(index) if run.surfaces else None
        tolerance = params.surface_tolerance / camera.fx
        radius = round(params.fusion_blur * surface.camera.fx / camera.fx) if surface else 0
        camera = surface.camera if surface else camera
        rendering = render(camera, run.gaussians, params.near_plane)
        depth = (
            depth_for_fusion(rendering.depth, surface, tolerance, radius)
            if surface
            else rendering.depth.clone()
        )
        mask = None
        if run.folder.mask(name).exists():
            mask = torch.tensor(
                resize_mask(read_mask(run.folder.mask(name)), (camera.width, camera.height)),
                device=run.device,
            )
        maps.append(
            DepthMap(camera, depth, rendering.color.clamp(0, 1), mask, surface.weight if surface else None)
        )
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
