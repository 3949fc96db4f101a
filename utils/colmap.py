"""pycolmap, without the side effects of importing it."""

import signal
import threading
import zlib  # noqa: F401  (first, or pycolmap's own copy of it corrupts later PNG writes)

import pycolmap

__all__ = ["pycolmap"]

# Its logging library takes over SIGTERM, to print a stack trace and die.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
