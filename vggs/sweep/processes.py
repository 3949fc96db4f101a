"""Child processes that never outlive the sweep."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vggs.utils.errors import VggsError

PYTHON_MODULE = [sys.executable, "-P", "-m"]
"""A command that starts so imports just what this process does, whatever lies in the working folder."""
_GRACE_SECONDS = 10


class Children:
    """Starts processes, from any thread, each in a group of its own so that it ends with all it started."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.stopped = False

    def start(self, command: Sequence[str], gpu: str | None = None, **pipes: Any) -> subprocess.Popen[bytes]:
        environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        if list(command[: len(PYTHON_MODULE)]) == PYTHON_MODULE:
            environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        with self._lock:
            if self.stopped:
                raise VggsError("interrupted")
            try:
                process = subprocess.Popen(command, env=environment, start_new_session=True, **pipes)
            except OSError as error:
                raise VggsError(f"cannot run {command[0]}: {error.strerror}") from error
            self._processes = [*(other for other in self._processes if other.poll() is None), process]
            return process

    def stop(self) -> None:
        """Ask every process to end, kill those that do not, and start no more."""
        with self._lock:
            self.stopped = True
        running = [process for process in self._processes if process.poll() is None]
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            _signal_groups(running, signal.SIGTERM)
            for process in running:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
        finally:
            _signal_groups(running, signal.SIGKILL)


def _signal_groups(processes: Sequence[subprocess.Popen[bytes]], number: signal.Signals) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def describe_exit(status: int) -> str:
    return (
        f"was ended by signal {-status} ({signal.strsignal(-status)})"
        if status < 0
        else f"exited with {status}"
    )


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
