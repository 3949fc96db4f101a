"""Mesh files: PLY, OBJ and GLB."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from vggs.meshing.mesh import Mesh
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path, reading

if TYPE_CHECKING:
    import trimesh

_CHANNELS = ("red", "green", "blue")
"""A PLY's names for a vertex's colour."""
_FLOAT32_REACH = 64
"""Single precision serves a mesh that lies within this many of its own sizes from the origin."""
_JPEG = {"quality": 88, "subsampling": 0}
"""How a texture is compressed. Colour keeps its full resolution, or it would bleed between charts."""
_UNLIT = "KHR_materials_unlit"
"""The glTF extension that asks a viewer to add no light."""


@dataclass(frozen=True, eq=False)
class TexturedMesh:
    vertices: np.ndarray
    """(V, 3) float64. A vertex on the edge of a chart is there once for each chart."""
    faces: np.ndarray
    """(F, 3) int32."""
    uv: np.ndarray
    """(V, 2) shares of the texture's width and height, from its top left corner."""
    texture: np.ndarray
    """(H, W, 3) uint8 RGB."""


def save_mesh(mesh: Mesh | TexturedMesh, path: Path, up: np.ndarray | None = None) -> None:
    """Write the format that the suffix names. Only PLY holds the confidence, and it holds no texture.

    Args:
        up: (3,) a direction that a GLB's node turns to glTF's up. The vertices stay as they are.
    """
    suffix = path.suffix.lower()
    if suffix == ".ply" and isinstance(mesh, Mesh):
        files = {path: _encode_ply(mesh)}
    elif suffix == ".obj":
        files = _encode_obj(mesh, path)
    elif suffix == ".glb":
        files = {path: [encode_glb(mesh, up=up)]}
    else:
        raise VggsError(f"cannot write {path}: a mesh's name must end in .ply, .obj, .glb")
    for name, parts in files.items():
        with atomic_path(name) as partial, partial.open("wb") as file:
            file.writelines(parts)


def load_mesh(path: Path) -> Mesh:
    """Read a PLY of triangles. Missing colours are grey, and a missing confidence is 1."""
    from plyfile import PlyData, PlyParseError

    with reading(path, PlyParseError):
        ply = PlyData.read(path, known_list_len={"face": {"vertex_indices": 3, "vertex_index": 3}})
        if "face" not in ply or not ply["face"].count:
            raise ValueError("it has no triangles")
        table, faces = ply["vertex"].data, ply["face"].data
        faces = faces["vertex_index" if "vertex_index" in faces.dtype.names else "vertex_indices"]
        faces = np.array(faces.tolist() if faces.dtype == object else faces, np.int32)
        if faces.shape[1] != 3 or faces.min() < 0 or faces.max() >= len(table):
            raise ValueError("its faces are not triangles of its vertices")
        vertices = np.stack([table[axis] for axis in "xyz"], 1, dtype=np.float64)

    def column(name: str, default: float) -> np.ndarray:
        return table[name] if name in table.dtype.names else np.full(len(table), default)

    colors = np.stack([column(name, 180) for name in _CHANNELS], 1).astype(np.uint8)
    return Mesh(vertices, faces, colors, np.array(column("confidence", 1), np.float32))


def needs_doubles(vertices: np.ndarray) -> bool:
    """Whether points (N, 3) are so far from the origin that float32 would lose their detail."""
    some = vertices[:: max(1, len(vertices) // 4096)]
    return bool(np.abs(some).max() > _FLOAT32_REACH * np.ptp(some, axis=0).max())


def _encode_ply(mesh: Mesh) -> list[bytes]:
    # plyfile writes one face at a time, which takes seconds, and trimesh has no double precision.
    kind, code = ("double", "<f8") if needs_doubles(mesh.vertices) else ("float", "<f4")
    vertices = np.empty(len(mesh.vertices), [("xyz", code, 3), ("rgb", "u1", 3), ("confidence", "<f4")])
    vertices["xyz"], vertices["rgb"], vertices["confidence"] = mesh.vertices, mesh.colors, mesh.confidence
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property {kind} {axis}" for axis in "xyz"),
        *(f"property uchar {name}" for name in _CHANNELS),
        "property float confidence",
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    return ["\n".join(header).encode(), vertices.tobytes(), faces.tobytes()]


def obj_companions(path: Path) -> tuple[Path, Path]:
    """The material and the texture beside a textured OBJ. It cannot name a file that has a space."""
    stem = "_".join(path.stem.split())
    return path.with_name(f"{stem}.mtl"), path.with_name(f"{stem}_texture.jpeg")


def _as_trimesh(mesh: Mesh | TexturedMesh, origin: np.ndarray, name: str = "texture") -> "trimesh.Trimesh":
    """The shape about `origin`, with a material that holds the texture if there is one."""
    import trimesh

    visual = trimesh.visual.TextureVisuals(material=trimesh.visual.material.PBRMaterial(name=name))
    if isinstance(mesh, TexturedMesh):
        image = Image.fromarray(mesh.texture)
        image.format, image.encoderinfo = "JPEG", dict(_JPEG)
        visual.uv = mesh.uv * (1, -1) + (0, 1)
        visual.material = trimesh.visual.material.SimpleMaterial(image, (255,) * 4, specular=(0, 0, 0, 255))
        visual.material.name = name
    return trimesh.Trimesh(mesh.vertices - origin, mesh.faces, visual=visual, process=False)


def _encode_obj(mesh: Mesh | TexturedMesh, path: Path) -> dict[Path, list[bytes]]:
    """Each file's parts. The OBJ is last, so that it never names a file that is missing."""
    from trimesh.exchange.obj import export_obj
    from trimesh.visual import ColorVisuals

    material, texture = obj_companions(path)
    shape = _as_trimesh(mesh, np.zeros(3), texture.stem)
    if isinstance(mesh, Mesh):
        shape.visual = ColorVisuals(shape, vertex_colors=mesh.colors)
    # Decimals that keep seven digits of the mesh's own size, whatever its units.
    digits = max(4, 7 - int(np.log10(np.ptp(mesh.vertices, axis=0).max() or 1)))
    text, others = export_obj(shape, return_texture=True, mtl_name=material.name, digits=digits, header=None)
    return {path.with_name(name): [data] for name, data in others.items()} | {path: [text.encode()]}


def encode_glb(mesh: Mesh | TexturedMesh, lit: bool = False, up: np.ndarray | None = None) -> bytes:
    """glTF has single precision only, so a distant mesh's place goes into its node, as does the turn to `up`.

    Unless `lit`, viewers are asked to add no light: the photos' own is in the colours.
    """
    import trimesh
    from scipy.spatial.transform import Rotation

    origin = mesh.vertices.mean(0) if needs_doubles(mesh.vertices) else np.zeros(3)
    turn = Rotation.identity() if up is None else Rotation.align_vectors([0, 1, 0], up)[0]
    shape = _as_trimesh(mesh, origin)
    if isinstance(mesh, Mesh):
        # glTF's colours are linear. trimesh's own have 8 bits, too few for linear shadows.
        levels = trimesh.visual.color.srgb_to_linear(np.arange(256) / 255).astype(np.float32)
        shape.vertex_attributes["_color"] = levels[mesh.colors]

    def complete(document: dict[str, Any]) -> None:
        attributes = document["meshes"][0]["primitives"][0]["attributes"]
        if "_color" in attributes:
            attributes["COLOR_0"] = attributes.pop("_color")
        (node,) = (node for node in document["nodes"] if "mesh" in node)
        node.update(rotation=turn.as_quat().tolist(), translation=turn.apply(origin).tolist())
        (material,) = document["materials"]
        material["doubleSided"] = True
        material.setdefault("pbrMetallicRoughness", {}).update(metallicFactor=0, roughnessFactor=1)
        if not lit:
            material["extensions"], document["extensionsUsed"] = {_UNLIT: {}}, [_UNLIT]

    scene = trimesh.Scene()
    scene.add_geometry(shape, geom_name="model")
    return trimesh.exchange.gltf.export_glb(scene, include_normals=False, tree_postprocessor=complete)
