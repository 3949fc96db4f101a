"""TensorBoard: each loss, the alignments, the unreliable share, and pictures of anchors and targets."""

import io
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vggs.training.state import TrainingState
from vggs.training.views import PHOTO, TARGET, TrainingView
from vggs.utils.files import atomic_path
from vggs.utils.pictures import color_depth, to_uint8

_FLUSH_SECONDS = 20.0
_MEAN_OF_STEPS = 10
_PICTURE_WIDTH = 400


class Board:
    """Gathers cheaply while training runs, and writes a whole event file now and then."""

    def __init__(
        self, folder: Path | None, state: TrainingState, views: list[TrainingView], added_losses: list[str]
    ) -> None:
        self.folder, self.state, self.views, self.added_losses = folder, state, views, added_losses
        self._flushed_step, self._flushed_time = state.step, time.perf_counter()
        self._scalars: list[tuple[int, str, float]] = []
        self._snapshots: list[tuple[int, str, np.ndarray, np.ndarray]] = []
        self._shown = dict(state.alignments)
        if folder and not state.step:
            for view in views:
                if view.guides[TARGET].any():
                    self._snapshot(view, np.zeros((0, 2)))

    def add_scalars(self, values: Mapping[str, float]) -> None:
        self._scalars += [(self.state.step, tag, value) for tag, value in values.items()]

    def _snapshot(self, view: TrainingView, anchors_xy: np.ndarray) -> None:
        stride = -(-view.camera.width // _PICTURE_WIDTH)
        planes = view.guides[:, ::stride, ::stride].to("cpu", copy=True).numpy()
        self._snapshots.append((self.state.step, view.source.name, planes, anchors_xy / stride))

    def observe(self) -> None:
        if not self.folder:
            return
        self.add_scalars({"gaussians": len(self.state.gaussians)})
        for index, alignment in self.state.alignments.items():
            if self._shown.get(index) is not alignment:
                self._shown[index], view = alignment, self.views[index]
                (w, q), share = alignment.tolist(), float(self.state.unreliable[index].numpy().mean())
                name = view.source.name
                self.add_scalars({f"w/{name}": w, f"q/{name}": q, f"unreliable/{name}": share})
                rows, columns = np.divmod(self.state.anchors[index].numpy(), view.camera.width)
                self._snapshot(view, np.stack([columns, rows], 1))
        if time.perf_counter() - self._flushed_time > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self.folder:
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.record_writer import RecordWriter

        by_step: dict[int, list[Summary.Value]] = {}
        for name, values in self.state.loss_curves(self.added_losses).items():
            for first in range(self._flushed_step, len(values), _MEAN_OF_STEPS):
                some = values[first : first + _MEAN_OF_STEPS]
                self._scalars.append((first + len(some), f"loss/{name}", float(some.mean())))
        for step, tag, value in self._scalars:
            by_step.setdefault(step, []).append(Summary.Value(tag=tag, simple_value=value))
        for step, name, planes, anchors in self._snapshots:
            picture, encoded = _anchors_beside_target(planes, anchors), io.BytesIO()
            picture.save(encoded, "JPEG")
            image = Summary.Image(
                width=picture.width, height=picture.height, encoded_image_string=encoded.getvalue()
            )
            by_step.setdefault(step, []).append(Summary.Value(tag=f"anchors and target/{name}", image=image))

        now = time.time()
        with (
            atomic_path(self.folder / f"events.out.tfevents.{now:.6f}") as partial,
            partial.open("wb") as file,
        ):
            records = RecordWriter(file)
            records.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for step, values_at_step in sorted(by_step.items()):
                records.write(
                    Event(wall_time=now, step=step, summary=Summary(value=values_at_step)).SerializeToString()
                )
        self._scalars, self._snapshots = [], []
        self._flushed_step, self._flushed_time = self.state.step, time.perf_counter()


def _anchors_beside_target(planes: np.ndarray, anchors: np.ndarray) -> Image.Image:
    picture = Image.fromarray(
        np.hstack([to_uint8(planes[PHOTO : PHOTO + 3].transpose(1, 2, 0)), color_depth(planes[TARGET])])
    )
    pen = ImageDraw.Draw(picture)
    for x, y in anchors:
        pen.circle((x, y), 3, fill="red", outline="white")
    return picture
