"""The runtime on a real GPU. No other module imports CuPy."""

from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from gpuforest._backends.cuda.runtime import Kernel, Runtime, Shape
from gpuforest._backends.cuda.source import COMPILER_OPTIONS, Source
from gpuforest._trees.nodes import Array


def count_devices() -> int:
    """Loads the driver. Raises RuntimeError if there is none, or no GPU."""
    return int(cupy.cuda.runtime.getDeviceCount())


def versions() -> dict[str, str]:
    """Of CuPy, and the CUDA versions of the driver and the compiler."""
    driver = cupy.cuda.runtime.driverGetVersion()
    return {
        "CuPy": cupy.__version__,
        "driver": f"{driver // 1000}.{driver % 1000 // 10}",
        "NVRTC": "{}.{}".format(*cupy.cuda.nvrtc.getVersion()),
    }


class CupyRuntime(Runtime):
    def __init__(self, index: int) -> None:
        super().__init__()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.index = index
        self.name = f"cuda:{index}"
        self.model: str = properties["name"].decode()
        self.total_bytes: int = properties["totalGlobalMem"]
        self.n_multiprocessors = properties["multiProcessorCount"]
        self.max_shared_bytes = properties["sharedMemPerBlockOptin"]

    def activate(self) -> AbstractContextManager[object]:
        return cupy.cuda.Device(self.index)  # type: ignore[no-any-return]

    def free_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        free: int = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return cupy.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        copy = cupy.empty(array.shape, array.dtype)
        copy.set(array)
        return copy

    def download(self, array: Array) -> np.ndarray:
        return array.get()  # type: ignore[no-any-return]

    def adopt(self, array: Any) -> Array:
        if not isinstance(array, cupy.ndarray):
            array = cupy.from_dlpack(array)
        return cupy.asarray(array, order="C")

    def astype(self, array: Array, dtype: DTypeLike) -> Array:
        return array.astype(dtype, copy=False)

    def concatenate(self, arrays: list[Array]) -> Array:
        return cupy.concatenate(arrays)

    def take(self, array: Array, indices: Array) -> Array:
        return array.take(indices, axis=0)

    def sort(self, array: Array) -> None:
        array.sort()

    def cumsum(self, array: Array) -> Array:
        return cupy.cumsum(array, dtype=array.dtype)

    def address(self, array: Array) -> int:
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"a kernel needs a device array, not {type(array).__name__}")
        if not array.flags.c_contiguous or (array.size and array.data.device_id != self.index):
            raise TypeError(f"a kernel needs a C-contiguous array on {self.name}")
        return int(array.data.ptr)

    def compile(self, source: Source) -> dict[str, Kernel]:
        module = cupy.RawModule(code=source.text, options=COMPILER_OPTIONS)
        return {name: self._launcher(module.get_function(name)) for name in source.kernels}

    def _launcher(self, kernel: cupy.RawKernel) -> Kernel:
        kernel.max_dynamic_shared_size_bytes = self.max_shared_bytes - kernel.shared_size_bytes

        def launch(grid: Shape, block: Shape, shared_bytes: int, values: tuple[Any, ...]) -> None:
            kernel(grid, block, values, shared_mem=shared_bytes)

        return launch
