"""Running stretches of steps: eagerly, or as CUDA graphs over buffers that grow when they overflow."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from vggs.diff_plane_rasterization.binning import check_pairs
from vggs.training.history import StepLog
from vggs.training.schedule import Schedule
from vggs.training.step import Step, StepKind
from vggs.training.views import TrainingView
from vggs.utils.kernels.launch import uses_triton
from vggs.utils.log import log

_HEADROOM = 1.15
"""The capacity for (tile, Gaussian) pairs, over the most that recent steps needed."""
_LEAST_HEADROOM, _MOST_HEADROOM = 1.04, 1.3
"""Outside these, the capacity is set anew. Unused capacity is still sorted."""


class Stepper:
    """On a GPU the host queues a whole stretch, and only then looks at what happened."""

    def __init__(self, step: Step, schedule: Schedule, views: list[TrainingView], use_graphs: bool) -> None:
        self.step, self.schedule, self.views = step, schedule, views
        self.device = step.cameras.device
        self.use_graphs = use_graphs and self.device.type == "cuda"
        self.is_bounded = uses_triton(self.device)
        self.capacity: int | None = None
        self.captures = self.overflows = self._pool_bytes = self._peak_bytes = 0
        self._graphs: dict[StepKind, torch.cuda.CUDAGraph] = {}
        self._captured_for: Any = None
        self._last_graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(self.device) if self.use_graphs else None

    def kind_of(self, number: int) -> StepKind:
        plans, schedule = self.step.plans, self.schedule
        stack = self.views[plans.views[number]].stack
        # Each pair of stacks needs a graph, so the neighbour's counts only if a loss can look at it.
        may_look = self.step.plain or "ncc" in self.step.fused
        neighbour_stack = self.views[plans.neighbours[number]].stack if may_look else stack
        return StepKind(
            stack, neighbour_stack, schedule.sh_degree(number), schedule.has_geometry(number), self.capacity
        )

    def rehearse(self) -> None:
        """Do each kind of step without effect: that compiles its kernels, and shows if it can be captured."""
        state, last = self.step.state, self.schedule.params.iterations
        history = state.history.clone()
        numbers = [min(number, last) for number in (state.step + 1, self.schedule.params.geometry_from_iter)]
        for number in sorted({max(number, 1) for number in numbers}):
            self.step.counters.set(number, without_effect=True)
            self.step(self.kind_of(number))
            if self.is_bounded:
                self._fit_capacity(float(StepLog.of(state.history[number]).pairs))
            if self.use_graphs and (self.step.plain or self.step.camera_model):
                self.step.counters.set(number, without_effect=True)
                torch.cuda.synchronize(self.device)
                with self._or_without_graphs(), torch.cuda.stream(self._stream), _forbid_waiting():
                    self.step(self.kind_of(number))
                torch.cuda.synchronize(self.device)
        state.history.copy_(history)

    def advance(self, last: int) -> int | None:
        """Do the steps up to `last`, all of one kind. Returns the first whose loss is not finite, if any."""
        state = self.step.state
        while state.step < last:
            first = state.step + 1
            self.step.counters.set(first)
            for number in range(first, last + 1):
                self._run(number)
            overflow = int(self.step.counters.overflow)
            state.step = overflow - 1 if overflow else last
            self.overflows += bool(overflow)
            # Far enough back to include every view.
            start = max(1, min(first, last - 2 * len(self.views)))
            recent = state.history[start : last + 1].cpu()
            broken = ~recent[: state.step + 1 - start].sum(1).isfinite()
            if broken.any():
                return start + int(broken.int().argmax())
            if self.is_bounded:
                self._fit_capacity(float(StepLog.of(recent).pairs.max()))
        return None

    def peak_bytes(self) -> int:
        """The most GPU memory allocated so far. PyTorch counts a graph's pool as free after its capture."""
        self._peak_bytes = max(
            self._peak_bytes, torch.cuda.max_memory_allocated(self.device) + self._pool_bytes
        )
        torch.cuda.reset_peak_memory_stats(self.device)
        return self._peak_bytes

    def _fit_capacity(self, pairs: float) -> None:
        pairs = max(check_pairs(int(pairs)), 4096)
        if not pairs * _LEAST_HEADROOM <= (self.capacity or 0) <= pairs * _MOST_HEADROOM:
            self.capacity = int(pairs * _HEADROOM)

    def _run(self, number: int) -> None:
        # A graph holds the addresses of the state's tensors, which a new generation replaces.
        kind = self.kind_of(number)
        lasting = kind.sh_degree, kind.past_warm_up, kind.capacity, self.step.state.generation
        if lasting != self._captured_for:
            self._graphs.clear()
            self._captured_for = lasting
        if self.use_graphs and kind not in self._graphs:
            with self._or_without_graphs():
                self._graphs[kind] = self._capture(partial(self.step, kind))
        if self.use_graphs:
            self._graphs[kind].replay()
        else:
            self.step(kind)

    def _capture(self, call: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Not torch.cuda.graph, which collects garbage and empties the cache: far slower than the capture.
        graph, held = torch.cuda.CUDAGraph(), torch.cuda.memory_allocated(self.device)
        self.peak_bytes()
        with torch.cuda.stream(self._stream):
            # Graphs never overlap or keep results, so all share one pool; the last one keeps it alive.
            graph.capture_begin(self._last_graph.pool() if self._last_graph else None)
            try:
                call()
            finally:
                graph.capture_end()
        self._last_graph = graph
        self._pool_bytes = max(self._pool_bytes, torch.cuda.max_memory_allocated(self.device) - held)
        torch.cuda.reset_peak_memory_stats(self.device)
        self.captures += 1
        return graph

    @contextmanager
    def _or_without_graphs(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self.use_graphs = False
            reason = str(error).splitlines()[0]
            log.warning(
                f"the step cannot be captured as a CUDA graph ({reason}); it runs eagerly, which is slower"
            )


@contextmanager
def _forbid_waiting() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
