"""The runtime's operations on emulated memory, with a GPU's limits and a count of the work."""

import math
import random
import threading
from collections import Counter
from contextlib import nullcontext
from functools import partial, wraps

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._core.by_column import HostTable
from tests.emulator.arrays import DeviceArray, Memory
from tests.emulator.native import KernelError, Library, require_toolchain

_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_STATIC_SHARED_BYTES = 48 << 10

_libraries = {}
_lock = threading.Lock()


def _counted(method):
    @wraps(method)
    def call(self, *arguments):
        with _lock:
            self.calls[method.__name__] += 1
        return method(self, *arguments)

    return call


class EmulatedRuntime(Runtime):
    """A small GPU. `seed` picks the order of threads; `cpu_seconds` limits one launch.

    It counts `launches` by kernel, other `calls` by method, `n_synchronizations`, `bytes_uploaded`,
    `bytes_downloaded` and `peak_bytes`, and lists the `sources` it was asked for. `total_bytes`
    may be changed.
    """

    name = "cuda:0"
    model = "Emulated GPU"

    # (file, kernel) for every launch in this process, by any instance.
    reached: set[tuple[str, str]] = set()  # noqa: RUF012

    def __init__(
        self,
        *,
        arch=900,
        seed=0,
        total_bytes=1 << 30,
        max_shared_bytes=64 << 10,
        n_multiprocessors=2,
        cpu_seconds=30.0,
    ):
        require_toolchain()
        super().__init__()
        self.arch = arch
        self.max_shared_bytes = max_shared_bytes
        self.n_multiprocessors = n_multiprocessors
        self.cpu_seconds = cpu_seconds
        self.sources = []
        self._random = random.Random(seed)
        self._memory = Memory(total_bytes)
        self.reset_counters()

    def reset_counters(self):
        self.launches, self.calls = Counter(), Counter()
        self.n_synchronizations = self.bytes_uploaded = self.bytes_downloaded = 0
        self._memory.peak_bytes = self._memory.used_bytes

    n_launches = property(lambda self: self.launches.total())
    used_bytes = property(lambda self: self._memory.used_bytes)
    peak_bytes = property(lambda self: self._memory.peak_bytes)

    @property
    def total_bytes(self):
        return self._memory.total_bytes

    @total_bytes.setter
    def total_bytes(self, n_bytes):
        self._memory.total_bytes = n_bytes

    def costs(self):
        """All that it has counted. Every new array is an allocation, and CuPy runs the routines."""
        calls = self.calls
        return {
            "launches": self.n_launches,
            "routines": calls["astype"] + calls["concatenate"] + calls["take"] + calls["cumsum"],
            "memsets": calls["zeros"],
            "allocations": calls["empty"],
            "queries": calls["free_bytes"],
            "uploads": calls["upload"],
            "waits": self.n_synchronizations,
            "bytes up": self.bytes_uploaded,
            "bytes down": self.bytes_downloaded,
        }

    def activate(self):
        return nullcontext()

    @_counted
    def free_bytes(self):
        return max(self.total_bytes - self.used_bytes, 0)

    def synchronize(self):
        with _lock:
            self.n_synchronizations += 1

    @_counted
    def empty(self, shape, dtype):
        return self._memory.allocate(shape, dtype)

    @_counted
    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array._data[...] = 0
        return array

    @_counted
    def upload(self, array):
        if not isinstance(array, HostTable):
            raise TypeError(f"upload needs a host array, not {type(array).__name__}")
        with _lock:
            self.bytes_uploaded += array.nbytes
        return self._store(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))

    def download(self, array, out=None):
        data = self._read(array)
        self.synchronize()
        with _lock:
            self.bytes_downloaded += data.nbytes
        if out is None:
            return data.copy()
        if (out.shape, out.dtype) != (data.shape, data.dtype) or not out.flags.c_contiguous:
            raise TypeError(f"out must be C-contiguous, and match {array}")
        out[...] = data
        return out

    def adopt(self, array):
        if not isinstance(array, DeviceArray):
            array = array.__dlpack__()
        if not isinstance(array, DeviceArray):
            raise TypeError("adopt needs a GPU array")
        is_usable = array._memory is self._memory and array._data.flags.c_contiguous
        return array if is_usable else self._store(array._data)

    def astype(self, array, dtype):
        data = self._read(array)
        if data.dtype == dtype:
            return array
        with _lock:
            self.calls["astype"] += 1
        with np.errstate(all="ignore"):
            return self._store(_flush_denormals(_flush_denormals(data).astype(dtype)))

    @_counted
    def concatenate(self, arrays):
        return self._store(np.concatenate([self._read(array) for array in arrays], casting="no"))

    @_counted
    def take(self, array, indices):
        indices = self._read(indices)
        if indices.dtype.kind not in "iu" or (indices < 0).any():
            raise IndexError("take needs integers that are not negative")
        return self._store(self._read(array)[indices])

    @_counted
    def cumsum(self, array):
        return self._store(np.cumsum(self._read_integers(array), dtype=array.dtype))

    @_counted
    def sort(self, array):
        self._read_integers(array).sort()

    def address(self, array):
        data = self._read(array)
        if not data.flags.c_contiguous:
            raise TypeError(f"a kernel needs a C-contiguous array on {self.name}")
        return data.ctypes.data if data.size else 0

    def compile(self, source):
        self.sources.append(source)
        key = (source.text, self.arch)
        if key not in _libraries:
            _libraries[key] = Library(source, self.arch)
        return {
            kernel: partial(self._launch, _libraries[key], source.name, kernel)
            for kernel in source.kernels
        }

    def _launch(self, library, file_name, kernel, grid, block, shared_bytes, values):
        grid = _dimensions(f"{kernel}'s grid", grid, _MAX_GRID)
        block = _dimensions(f"{kernel}'s block", block, _MAX_BLOCK)
        if math.prod(block) > (limit := library.max_threads(kernel)):
            raise KernelError(f"{kernel} allows {limit} threads in a block, not {block}")
        static_bytes = library.static_shared_bytes(kernel)
        fits = 0 <= shared_bytes <= self.max_shared_bytes - static_bytes
        if not fits or static_bytes > _MAX_STATIC_SHARED_BYTES:
            raise KernelError(
                f"{kernel} asks for too much shared memory: "
                f"{static_bytes} static and {shared_bytes} dynamic bytes"
            )
        with _lock:
            self.launches[kernel] += 1
            self.reached.add((file_name, kernel))
            seed = self._random.getrandbits(64)
        library.launch(kernel, grid, block, shared_bytes, values, seed, self.cpu_seconds)

    def _store(self, data):
        array = self.empty(data.shape, data.dtype)
        array._data[...] = data
        return array

    def _read(self, array):
        if not isinstance(array, DeviceArray):
            raise TypeError(f"a kernel needs a device array, not {type(array).__name__}")
        if array._memory is not self._memory:
            raise TypeError("this array is on another device")
        return array._data

    def _read_integers(self, array):
        data = self._read(array)
        if data.ndim != 1 or data.dtype.kind not in "iu":
            raise TypeError(f"expected a 1-D integer array, not {array}")
        return data


def _dimensions(what, sizes, limits):
    padded = (*sizes, 1, 1)[:3]
    if len(sizes) > 3 or not all(1 <= n <= limit for n, limit in zip(padded, limits, strict=True)):
        raise KernelError(f"{what} is {sizes}, outside the limits {limits}")
    return padded


def _flush_denormals(data):
    if data.dtype != np.float32:
        return data
    return np.where(np.abs(data) < np.finfo(np.float32).tiny, np.copysign(0, data), data)
