"""Ask the NVIDIA driver what is there. This needs no CuPy, so it can say which CuPy to install."""

import ctypes
import os
import sys
from dataclasses import dataclass, field
from functools import cache

_NO_DEVICE = 100
_STUB_LIBRARY = 34  # the toolkit's link-time stand-in for the driver


@dataclass(frozen=True)
class Driver:
    cuda_version: tuple[int, int]  # the newest CUDA that it runs
    n_gpus: int
    error: int  # the status of a driver that would not start, else 0
    pid: int = field(default_factory=os.getpid)  # of the process that started it

    @property
    def extra(self) -> str | None:
        """The extra of this package that suits the driver; None if the driver is too old."""
        major = self.cuda_version[0]
        return f"cuda{min(major, 13)}" if major >= 12 else None


@cache
def find_driver() -> Driver | None:
    """Load and start the driver, if one is installed."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    status = cuda.cuInit(0)
    if status == _STUB_LIBRARY:
        return None
    version, n_gpus = ctypes.c_int(0), ctypes.c_int(0)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    cuda.cuDeviceGetCount(ctypes.byref(n_gpus))
    return Driver(
        cuda_version=(version.value // 1000, version.value % 1000 // 10),
        n_gpus=n_gpus.value,
        error=0 if status == _NO_DEVICE else status,
    )
