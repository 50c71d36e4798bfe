"""The real runtime's uploads and downloads, over a stand-in for CuPy that needs no GPU.

A stream does its work as late as CUDA allows, so a missing wait gives wrong bytes every time.
"""

import ctypes
import sys
import threading
from collections import deque
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._core.by_column import ColumnTable

DEVICE = 1  # a new thread starts on device 0
DTYPES = ["?", "i1", "u2", ">i2", "f2", "i4", "f4", ">f4", "i8", "u8", "f8", ">f8"]
PROPERTIES = {
    "name": b"stand-in",
    "totalGlobalMem": 2**30,
    "multiProcessorCount": 1,
    "sharedMemPerBlockOptin": 2**16,
}


class Stream:
    def __init__(self, device_id):
        self.device_id = device_id
        self.work, self.n_queued = deque(), 0
        self.lock = threading.Lock()

    def queue(self, job):
        with self.lock:
            self.work.append(job)
            self.n_queued += 1

    def record(self):
        return SimpleNamespace(stream=self, n_jobs=self.n_queued)

    def wait_event(self, event):
        self.queue(lambda: event.stream.run(event.n_jobs))

    def synchronize(self):
        self.run(self.n_queued)

    def run(self, n_jobs):
        with self.lock:
            while self.n_queued - len(self.work) < n_jobs:
                self.work.popleft()()


class Pinned(bytearray):
    @property
    def ptr(self):
        return np.frombuffer(self, np.uint8).ctypes.data


class Pointer:
    """Its copies move raw bytes, whatever the array's strides."""

    def __init__(self, cupy, values):
        self.cupy, self.values = cupy, values
        self.ptr, self.device_id = values.ctypes.data, DEVICE

    def copy_from_host_async(self, mem, size, stream):
        self._queue(mem, size, stream, lambda: ctypes.memmove(self.ptr, mem, size))

    def copy_to_host_async(self, mem, size, stream):
        self._queue(mem, size, stream, lambda: ctypes.memmove(mem, self.ptr, size))

    def _queue(self, mem, size, stream, job):
        assert stream.device_id == DEVICE
        assert size <= min(len(self.cupy.pinned[mem]), self.values.nbytes)
        stream.queue(job)


class DeviceArray:
    def __init__(self, cupy, values):
        self._cupy, self._values = cupy, values
        self.shape, self.size, self.nbytes = values.shape, values.size, values.nbytes
        self.dtype, self.data = values.dtype, Pointer(cupy, values)
        self.flags = SimpleNamespace(c_contiguous=values.flags.c_contiguous)

    @property
    def T(self):
        return DeviceArray(self._cupy, self._values.T)

    def __getitem__(self, key):
        assert isinstance(key, int | slice)
        return DeviceArray(self._cupy, self._values[key, ...])

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def reshape(self, *shape):
        return DeviceArray(self._cupy, self._values.reshape(*shape, copy=False))

    def copy(self, order):
        result = self._cupy.empty(self.shape, self.dtype, order)
        self._cupy.stream.queue(lambda: np.copyto(result._values, self._values))
        return result

    def set(self, arr):
        self._check(arr)
        staged = arr.copy()  # as the driver does with memory that is not pinned
        self._cupy.stream.queue(lambda: np.copyto(self._values, staged))

    def get(self, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        self._check(out)
        assert out.flags.forc
        self._cupy.stream.synchronize()
        np.copyto(out, self._values)
        return out

    def _check(self, host):
        assert isinstance(host, np.ndarray)
        assert (host.dtype, host.shape) == (self.dtype, self.shape)
        assert self._values.flags.forc


class StandIn:
    """The `cupy` module, with `stream` as the caller's current one."""

    ndarray, RawKernel = DeviceArray, None

    def __init__(self):
        self.stream, self.pinned, self._thread = Stream(DEVICE), {}, threading.local()
        self.cuda = SimpleNamespace(
            Device=lambda index: SimpleNamespace(use=lambda: setattr(self._thread, "id", index)),
            Event=None,
            Stream=lambda non_blocking: Stream(getattr(self._thread, "id", 0)),
            alloc_pinned_memory=self._pin,
            get_current_stream=lambda: self.stream,
            runtime=SimpleNamespace(getDeviceProperties=lambda index: PROPERTIES),
        )

    def empty(self, shape, dtype, order="C"):
        """The pool hands out memory that queued kernels have yet to write to."""
        values = np.zeros(shape, dtype, order)
        assert values.dtype.isnative
        self.stream.queue(lambda: values.fill(1))
        return DeviceArray(self, values)

    def _pin(self, size):
        memory = Pinned(size)
        self.pinned[memory.ptr] = memory
        return memory


@pytest.fixture
def start(monkeypatch):
    """`start(**constants)` gives a runtime from a private copy of the module."""
    spec = find_spec("gpuforest._backends.cuda.cupy_runtime")
    module, runtimes = module_from_spec(spec), []
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", StandIn())
        spec.loader.exec_module(module)

    def start(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
        runtimes.append(module.CupyRuntime(DEVICE))
        return runtimes[-1]

    yield start
    for runtime in runtimes:
        runtime._copiers.shutdown()


def random_array(rng, shape, dtype):
    """Read-only, with its axes in any order, and steps of either sign."""
    order = rng.permutation(len(shape))
    steps = tuple(slice(None, None, step) for step in rng.choice([1, 1, -1, 2], len(shape)))
    whole = rng.integers(0, 2 if dtype == "?" else 100, 2 * np.take(shape, order)).astype(dtype)
    array = whole.transpose(order.argsort())[steps][tuple(map(slice, shape))]
    array = np.array(array, order=rng.choice(["C", "F"])) if rng.random() < 0.3 else array
    array.flags.writeable = False
    return array


def random_table(rng):
    """An array or a ColumnTable, and what its upload must hold."""
    n_rows = int(rng.choice([1, 2, 7, 40]))
    if rng.random() < 0.5:
        shape = (n_rows, *rng.choice([1, 3, 8], rng.integers(3)))
        array = random_array(rng, shape, rng.choice(DTYPES))
        return array, array.astype(array.dtype.newbyteorder("="))
    dtypes = rng.choice(DTYPES, rng.choice([1, 2, 9]))
    columns, dtype = [random_array(rng, (n_rows,), d) for d in dtypes], rng.choice(["f4", "f8"])
    return ColumnTable(columns, np.dtype(dtype)), np.column_stack(columns).astype(dtype)


def assert_holds(runtime, array, expected):
    """As a kernel would find it, and as both kinds of download do."""
    out = np.empty(expected.shape, expected.dtype)
    assert_array_equal(runtime.download(array), expected, strict=True)
    assert runtime.download(array, out) is out
    assert_array_equal(out, expected, strict=True)
    assert ctypes.string_at(runtime.address(array), array.nbytes) == expected.tobytes()


@pytest.mark.parametrize("piece_bytes", [8, 20, 64, 200, 1000, 10**5])
def test_any_table_goes_up_and_comes_down_unchanged(start, piece_bytes):
    rng, runtime = np.random.default_rng(piece_bytes), start(PIECE_BYTES=piece_bytes)
    for _ in range(min(piece_bytes, 60)):
        table, expected = random_table(rng)
        assert_holds(runtime, runtime.upload(table), expected)


@pytest.mark.parametrize("ahead_bytes", [1, 500, 10**5])
@pytest.mark.parametrize("piece_bytes", [40, 300])
def test_chunks_come_in_order_however_many_are_on_their_way(start, piece_bytes, ahead_bytes):
    rng = np.random.default_rng([piece_bytes, ahead_bytes])
    runtime = start(PIECE_BYTES=piece_bytes, AHEAD_BYTES=ahead_bytes)
    for _ in range(20):
        (table, expected), size = random_table(rng), int(rng.choice([1, 3, 13, 50]))
        chunks = runtime.upload_chunks(table, size)
        for first, chunk in zip(range(0, len(table), size), chunks, strict=True):
            assert_holds(runtime, chunk, expected[first : first + size])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_an_empty_array_keeps_its_shape(start, shape):
    runtime, array = start(PIECE_BYTES=8), np.empty(shape, np.int32)
    assert_holds(runtime, runtime.upload(array), array)


def test_an_error_on_a_copying_thread_reaches_the_caller(start):
    table = ColumnTable([np.full(9, 1j)], np.dtype("f4"))
    with pytest.raises(TypeError, match="Cannot cast"):
        start(PIECE_BYTES=8).upload(table)


def test_the_stand_in_is_left_nowhere(start):
    start()
    real = sys.modules.get("gpuforest._backends.cuda.cupy_runtime")
    assert not isinstance(sys.modules.get("cupy"), StandIn)
    assert not isinstance(getattr(real, "cupy", None), StandIn)
