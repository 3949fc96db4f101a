"""A sweep's processes. Each lives through many runs, so that imports and kernels are paid for once."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading

from vggs.sweep.plan import Outcome, Trial
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_KEPT_METRICS = ("train_seconds", "peak_gpu_mb", "gaussians")
"""A run's own figures that become columns."""


def set_up(gpu: str | None) -> None:
    """Ctrl-C is the sweep's to handle. A worker ends with the sweep, even if that is killed."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    signal.signal(signal.SIGINT, lambda *_: None)
    log.addHandler(logging.StreamHandler())
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def reconstruct(trial: Trial) -> Outcome:
    """Any error but a VggsError ends the process, since it may have left the GPU unusable."""
    with trial.log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    log.setLevel(logging.WARNING if trial.settings.runtime.quiet else logging.INFO)
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the run can tidy up.
        from vggs import pipeline

        metrics = pipeline.reconstruct(trial.settings).metrics
    except VggsError as error:
        log.error(error)
        return Outcome({}, str(error))
    except BaseException:
        log.exception("the run was stopped")
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.stdout.flush()
        gc.collect()
    figures = {name: metrics[name] for name in _KEPT_METRICS if metrics.get(name) is not None}
    return Outcome(figures, warnings=metrics["warnings"])
