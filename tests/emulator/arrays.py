"""Device memory: arrays that allow only what every launcher may rely on."""

import math
import operator
import threading
import weakref

import numpy as np

from tests.emulator import native

POISON = 0xCD
_ALIGNMENT = 256
_DLPACK_CPU, _DLPACK_CUDA = (1, 0), (2, 0)


class Memory:
    """Hands out poisoned buffers, and tells the core which addresses a kernel may touch."""

    def __init__(self, total_bytes):
        self.total_bytes = total_bytes
        self.used_bytes = 0
        self.peak_bytes = 0
        self._lock = threading.RLock()  # a finaliser may run inside `allocate`

    def allocate(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufc" or not dtype.isnative:
            raise ValueError(f"Unsupported dtype {dtype}")
        shape = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
        if min(shape, default=0) < 0:
            raise ValueError(f"Negative dimensions are not allowed: {shape}")
        n_bytes = math.prod(shape) * dtype.itemsize
        with self._lock:
            free_bytes = self.total_bytes - self.used_bytes
            if n_bytes > free_bytes:
                raise MemoryError(f"Out of memory allocating {n_bytes:,} bytes of {free_bytes:,}")
            # Padded, so that an overrun does not land in a neighbour.
            buffer = np.full(n_bytes + 3 * _ALIGNMENT, POISON, np.uint8)
            self.used_bytes += n_bytes
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        offset = _ALIGNMENT + -buffer.ctypes.data % _ALIGNMENT
        address = buffer.ctypes.data + offset
        native.core().add_allocation(address, n_bytes)
        weakref.finalize(buffer, self._release, address, n_bytes).atexit = False
        return DeviceArray(np.ndarray(shape, dtype, buffer, offset), self)

    def _release(self, address, n_bytes):
        native.core().remove_allocation(address)
        with self._lock:
            self.used_bytes -= n_bytes


def _refuse(self, *arguments, **keywords):
    raise TypeError("a device array is only a buffer: download it, or use a Runtime method")


class DeviceArray:
    """An array on the emulated GPU. It also stands in for a user's CuPy or PyTorch array."""

    __slots__ = ("__weakref__", "_data", "_memory")

    def __init__(self, data, memory):
        self._data = data
        self._memory = memory

    shape = property(lambda self: self._data.shape)
    size = property(lambda self: self._data.size)
    ndim = property(lambda self: self._data.ndim)
    dtype = property(lambda self: self._data.dtype)
    nbytes = property(lambda self: self._data.nbytes)

    def __len__(self):
        return len(self._data)

    def __repr__(self):
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    def reshape(self, *shape):
        return DeviceArray(self._data.reshape(*shape, copy=False), self._memory)

    def view(self, dtype):
        return DeviceArray(self._data.view(dtype), self._memory)

    def __getitem__(self, key):
        is_row = isinstance(key, int | np.integer) and self.ndim > 1
        if not (is_row or isinstance(key, slice)):
            raise TypeError(f"a device array can only be sliced along its first axis, not by {key}")
        return DeviceArray(self._data[key], self._memory)

    def __dlpack_device__(self):
        return _DLPACK_CUDA

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A host copy if one is asked for; otherwise a handle that only `adopt` can open."""
        if dl_device != _DLPACK_CPU:
            return DeviceArray(self._data, self._memory)
        if copy is False:
            raise BufferError("a device array reaches the host only as a copy")
        return self._data.copy().__dlpack__(max_version=max_version)

    __array_ufunc__ = None
    __array__ = __iter__ = __bool__ = __eq__ = __ne__ = __setitem__ = __reduce_ex__ = _refuse
    __hash__ = None
