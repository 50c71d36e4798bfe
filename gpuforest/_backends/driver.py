"""Ask the NVIDIA driver what is there. This needs no CuPy, so it can say which CuPy to install."""

import ctypes
import os
import sys
from dataclasses import dataclass, field
from functools import cache

_NO_DEVICE = 100
_STUB_LIBRARY = 34  # the toolkit's link-time stand-in for the driver
_CAPABILITY_ATTRIBUTES = 75, 76  # major and minor

LEAST_CAPABILITY = 7, 0  # a V100; before it, a block cannot ask for more shared memory
LEAST_FOR_CUDA_13 = 7, 5


@dataclass(frozen=True)
class Driver:
    cuda_version: tuple[int, int]  # the newest CUDA that it runs
    n_gpus: int
    error: int  # the status of a driver that would not start, else 0
    capabilities: dict[int, tuple[int, int]] = field(default_factory=dict)  # by GPU
    pid: int = field(default_factory=os.getpid)  # of the process that started it

    @property
    def extra(self) -> str | None:
        """This package's extra that suits the driver and its GPUs; None if they are too old."""
        usable = [found for found in self.capabilities.values() if found >= LEAST_CAPABILITY]
        if self.cuda_version[0] < 12 or (self.capabilities and not usable):
            return None
        suits_13 = self.cuda_version[0] >= 13 and all(
            found >= LEAST_FOR_CUDA_13 for found in usable
        )
        return "cuda13" if suits_13 else "cuda12"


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
        capabilities={index: _ask_capability(cuda, index) for index in range(n_gpus.value)},
    )


def _ask_capability(cuda: ctypes.CDLL, index: int) -> tuple[int, int]:
    """This opens no context on the GPU."""
    gpu, major, minor = ctypes.c_int(index), ctypes.c_int(0), ctypes.c_int(0)
    cuda.cuDeviceGet(ctypes.byref(gpu), index)
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        cuda.cuDeviceGetAttribute(ctypes.byref(part), attribute, gpu.value)
    return major.value, minor.value
