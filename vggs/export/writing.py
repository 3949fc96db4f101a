"""Writing each kind of file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from vggs.arguments.export import PRINT_SIZE, TEXTURE_SIZE, TRIANGLES, ExportParams
from vggs.export.choosing import Choice, choose, choose_gaussians
from vggs.export.request import check_export, needs_photos, written_files
from vggs.export.texture import bake_texture
from vggs.meshing.formats import TexturedMesh, needs_doubles, save_mesh
from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import save_gaussians
from vggs.scene.views import View
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path
from vggs.utils.log import log

_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
"""From right, back and up to the axes of glTF and OBJ: right, up and front."""
_MILLIMETRE = 0.001
"""In metres, which are glTF's unit, and what Blender takes an OBJ's to be."""
_WEB_DEGREE = 3
"""Some viewers of Gaussians insist on harmonics of this degree."""


@dataclass(frozen=True, eq=False)
class Exported:
    files: list[Path]
    is_subject: bool
    """Whether a single subject was found and taken."""
    triangles: int = 0
    gaussians: int = 0
    size: tuple[float, ...] | None = None
    """Width, depth and height in millimetres, if there is a scale."""
    guessed_share: float | None = None
    """Of a print's surface, without its base: what no photo shows."""
    from_input: np.ndarray | None = None
    """(4, 4) from the input's frame to the file's. A video has none."""


def export(
    path: Path,
    params: ExportParams,
    mesh: Mesh,
    cameras: Sequence[Camera],
    views: Sequence[View] = (),
    gaussians: Gaussians | None = None,
    device: torch.device | str = "cpu",
) -> Exported:
    """Write the kind of file that the suffix names. All arguments are in the input's frame.

    Args:
        cameras: those that the mesh was made from.
        views: their photos at full size, if `needs_photos`.
        gaussians: for `params.splats`.
        device: where a turntable of Gaussians is rendered.
    """
    check_export(path, params)
    if needs_photos(path, params) and not views:
        raise VggsError(f"{path.name} needs the photos for its texture; -s names their place")
    if params.splats and gaussians is None:
        raise VggsError("--splats needs the run's Gaussians")
    choice, suffix = choose(mesh, list(cameras), params), path.suffix.lower()
    if not (choice.is_subject or params.whole or params.crop is not None):
        log.info("found no single subject, so this is the whole scene; --crop takes a part of it")
    done = Exported(written_files(path), choice.is_subject)
    splats = choose_gaussians(gaussians, choice, params) if gaussians and params.splats else None

    if suffix == ".mp4":
        from vggs.export.turntable import write_turntable

        write_turntable(path, splats or textured_model(choice, views, params), choice, device)
    elif splats:
        done = _write_splats(done, splats, choice)
    elif suffix == ".ply":
        part = choice.decimated(choice.mesh, params.triangles or len(choice.mesh.faces))
        save_mesh(part, path)
        done = replace(done, triangles=len(part.faces), from_input=np.eye(4))
    elif suffix == ".stl":
        done = _write_print(done, choice, params)
    else:
        done = _write_model(done, textured_model(choice, views, params), choice, params)
    log.info(f"wrote {path} ({_summary(done)})")
    return done


def textured_model(choice: Choice, views: Sequence[View], params: ExportParams) -> TexturedMesh:
    """In the input's frame."""
    model = choice.model(params.triangles or TRIANGLES)
    log.info(f"baking {len(views)} photos onto {len(model.faces):,} triangles")
    return bake_texture(model, views, choice.surroundings, params.texture_size or TEXTURE_SIZE)


def _write_model(done: Exported, model: TexturedMesh, choice: Choice, params: ExportParams) -> Exported:
    points = model.vertices @ choice.axes.T
    millimetres = _millimetres_per_unit(points, params)
    floor = points[:, 2].min()
    if choice.ground and not choice.is_subject and params.crop is None:
        floor = choice.ground.point @ choice.up  # A scene stands on its ground, and not on a stray shred.
    matrix = _standing(points, floor, choice.axes, millimetres * _MILLIMETRE if millimetres else 1)
    matrix[:3] = _Y_UP @ matrix[:3]
    save_mesh(replace(model, vertices=model.vertices @ matrix[:3, :3].T + matrix[:3, 3]), done.files[0])
    size = tuple((np.ptp(points, axis=0) * millimetres).tolist()) if millimetres else None
    return replace(done, triangles=len(model.faces), size=size, from_input=matrix)


def _write_print(done: Exported, choice: Choice, params: ExportParams) -> Exported:
    import trimesh

    from vggs.export.solid import make_solid

    solid = make_solid(choice, params.triangles or TRIANGLES)
    extent = np.ptp(solid.vertices, axis=0)
    millimetres = _millimetres_per_unit(solid.vertices, params) or PRINT_SIZE / extent.max()
    shift = _standing(solid.vertices, solid.vertices[:, 2].min(), np.eye(3), millimetres)[:3, 3]
    shape = trimesh.Trimesh(solid.vertices * millimetres + shift, solid.faces, process=False)
    with atomic_path(done.files[0]) as partial:
        partial.write_bytes(trimesh.exchange.stl.export_stl(shape))
    matrix = _standing(solid.vertices, solid.vertices[:, 2].min(), choice.axes, millimetres)
    size = tuple((extent * millimetres).tolist())
    return replace(
        done, triangles=len(solid.faces), size=size, guessed_share=solid.guessed, from_input=matrix
    )


def _write_splats(done: Exported, splats: Gaussians, choice: Choice) -> Exported:
    matrix, moved = np.eye(4), replace(splats, packed=splats.packed.detach().cpu().double())
    if needs_doubles(choice.mesh.vertices):
        origin = choice.aim.round(max(0, 1 - int(np.log10(choice.distance))))
        matrix[:3, 3] = -origin
        moved.means.sub_(torch.from_numpy(origin))
        log.info(f"the Gaussians are far from the origin, so they are written about {origin.tolist()}")
    save_gaussians(replace(moved, packed=moved.packed.float()), done.files[0], sh_degree=_WEB_DEGREE)
    return replace(done, gaussians=len(splats), from_input=matrix)


def _millimetres_per_unit(points: np.ndarray, params: ExportParams) -> float | None:
    if params.between is not None and params.distance:
        return params.distance / float(np.linalg.norm(np.subtract(params.between[:3], params.between[3:])))
    return params.size / np.ptp(points, axis=0).max() if params.size else None


def _standing(points: np.ndarray, floor: float, axes: np.ndarray, scale: float) -> np.ndarray:
    """(4, 4): turn by `axes`, put the middle of the turned points' (N, 3) floor at the origin, and scale."""
    middle = (points.min(0) + points.max(0)) / 2
    matrix = np.eye(4)
    matrix[:3] = scale * np.column_stack([axes, [-middle[0], -middle[1], -floor]])
    return matrix


def _summary(done: Exported) -> str:
    facts = ["the subject alone"] * done.is_subject
    facts += [
        f"{count:,} {name}"
        for name, count in [("triangles", done.triangles), ("Gaussians", done.gaussians)]
        if count
    ]
    if done.size:
        facts.append(" x ".join(f"{side:.4g}" for side in done.size) + " mm")
    if done.guessed_share is not None:
        facts.append(f"{done.guessed_share:.0%} of its surface is a guess")
    facts.append(f"{sum(file.stat().st_size for file in done.files) / 1e6:.1f} MB")
    return ", ".join(facts)
