"""Fixtures that run one test on the CPU, on the emulator and, where there is one, on a GPU."""

import shutil

import pytest
from hypothesis import HealthCheck, settings

from gpuforest._backends import device as device_choice
from gpuforest._backends import get_backend
from gpuforest._backends.cuda import source
from gpuforest._backends.cuda.grow import growth
from tests.emulator import EmulatedRuntime
from tests.emulator.reach import EveryKernelIsReached

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("repeatable")

GPUS = ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_addoption(parser):
    group = parser.getgroup("emulator")
    group.addoption("--emulator-arch", type=int, default=900, help="__CUDA_ARCH__, such as 750")
    group.addoption("--emulator-seed", type=int, default=0, help="picks the order of threads")


def pytest_configure(config):
    config.pluginmanager.register(EveryKernelIsReached())


def pytest_runtest_setup(item):
    """Skip where there is no GPU. One that is there but does not work is an error."""
    if item.get_closest_marker("gpu"):
        try:
            device_choice.open_runtime(0)
        except device_choice.NoGpuError:
            pytest.skip("needs a GPU")


@pytest.fixture
def early_large_nodes(monkeypatch):
    """Nodes count as large from a few hundred rows on, so that small tables reach every kernel."""
    monkeypatch.setattr(growth, "MEDIUM_CELLS", 0)


@pytest.fixture
def emulator(request, monkeypatch, early_large_nodes):
    """A fresh emulated GPU, which is also what device="cuda" and "auto" now open."""
    options = request.config.option
    runtime = EmulatedRuntime(arch=options.emulator_arch, seed=options.emulator_seed)

    def open_runtime(index):
        if index != 0:
            raise device_choice.NoGpuError(f"No GPU cuda:{index} was found.")
        return runtime

    monkeypatch.setattr(device_choice, "open_runtime", open_runtime)
    return runtime


@pytest.fixture
def gpu(early_large_nodes):
    """The first real GPU, for tests marked `gpu`."""
    runtime = device_choice.open_runtime(0)
    runtime._modules.pop(("example",), None)  # tests write many kernel files of this name
    with runtime.activate():
        yield runtime


@pytest.fixture(params=GPUS)
def runtime(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cuda_backend(runtime):
    return get_backend(runtime.name)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    """An estimator's `device` parameter."""
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return "cuda"


@pytest.fixture
def backend(device):
    return get_backend(device)


@pytest.fixture
def write_kernels(tmp_path, monkeypatch):
    """`write_kernels(text, file_name)` adds a file to a folder that stands in for kernels/."""
    shutil.copy(source.KERNEL_FOLDER / "common.cuh", tmp_path)
    monkeypatch.setattr(source, "KERNEL_FOLDER", tmp_path)

    def write(text, file_name="example.cu"):
        (tmp_path / file_name).write_text(text, encoding="utf-8")

    return write
