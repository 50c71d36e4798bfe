"""The runtime on a real GPU. No other module imports CuPy."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from joblib import cpu_count
from numpy.typing import DTypeLike

from gpuforest._backends.cuda.runtime import Kernel, Runtime, Shape
from gpuforest._backends.cuda.source import COMPILER_OPTIONS, Source
from gpuforest._core.by_column import ColumnTable, HostTable
from gpuforest._model.trees import Array

# The driver copies ordinary host memory with one thread: 112 MB took 16 ms to an H200, against
# 4 ms in pieces of this size, through a pinned buffer for each of several threads.
PIECE_BYTES = 4 << 20
COPY_THREADS = 8
AHEAD_BYTES = 64 << 20  # of chunks on their way while an earlier one is in use

Host = Any  # a NumPy array, or a list of its rows, which may need a cast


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
        self._copiers = ThreadPoolExecutor(min(COPY_THREADS, cpu_count()), "gpuforest-copy")
        self._copier = threading.local()

    @contextmanager
    def activate(self) -> Iterator[None]:
        # CuPy's `Device` block would end by selecting GPU 0, and so start it, in a thread that had
        # used no GPU. Such a thread stays on this one.
        earlier = cupy.cuda.driver.ctxGetCurrent()
        cupy.cuda.Device(self.index).use()
        try:
            yield
        finally:
            if earlier:
                cupy.cuda.driver.ctxSetCurrent(earlier)

    def free_bytes(self) -> int:
        free: int = cupy.cuda.runtime.memGetInfo()[0]
        pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
        if not isinstance(pool, cupy.cuda.MemoryPool):  # importing cuDF installs its own allocator
            return free
        free, limit = free + pool.free_bytes(), pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return cupy.empty(shape, dtype)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return cupy.zeros(shape, dtype)

    def upload(self, array: HostTable) -> Array:
        return _finished(*self._start_upload(array))

    def upload_chunks(self, array: HostTable, chunk_rows: int) -> Iterator[Array]:
        ahead = max(AHEAD_BYTES // array[:chunk_rows].nbytes, 1)
        started: deque[tuple[Array, list[Future[None]]]] = deque()
        for start in range(0, len(array), chunk_rows):
            started.append(self._start_upload(array[start : start + chunk_rows]))
            if len(started) > ahead:
                yield _finished(*started.popleft())
        while started:
            yield _finished(*started.popleft())

    def download(self, array: Array, out: np.ndarray | None = None) -> np.ndarray:
        if array.nbytes < PIECE_BYTES:
            return array.get(out=out)  # type: ignore[no-any-return]
        out = np.empty(array.shape, array.dtype) if out is None else out
        flat = out.reshape(-1)
        return _finished(out, self._start_copy(flat, array.reshape(-1), to_device=False))

    def _start_upload(self, array: HostTable) -> tuple[Array, list[Future[None]]]:
        if isinstance(array, ColumnTable) and array.nbytes >= PIECE_BYTES:
            by_column = cupy.empty(array.shape[::-1], array.dtype)  # `_finished` turns it
            return by_column.T, self._start_copy(array.columns, by_column, to_device=True)
        copy = cupy.empty(array.shape, array.dtype.newbyteorder("="))
        if array.nbytes < PIECE_BYTES:
            copy.set(np.ascontiguousarray(array, copy.dtype))
            return copy, []
        return copy, self._start_copy(array, copy, to_device=True)

    def _start_copy(self, host: Host, device: Array, to_device: bool) -> list[Future[None]]:
        queued = cupy.cuda.get_current_stream().record()  # work that may still use this memory
        return [
            self._copiers.submit(self._copy_piece, *pieces, queued, to_device)
            for pieces in _pieces(host, device)
        ]

    def _copy_piece(
        self, host: Host, device: Array, queued: cupy.cuda.Event, to_device: bool
    ) -> None:
        mine = self._copier
        if not hasattr(mine, "stream"):
            cupy.cuda.Device(self.index).use()
            mine.buffer = cupy.cuda.alloc_pinned_memory(PIECE_BYTES)
            mine.stream = cupy.cuda.Stream(non_blocking=True)
        pinned = np.frombuffer(mine.buffer, device.dtype, device.size).reshape(device.shape)
        mine.stream.wait_event(queued)
        if to_device:
            if isinstance(host, list):
                np.stack(host, out=pinned)
            else:
                np.copyto(pinned, host)
            device.data.copy_from_host_async(mine.buffer.ptr, device.nbytes, mine.stream)
            mine.stream.synchronize()
        else:
            device.data.copy_to_host_async(mine.buffer.ptr, device.nbytes, mine.stream)
            mine.stream.synchronize()
            np.copyto(host, pinned)

    def adopt(self, array: Any) -> Array:
        if not isinstance(array, cupy.ndarray):
            array = cupy.from_dlpack(array)
        if array.device.id == self.index:
            return cupy.asarray(array, order="C")
        # CuPy orders a copy between GPUs neither after the source's work nor before its reuse.
        with array.device:
            array = cupy.asarray(array, order="C")
            cupy.cuda.get_current_stream().synchronize()
        copy = array.copy()
        self.synchronize()
        return copy

    def astype(self, array: Array, dtype: DTypeLike) -> Array:
        return array.astype(dtype, copy=False)

    def concatenate(self, arrays: list[Array]) -> Array:
        return cupy.concatenate(arrays)

    def take(self, array: Array, indices: Array) -> Array:
        return array.take(indices, axis=0)

    def cumsum(self, array: Array) -> Array:
        return cupy.cumsum(array, dtype=array.dtype)

    def sort(self, array: Array) -> None:
        array.sort()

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


def _pieces(host: Host, device: Array) -> Iterator[tuple[Host, Array]]:
    """Matching parts of two arrays of one shape, each contiguous on the device."""
    n_rows = PIECE_BYTES // device[:1].nbytes
    for start in range(0, len(host), max(n_rows, 1)):
        if n_rows:
            yield host[start : start + n_rows], device[start : start + n_rows]
        else:
            yield from _pieces(host[start], device[start])


def _finished(result: Array, copies: list[Future[None]]) -> Array:
    for copy in copies:
        copy.result()
    return result if result.flags.c_contiguous else result.copy(order="C")
