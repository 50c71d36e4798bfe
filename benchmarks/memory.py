"""Ways to find the most memory that a call adds. Each yields a function that reads the peak."""

import ctypes
import gc
import multiprocessing
import platform
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

Peak = Callable[[], int | None]
Watch = Callable[[], AbstractContextManager[Peak]]

POLL_SECONDS = 0.001


@contextmanager
def no_peak() -> Iterator[Peak]:
    yield lambda: None


@contextmanager
def resident_peak() -> Iterator[Peak]:
    """Of the resident memory of this process and its workers. Only Linux with glibc can tell."""
    if platform.libc_ver()[0] != "glibc":
        yield lambda: None
        return
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse, unseen, what its set-up has freed
    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to the present size
    before = _peak_resident_bytes()
    yield lambda: _peak_resident_bytes() - before


@contextmanager
def pool_peak() -> Iterator[Peak]:
    """Of CuPy's pool, which keeps every block that it has lent."""
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    yield lambda: pool.total_bytes() - before


@contextmanager
def device_peak() -> Iterator[Peak]:
    """Of the whole GPU, for peers with their own allocators. Polling can miss a brief peak."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    runtime, done = cupy.cuda.runtime, threading.Event()
    index, free = runtime.getDevice(), [runtime.memGetInfo()[0]]

    def poll() -> None:
        runtime.setDevice(index)
        while not done.wait(POLL_SECONDS):
            free.append(runtime.memGetInfo()[0])

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        yield lambda: free[0] - min(*free, runtime.memGetInfo()[0])
    finally:
        done.set()
        poller.join()


def _peak_resident_bytes() -> int:
    processes = ["self", *(child.pid for child in multiprocessing.active_children())]
    statuses = "".join(Path(f"/proc/{process}/status").read_text() for process in processes)
    return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses)))
