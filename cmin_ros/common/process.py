"""Process-wide settings. Entry points apply them; no constructor does."""

import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Callable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's mallopt
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20  # glibc's upper limit
_GC_THRESHOLD = 50_000  # allocations; chosen, so that importing PyTorch triggers fewer collections
_PR_SET_PDEATHSIG = 1  # an option of prctl


def configure_process(retained_megabytes: int = 128) -> None:
    """Limit GDAL's block cache, and tune the garbage collector and glibc's allocator.

    Call this before the first raster is read.

    Args:
        retained_megabytes: Freed memory that glibc may keep. By default it unmaps large blocks when they are freed, and
            each forward pass page-faults them in again. 128 MB holds the activations of a 416 px fine-scale image.
    """
    os.environ.setdefault("GDAL_CACHEMAX", "128")  # MB; GDAL reads it once, and defaults to 5 % of RAM
    gc.set_threshold(_GC_THRESHOLD)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, retained_megabytes << 20)


def make_parent_death_hook() -> Callable[[], int] | None:
    """Return a `preexec_fn` that has Linux kill the child if this process is killed. Return None on other systems."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def release_freed_memory() -> None:
    """Return freed heap memory to the system. Other threads cannot reuse what loading a model has freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
