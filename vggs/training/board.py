"""TensorBoard: each loss, the alignments, the unreliable share, and pictures of anchors and targets."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vggs.training.loop import Trainer
from vggs.training.views import TrainingView
from vggs.utils.files import writing
from vggs.utils.pictures import color_depth, to_uint8

_FLUSH_SECONDS = 20.0
"""Writing costs more than many steps do on a GPU, so it waits this long."""
_MEAN_OF_STEPS = 10
"""A point of a loss's curve is the mean of this many steps."""
_PICTURE_WIDTH = 400
"""The most, in pixels."""


class Board:
    """Gathers cheaply while training runs, and writes now and then."""

    def __init__(self, folder: Path, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.folder, self.trainer, self.state = folder, trainer, trainer.state
        with writing(folder):
            purge = self.state.step + 1 if self.state.step else None
            self._writer = SummaryWriter(
                str(folder), purge_step=purge, max_queue=10_000, filename_suffix=".vggs"
            )
        self._flushed_step, self._flushed_time = self.state.step, time.perf_counter()
        self._scalars: list[tuple[int, str, float]] = []
        self._snapshots: list[tuple[int, str, np.ndarray, np.ndarray, np.ndarray]] = []
        self._shown = dict(self.state.alignments)
        for view in trainer.views if not self.state.step else ():
            if view.maps.target_depth.any():
                self._snapshot(view, np.zeros((0, 2)))

    def add_scalars(self, values: Mapping[str, float]) -> None:
        self._scalars += [(self.state.step, tag, value) for tag, value in values.items()]

    def _snapshot(self, view: TrainingView, anchors_xy: np.ndarray) -> None:
        stride = -(-view.camera.width // _PICTURE_WIDTH)
        photo, target = (
            each[..., ::stride, ::stride].to("cpu", copy=True).numpy()
            for each in (view.maps.photo, view.maps.target_depth)
        )
        self._snapshots.append((self.state.step, view.name, photo, target, anchors_xy / stride))

    def observe(self) -> None:
        self.add_scalars({"gaussians": len(self.state.gaussians)})
        for index, alignment in self.state.alignments.items():
            if self._shown.get(index) is not alignment:
                self._shown[index], view = alignment, self.trainer.views[index]
                (w, q), share = alignment.tolist(), float(self.state.unreliable[index].numpy().mean())
                self.add_scalars({f"w/{view.name}": w, f"q/{view.name}": q, f"unreliable/{view.name}": share})
                rows, columns = np.divmod(self.state.anchors[index].numpy(), view.camera.width)
                self._snapshot(view, np.stack([columns, rows], 1))
        if time.perf_counter() - self._flushed_time > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        for name, values in self.state.loss_curves(self.trainer.step.added_names).items():
            for first in range(self._flushed_step, len(values), _MEAN_OF_STEPS):
                some = values[first : first + _MEAN_OF_STEPS]
                self._scalars.append((first + len(some), f"loss/{name}", float(some.mean())))
        with writing(self.folder):
            for step, tag, value in sorted(self._scalars):
                self._writer.add_scalar(_printable(tag), value, step)
            for step, name, *parts in self._snapshots:
                picture = _anchors_beside_target(*parts)
                self._writer.add_image(
                    _printable(f"anchors and target/{name}"), picture, step, dataformats="HWC"
                )
            self._writer.flush()
        self._scalars, self._snapshots = [], []
        self._flushed_step, self._flushed_time = self.state.step, time.perf_counter()

    def close(self) -> None:
        with writing(self.folder):
            self._writer.close()


def _printable(tag: str) -> str:
    """A file's name need not be valid UTF-8."""
    return tag.encode(errors="replace").decode()


def _anchors_beside_target(photo: np.ndarray, target: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(np.hstack([to_uint8(photo.transpose(1, 2, 0)), color_depth(target)]))
    pen = ImageDraw.Draw(picture)
    for x, y in anchors:
        pen.circle((x, y), 3, fill="red", outline="white")
    return np.array(picture)
