"""What the viewer can show. A layer is made when a tab first asks for it, and is then kept for all."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
import viser

from vggs.arguments.export import ExportParams
from vggs.cameras.upright import up_direction
from vggs.export.choosing import Choice, choose
from vggs.export.writing import textured_model
from vggs.meshing.drawing import central
from vggs.meshing.formats import TexturedMesh, encode_glb
from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.report.keys import CONFIDENCE_KEY, color_confidence
from vggs.scene.camera import Camera, Frame
from vggs.scene.capture import rigid_pose
from vggs.scene.gaussians import Gaussians
from vggs.scene.views import View

_SPLAT_ZOOM = 128
"""viser sends covariances in half precision, where a pixel-sized one would round to 0."""
_BARE_GREY = 140
"""The colour of the bare shape."""


class Viewpoint(NamedTuple):
    """In the display's frame."""

    position: np.ndarray
    look_at: np.ndarray
    up: np.ndarray
    fov: float
    """From top to bottom, in radians."""


class Layer(NamedTuple):
    add: Callable[[viser.SceneApi, str], Any]
    """Puts it into a scene, under a name."""
    legend: str
    """HTML."""
    mesh: Mesh | TexturedMesh | None
    """What a click lands on, in the input's frame."""


@dataclass(eq=False)
class Shown:
    """A run's results, in the input's frame."""

    name: str
    mesh: Mesh | None
    gaussians: Gaussians
    cameras: Mapping[str, Camera]
    held_out: Collection[str]
    load_views: Callable[[], Sequence[View]]
    _made: dict[str, Layer] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    @cached_property
    def _training_cameras(self) -> list[Camera]:
        return [camera for name, camera in self.cameras.items() if name not in self.held_out]

    @cached_property
    def _choice(self) -> Choice | None:
        return choose(self.mesh, self._training_cameras, ExportParams()) if self.mesh else None

    @cached_property
    def frame(self) -> Frame:
        """The subject at the origin and one unit from the cameras: browsers draw in single precision."""
        origin = self._choice.aim if self._choice else np.median(self.gaussians.means.numpy(), axis=0)
        distance = np.median([np.linalg.norm(camera.center - origin) for camera in self.cameras.values()])
        return Frame(tuple(origin.tolist()), float(1 / distance))

    @cached_property
    def up(self) -> np.ndarray:
        if self._choice:
            return self._choice.up
        return up_direction(self._training_cameras, self.gaussians.means.double().numpy())

    @cached_property
    def overview(self) -> Viewpoint:
        """From behind and above the most central camera, far enough to show all of them."""
        middle = self.frame.camera_from_user(central(self._training_cameras))
        position = 1.9 * middle.center + 0.3 * self.up
        return Viewpoint(position, 0.25 * middle.center, self.up, 0.9)

    @property
    def layer_names(self) -> list[str]:
        return list(self._makers)

    def layer(self, name: str) -> Layer:
        with self._lock:
            if name not in self._made:
                self._made[name] = self._makers[name]()
            return self._made[name]

    @property
    def _makers(self) -> dict[str, Callable[[], Layer]]:
        mesh, choice = self.mesh, self._choice
        if mesh is None or choice is None:
            return {"Gaussians": self._splats}
        alone = "What <code>vggs export</code> takes" + (
            "." if choice.is_subject else ": no single subject, so all."
        )
        return {
            "mesh: colour": lambda: self._of_mesh(mesh, "The whole mesh, in its vertices' colours."),
            "mesh: shape": lambda: self._of_mesh(
                replace(mesh, colors=np.full_like(mesh.colors, _BARE_GREY)), "The bare shape, lit.", lit=True
            ),
            "mesh: confidence": lambda: self._of_mesh(
                replace(mesh, colors=color_confidence(mesh.confidence)), f"Photos that agree:{CONFIDENCE_KEY}"
            ),
            "subject": lambda: self._of_mesh(choice.mesh, alone),
            "textured model": lambda: self._of_mesh(
                textured_model(choice, self.load_views(), ExportParams()), "As an exported .glb has it."
            ),
            "Gaussians": self._splats,
        }

    def _of_mesh(self, mesh: Mesh | TexturedMesh, legend: str, lit: bool = False) -> Layer:
        glb = encode_glb(replace(mesh, vertices=self.frame.from_user(mesh.vertices)), lit)
        return Layer(
            lambda scene, name: scene.add_glb(name, glb, cast_shadow=False, receive_shadow=False),
            legend,
            mesh,
        )

    def _splats(self) -> Layer:
        gaussians, frame = self.gaussians, self.frame
        scales = gaussians.scales.clamp(max=1 / frame.scale)
        axes = torch.stack([gaussians.rotate(scales * axis) for axis in torch.eye(3)], 2).numpy()
        covariances = axes @ axes.transpose(0, 2, 1) * (_SPLAT_ZOOM * frame.scale) ** 2
        means = _SPLAT_ZOOM * frame.from_user(gaussians.means.numpy())
        parts = means, covariances, gaussians.base_colors.numpy(), gaussians.opacities.numpy()[:, None]
        return Layer(
            lambda scene, name: scene.add_gaussian_splats(name, *parts, scale=1 / _SPLAT_ZOOM),
            "The Gaussians, in their base colours.",
            self.mesh,
        )


def first_hit(mesh: Mesh | TexturedMesh, origin: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
    """(3,) where a ray meets the mesh."""
    forward = direction / np.linalg.norm(direction)
    right = np.linalg.svd(forward[None])[2][1]
    pose = rigid_pose(np.array([right, np.cross(forward, right), forward]), origin)
    depth = rasterize(mesh.vertices, mesh.faces, Camera(1, 1, 1, 1, 0.5, 0.5, pose)).depth.item()
    return origin + depth * forward if depth else None
