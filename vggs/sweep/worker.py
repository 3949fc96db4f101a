"""A long-lived process that reconstructs run after run, so that imports and kernels are paid for once.

A request is one JSON line on its input, {"settings": ..., "log": path}, and a reply one on its output.
"""

import gc
import json
import logging
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from vggs.arguments.resolve import resolve_settings
from vggs.sweep.plan import Outcome, Run
from vggs.sweep.processes import PYTHON_MODULE, Children, describe_exit
from vggs.utils.errors import VggsError
from vggs.utils.files import write_text
from vggs.utils.log import log

COMMAND = [*PYTHON_MODULE, "vggs.sweep.worker"]
_KEPT_METRICS = ("train_seconds", "peak_gpu_mb", "gaussians")


class Worker:
    """The sweep's end of such a process, which is started at first use and again after a crash."""

    def __init__(self, children: Children, gpu: str | None) -> None:
        self._children = children
        self._gpu = gpu
        self._process: subprocess.Popen[bytes] | None = None

    def reconstruct(self, run: Run) -> Outcome:
        if not run.log.exists():
            write_text(run.log, "")
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._children.start(
                COMMAND, self._gpu, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        process = self._process
        assert process.stdin and process.stdout
        request = {"settings": {"preset": run.settings.preset, **run.settings.flat()}, "log": str(run.log)}
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
        if reply := process.stdout.readline():
            return Outcome(**json.loads(reply))
        return Outcome({}, f"its process {describe_exit(process.wait())}; see {run.log}")

    def close(self) -> None:
        if self._process is not None:
            self._process.communicate()
            self._process = None


def _forward_requests(requests: queue.SimpleQueue[bytes], busy: threading.Event) -> None:
    """The input closes when the sweep ends, even by kill -9; a run in progress must end with it."""
    with os.fdopen(os.dup(0), "rb") as lines:
        for line in lines:
            busy.set()
            requests.put(line)
    requests.put(b"")
    if busy.is_set():
        os.kill(os.getpid(), signal.SIGTERM)


def _answer(request: bytes) -> Outcome:
    content = json.loads(request)
    with Path(content["log"]).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    from vggs.pipeline import reconstruct

    settings = resolve_settings(content["settings"])
    log.setLevel(logging.WARNING if settings.runtime.quiet else logging.INFO)
    try:
        metrics = reconstruct(settings).metrics
    except VggsError as error:
        log.error(error)
        return Outcome({}, str(error))
    figures = {name: metrics[name] for name in _KEPT_METRICS if metrics.get(name) is not None}
    return Outcome(figures, warnings=metrics["warnings"])


def serve() -> None:
    """Any error but a VggsError ends the process, since it may have left the GPU unusable."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.addHandler(logging.StreamHandler())
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    busy = threading.Event()
    threading.Thread(target=_forward_requests, args=(requests, busy), daemon=True).start()
    with os.fdopen(os.dup(1), "w") as replies, suppress(KeyboardInterrupt, BrokenPipeError):
        while request := requests.get():
            reply = _answer(request)
            sys.stdout.flush()
            gc.collect()
            busy.clear()
            print(json.dumps(asdict(reply)), file=replies, flush=True)


if __name__ == "__main__":
    serve()
