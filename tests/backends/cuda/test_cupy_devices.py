"""The real runtime beside other GPUs and allocators, over a stand-in for CuPy with two GPUs."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

from benchmarks import workloads
from gpuforest import RandomForestClassifier
from tests.backends.cuda.test_cupy_copies import PROPERTIES

FREE, POOLED = 1000, 50


class Pool:
    limit = 0

    def malloc(self, size):
        raise NotImplementedError

    def free_bytes(self):
        return POOLED

    def used_bytes(self):
        return 30

    def get_limit(self):
        return self.limit


@dataclass
class Device:
    """Selecting a GPU starts its context, as it does from CUDA 12 on."""

    cupy: "TwoGpus"
    id: int

    def use(self):
        self.cupy.current = self.id
        self.cupy.started.add(self.id)

    def __enter__(self):
        self.earlier = self.cupy.current or 0
        self.use()

    def __exit__(self, *error):
        Device(self.cupy, self.earlier).use()


@dataclass
class Array:
    device: Device

    def copy(self):
        cupy = self.device.cupy
        cupy.calls.append(f"copy {self.device.id} to {cupy.current}")
        return Array(Device(cupy, cupy.current))


class TwoGpus:
    """A context's handle is its GPU's number plus one."""

    ndarray, RawKernel = Array, None

    def __init__(self):
        self.current, self.started, self.calls = None, set(), []
        self.allocator = Pool().malloc
        stream = SimpleNamespace(synchronize=lambda: self.calls.append(f"wait for {self.current}"))
        self.cuda = SimpleNamespace(
            Device=lambda index: Device(self, index),
            Event=None,
            MemoryPool=Pool,
            get_allocator=lambda: self.allocator,
            get_current_stream=lambda: stream,
            driver=SimpleNamespace(
                ctxGetCurrent=lambda: 0 if self.current is None else self.current + 1,
                ctxSetCurrent=lambda handle: setattr(self, "current", handle - 1),
            ),
            runtime=SimpleNamespace(
                getDeviceProperties=lambda index: PROPERTIES, memGetInfo=lambda: (FREE, 2 * FREE)
            ),
        )

    def asarray(self, array, order):
        return array if array.device.id == self.current else array.copy()


@pytest.fixture
def cupy():
    return TwoGpus()


@pytest.fixture
def second_gpu(cupy, monkeypatch):
    spec = find_spec("gpuforest._backends.cuda.cupy_runtime")
    module = module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        spec.loader.exec_module(module)
    return module.CupyRuntime(1)


def test_using_the_second_gpu_does_not_start_the_first(cupy, second_gpu):
    for _ in range(2):
        with second_gpu.activate(), second_gpu.activate():
            assert cupy.current == 1
    assert cupy.started == {1}


def test_a_thread_gets_back_the_gpu_that_it_was_using(cupy, second_gpu):
    Device(cupy, 0).use()
    with pytest.raises(MemoryError), second_gpu.activate():
        assert cupy.current == 1
        raise MemoryError
    assert cupy.current == 0


@pytest.mark.parametrize(
    ("source", "calls"), [(0, ["wait for 0", "copy 0 to 1", "wait for 1"]), (1, [])]
)
def test_only_a_copy_between_gpus_waits_for_both(cupy, second_gpu, source, calls):
    with second_gpu.activate():
        assert second_gpu.adopt(Array(Device(cupy, source))).device.id == 1
    assert cupy.calls == calls


def test_a_pool_counts_only_while_it_allocates(cupy, second_gpu):
    assert second_gpu.free_bytes() == FREE + POOLED
    cupy.allocator.__self__.limit = 100
    assert second_gpu.free_bytes() == 70
    cupy.allocator = lambda size: None
    assert second_gpu.free_bytes() == FREE


@pytest.mark.gpu
def test_a_fit_takes_its_memory_from_another_allocator(gpu):
    import cupy

    X, y = workloads.binary(3000)
    sizes = []

    def allocate(size):
        sizes.append(size)
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    with cupy.cuda.using_allocator(allocate):
        shares = RandomForestClassifier(5, random_state=0, device="cuda").fit(X, y).predict_proba(X)
    expected = RandomForestClassifier(5, random_state=0, device="cpu").fit(X, y).predict_proba(X)
    assert_array_equal(shares, expected)
    assert sum(sizes) > X.nbytes
