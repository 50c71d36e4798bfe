"""Have the C library keep freed arrays for reuse, which spares the CPU path many page faults."""

import ctypes
import os
import platform
from functools import cache

import numpy as np

DASKS_TRIM_THRESHOLD = "65536"


@cache
def reuse_freed_memory() -> None:
    """glibc keeps freed memory in proportion to the largest array that it has freed, up to 32 MiB.

    Dask has it return each freed array at once, which makes CPU fits 2 to 3.5 times as slow. A
    `LocalCluster` sets the variable in its own process, so every later child inherits it. The
    limits here are those that glibc reaches by itself without it.
    """
    np.empty(30 * 2**20, np.uint8)  # its pages are never touched
    is_dasks = os.environ.get("MALLOC_TRIM_THRESHOLD_") == DASKS_TRIM_THRESHOLD
    if is_dasks and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 64 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)
