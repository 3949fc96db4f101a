"""What a loss may use besides the rendered maps. Everything is fetched only if it is read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.gaussian_renderer import Rendering, pack_camera, unpack_camera
from vggs.method.pinhole import Pinhole
from vggs.scene.gaussians import Gaussians
from vggs.training.schedule import StepPlan
from vggs.training.views import ViewStack

CameraModel = Callable[[Pinhole, Tensor], Pinhole]
"""From a view's given camera and its (1,) index, to the camera that is rendered."""


@dataclass(frozen=True, eq=False)
class StepContext:
    """What a step's view and its neighbour share."""

    gaussians: Gaussians
    params: OptimizationParams
    plan: StepPlan
    cameras: Tensor
    """(V, CAMERA_SIZE), packed."""
    camera_model: CameraModel | None
    exposures: Tensor | None
    """(V, 2); None unless exposure is compensated at this step."""
    neighbour_stack: ViewStack
    render: Callable[[Tensor, int, int], Rendering]
    """From a packed camera, a width and a height."""


def _view_map(name: str) -> "cached_property[Tensor]":
    def fetch(inputs: "StepInputs") -> Tensor:
        return getattr(inputs.stack.maps, name).index_select(0, inputs.slot)[0]

    return cached_property(fetch)


@dataclass(frozen=True, eq=False)
class StepInputs:
    """One view at one step. `ViewMaps` describes its maps."""

    context: StepContext
    stack: ViewStack
    place: Tensor
    """(2,) int64: the view's index, and its slot in `stack`."""

    photo = _view_map("photo")
    photo_weight = _view_map("photo_weight")
    edge_weight = _view_map("edge_weight")
    prior_depth = _view_map("prior_depth")
    prior_normal = _view_map("prior_normal")
    target_depth = _view_map("target_depth")
    target_weight = _view_map("target_weight")
    grey_quads = _view_map("grey_quads")

    @cached_property
    def grey(self) -> Tensor:
        """(h, w) in [0, 1]: the photo at the size at which patches are compared."""
        return (self.grey_quads & 255) / 255

    @property
    def gaussians(self) -> Gaussians:
        """Differentiable, in the normalised frame."""
        return self.context.gaussians

    @property
    def params(self) -> OptimizationParams:
        return self.context.params

    @property
    def step(self) -> Tensor:
        """(), from 1. A tensor, because a captured graph would freeze a Python number."""
        return self.context.plan.step[0]

    @property
    def view_index(self) -> Tensor:
        """(1,) int64, for `index_select` into per-view data of your own, in order of the views' names."""
        return self.place[:1]

    @property
    def slot(self) -> Tensor:
        return self.place[1:]

    @cached_property
    def offset(self) -> Tensor:
        """(2,) int64: this step's random x and y for L_RDC."""
        return self.context.plan.offset.long()

    @cached_property
    def exposure(self) -> Tensor | None:
        """(2,) the view's log gain and offset, differentiable; None while exposure is not compensated."""
        exposures = self.context.exposures
        return None if exposures is None else exposures.index_select(0, self.view_index)[0]

    @cached_property
    def camera(self) -> Pinhole:
        given = unpack_camera(self._given_camera, self.stack.width, self.stack.height)
        return self.context.camera_model(given, self.view_index) if self.context.camera_model else given

    @cached_property
    def packed_camera(self) -> Tensor:
        is_learnt = self.context.camera_model is not None
        return pack_camera(self.camera, self.params.near_plane) if is_learnt else self._given_camera

    @cached_property
    def rendering(self) -> Rendering:
        return self.context.render(self.packed_camera, self.stack.width, self.stack.height)

    @cached_property
    def neighbour(self) -> Self:
        """The same for one of the nearest other views, drawn anew at each step."""
        return replace(self, stack=self.context.neighbour_stack, place=self.context.plan.neighbour.long())

    @property
    def _given_camera(self) -> Tensor:
        return self.context.cameras.index_select(0, self.view_index)[0]


Loss = Callable[[Rendering, StepInputs], Tensor]
"""Returns a scalar."""
