"""Undo a setting of the C library that Dask leaves in the environment."""

import ctypes
import os
import platform
from functools import cache

DASKS_TRIM_THRESHOLD = "65536"


@cache
def reuse_freed_memory() -> None:
    """Dask has glibc return each freed array at once, which makes CPU fits 2 to 3.5 times as slow.

    A `LocalCluster` sets the variable in its own process, so every later child inherits it. The
    limits here are those that glibc reaches by itself without it.
    """
    is_dasks = os.environ.get("MALLOC_TRIM_THRESHOLD_") == DASKS_TRIM_THRESHOLD
    if is_dasks and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 64 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)
