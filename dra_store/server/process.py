"""Settings of the serving process as a whole, each for latency or memory that the benchmark shows."""

import ctypes
import gc
import sys
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # From glibc's malloc.h.


def tune_allocator() -> None:
    """Before any thread starts. By default glibc keeps a heap for each, and stops giving large blocks back."""
    with suppress(AttributeError):  # Another C library.
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_ARENA_MAX, 1)
        set_option(_M_MMAP_THRESHOLD, 128 << 10)


def tune_interpreter() -> None:
    """Once the modules are loaded."""
    sys.setswitchinterval(0.0002)  # By default a write would wait 5 ms for a busy thread, at each change of thread.
    gc.freeze()  # A full collection stops every thread, and would walk all modules each time.
    gc.set_threshold(5000)
