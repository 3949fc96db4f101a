"""pycolmap, imported when it is first used, and on macOS only in a process of its own.

There, pycolmap and PyTorch each bring a copy of libomp, and a process that starts both is aborted.
"""

import atexit
import ctypes
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from vggs.utils.errors import VggsError

__all__ = ["pycolmap", "uses_pycolmap"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_runs_apart = sys.platform == "darwin" or os.environ.get("VGGS_COLMAP_APART") == "1"
_importing = threading.Lock()


def uses_pycolmap(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Mark a module's function as one that may use `pycolmap`, itself or through others.

    It may run in another process. So its arguments and result must pickle, and hold no tensor and no object
    of pycolmap's; its module must not import PyTorch; and what it logs may be lost.
    """

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if _runs_apart:
            return _server.call(functools.partial(call, *arguments, **keywords))
        return function(*arguments, **keywords)

    return call


@functools.cache
def _import_pycolmap() -> ModuleType:
    if _runs_apart:
        raise RuntimeError("pycolmap may be used only under a function marked @uses_pycolmap")
    import zlib  # noqa: F401  (first, or pycolmap's own copy of it corrupts later PNG writes)

    # Its logging library takes over SIGTERM, to print a stack trace and die. Unlike the signal module,
    # Python's C functions can put the handler back from any thread.
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    set_handler = ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
    with _importing:
        handler = get_handler(signal.SIGTERM)
        import pycolmap

        set_handler(signal.SIGTERM, handler)
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    return pycolmap


class _LazyPycolmap:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module's contents must not cause the import.
            raise AttributeError(name)
        return getattr(_import_pycolmap(), name)


if TYPE_CHECKING:
    import pycolmap
else:
    pycolmap = _LazyPycolmap()


class _Server:
    """The caller's end of the other process, which is started at first use and again after a failure.

    multiprocessing would import the user's main module there, and with it PyTorch.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, task: Callable[[], Result]) -> Result:
        request = pickle.dumps((Path.cwd(), task))
        with self._lock:
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request)
                process.stdin.flush()
                result, error = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError) as failure:
                self.stop()
                raise VggsError(
                    "COLMAP's process ended without an answer; if memory ran out, use fewer photos"
                ) from failure
            except BaseException:
                self.stop()  # Its late answer would be taken for the next call's.
                raise
        if error:
            raise error
        return result

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )


_server = _Server()
atexit.register(_server.stop)


def _serve() -> None:
    """Answer the caller's requests until it closes our input."""
    global _runs_apart
    _runs_apart = False
    with suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)
        while True:
            folder, task = pickle.load(sys.stdin.buffer)
            os.chdir(folder)
            reply: tuple[Any, Exception | None]
            try:
                reply = task(), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                reply = None, error
            pickle.dump(reply, replies)
            replies.flush()
