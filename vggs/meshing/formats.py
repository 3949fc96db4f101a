"""Mesh files: PLY, OBJ and GLB."""

import json
import struct
from pathlib import Path

import numpy as np

from vggs.meshing.mesh import Mesh
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path, reading

_CHANNELS = ("red", "green", "blue")
_FLOAT32_REACH = 64
"""Single precision serves a mesh that lies within this many of its own sizes from the origin."""


def save_mesh(mesh: Mesh, path: Path) -> None:
    """Write the format that the suffix names. Only PLY holds the confidence."""
    encoders = {".ply": _encode_ply, ".obj": _encode_obj, ".glb": encode_glb}
    if path.suffix.lower() not in encoders:
        raise VggsError(f"cannot write {path}: a mesh's name must end in {', '.join(encoders)}")
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines(encoders[path.suffix.lower()](mesh))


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


def _needs_doubles(vertices: np.ndarray) -> bool:
    some = vertices[:: max(1, len(vertices) // 4096)]
    return bool(np.abs(some).max() > _FLOAT32_REACH * np.ptp(some, axis=0).max())


def _encode_ply(mesh: Mesh) -> list[bytes]:
    # plyfile writes list properties one face at a time, which takes seconds.
    kind, code = ("double", "<f8") if _needs_doubles(mesh.vertices) else ("float", "<f4")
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


def _encode_obj(mesh: Mesh) -> list[bytes]:
    number = b"%.17g " if _needs_doubles(mesh.vertices) else b"%.9g "
    tables = {
        b"v " + 3 * number + b"%.4f %.4f %.4f\n": np.hstack([mesh.vertices, mesh.colors / 255]),
        b"f %d %d %d\n": mesh.faces + 1,
    }
    return [
        line * len(rows) % tuple(rows.ravel().tolist())
        for line, table in tables.items()
        for rows in np.array_split(table, len(table) // 65536 + 1)
    ]


def encode_glb(mesh: Mesh, lit: bool = False) -> list[bytes]:
    """The file's parts. glTF has single precision only, so a distant mesh's place goes into its node.

    Unless `lit`, viewers are asked to add no light: the photos' own is in the colours.
    """
    origin = mesh.vertices.mean(0) if _needs_doubles(mesh.vertices) else np.zeros(3)
    positions = (mesh.vertices - origin).astype("<f4")
    # Its colours are linear.
    levels = np.arange(256) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    arrays = [positions, linear.astype("<f4")[mesh.colors], mesh.faces.astype("<u4")]
    starts = np.cumsum([0] + [array.nbytes for array in arrays]).tolist()
    vectors = {"componentType": 5126, "count": len(positions), "type": "VEC3"}
    primitive = {"attributes": {"POSITION": 0, "COLOR_0": 1}, "indices": 2, "material": 0}
    extensions: dict[str, dict[str, str]] = {} if lit else {"KHR_materials_unlit": {}}
    material = {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True, "extensions": extensions}
    document = {
        "asset": {"version": "2.0", "generator": "vggs"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "translation": origin.tolist()}],
        "meshes": [{"primitives": [primitive]}],
        "materials": [material],
        "extensionsUsed": ["KHR_materials_unlit"],
        "accessors": [
            {"bufferView": 0, **vectors, "min": positions.min(0).tolist(), "max": positions.max(0).tolist()},
            {"bufferView": 1, **vectors},
            {"bufferView": 2, "componentType": 5125, "count": mesh.faces.size, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": start, "byteLength": array.nbytes, "target": target}
            for start, array, target in zip(starts[:-1], arrays, (34962, 34962, 34963), strict=True)
        ],
        "buffers": [{"byteLength": starts[-1]}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + starts[-1], len(text), b"JSON")
    return [header, text, struct.pack("<I4s", starts[-1], b"BIN"), *(array.tobytes() for array in arrays)]
