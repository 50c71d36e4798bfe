"""Choosing a device, with stand-ins for the driver and for CuPy's start."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from joblib import cpu_count

from gpuforest._backends import DeviceError, device, get_backend
from gpuforest._backends.driver import Driver, find_driver
from tests.emulator import EmulatedRuntime
from tests.forest.common import LABELS, NORMAL, classifier

ONE_GPU = Driver((13, 0), n_gpus=1, error=0)


@pytest.fixture
def machine(monkeypatch):
    """Sets up a driver, and a CuPy that is missing or fails to start."""

    def start_cupy(index):
        raise OSError("libnvrtc.so is missing")

    def set_up(driver, has_cupy=False):
        monkeypatch.setattr(device, "find_driver", lambda: driver)
        monkeypatch.setattr(device, "find_spec", lambda name: has_cupy or None)

    monkeypatch.setattr(device, "_open_once", device._open_once.__wrapped__)
    monkeypatch.setattr(device, "_auto_gave_up", threading.Event())
    monkeypatch.setattr(device, "_start_cupy", start_cupy)
    return set_up


@pytest.mark.parametrize(
    ("driver", "has_cupy", "fix", "n_warnings"),
    [
        (None, True, "no NVIDIA driver", 0),
        (Driver((13, 0), 0, 0), True, "CUDA_VISIBLE_DEVICES", 0),
        (Driver((13, 0), 0, 803), True, "CUDA error 803.*nvidia-smi", 1),
        (Driver((11, 8), 1, 0), False, "Update it", 1),
        (Driver((12, 4), 1, 0), False, r"CuPy is not installed.*\[cuda12\]", 1),
        (Driver((14, 0), 1, 0), False, r"CuPy is not installed.*\[cuda13\]", 1),
        (ONE_GPU, True, r"libnvrtc.so is missing.*\[cuda13\]", 1),
        (Driver((13, 0), 1, 0, {0: (7, 5)}), False, r"\[cuda13\]", 1),
        (Driver((13, 0), 1, 0, {0: (7, 0)}), False, r"\[cuda12\].*capability 7.0", 1),
        (Driver((13, 0), 1, 0, {0: (7, 0)}), True, r"uninstall.*\[cuda12\].*capability 7.0", 1),
        (Driver((13, 0), 2, 0, {0: (9, 0), 1: (7, 0)}), False, r"\[cuda12\]", 1),
        (Driver((13, 0), 2, 0, {0: (9, 0), 1: (6, 0)}), False, r"\[cuda13\]", 1),
        (Driver((13, 0), 1, 0, {0: (6, 0)}), True, 'capability 6.0.*7.0.*device="cpu"', 1),
    ],
)
def test_cuda_names_the_fix_and_auto_warns_once_of_an_unusable_gpu(
    machine, driver, has_cupy, fix, n_warnings
):
    machine(driver, has_cupy)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [get_backend("auto").name for _ in range(2)] == ["cpu", "cpu"]
    assert len(caught) == n_warnings
    with pytest.raises(DeviceError, match=fix):
        get_backend("cuda")


def test_the_driver_is_asked_for_each_gpus_capability(monkeypatch):
    def answer(pointer, value):
        pointer._obj.value = value

    cuda = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDriverGetVersion=lambda out: answer(out, 13_000),
        cuDeviceGetCount=lambda out: answer(out, 2),
        cuDeviceGet=lambda out, index: answer(out, 10 + index),
        cuDeviceGetAttribute=lambda out, name, gpu: answer(out, {75: 6, 76: gpu - 10}[name]),
    )
    monkeypatch.setattr("ctypes.CDLL", lambda name: cuda)
    found = find_driver.__wrapped__()
    assert (found.capabilities, found.extra) == ({0: (6, 0), 1: (6, 1)}, None)


def test_a_gpu_that_is_not_there_is_named(machine):
    machine(ONE_GPU)
    with pytest.raises(DeviceError, match="No GPU cuda:3 .* shows 1"):
        get_backend("cuda:3")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_forked_after_gpu_use_takes_the_cpu_or_names_spawn(machine, monkeypatch):
    emulator, X, y = EmulatedRuntime(), NORMAL[:50], LABELS[:50]
    machine(ONE_GPU, has_cupy=True)
    monkeypatch.setattr(device, "_start_cupy", lambda index: emulator)
    on_gpu, on_host = classifier("auto").fit(X, y), classifier("auto").fit(X, y)
    pickle.dumps(on_host)
    expected = on_host.predict_proba(X)

    def child():
        emulator.reset_counters()
        with pytest.warns(RuntimeWarning, match="using the CPU.*spawn"):
            assert (on_host.predict_proba(X) == expected).all()
        assert classifier("auto").fit(X, y).device_ == "cpu"
        for call in (lambda: classifier("cuda").fit(X, y), lambda: on_gpu.predict(X)):
            with pytest.raises(DeviceError, match="forked.*spawn"):
                call()
        assert emulator.n_launches == emulator.n_synchronizations == 0

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert classifier("auto").fit(X, y).device_ == "cuda:0"


def test_auto_takes_a_working_gpu(runtime):
    assert get_backend("auto").runtime is runtime


def test_n_jobs_counts_as_in_scikit_learn():
    assert [get_backend("cpu", n).n_threads for n in (None, 3, -1)] == [1, 3, cpu_count()]


def test_an_open_choice_follows_the_data():
    choices = [device.follow_data(name, "cuda:2") for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert choices == ["cuda:2", "cuda:2", "cuda:0", "cpu"]
    assert device.follow_data("auto", None) == "auto"


def test_importing_touches_neither_cupy_nor_the_driver():
    script = """
import sys, gpuforest, gpuforest.sampling
assert not {"cupy", "gpuforest._backends.cuda.cupy_runtime"} & sys.modules.keys()
assert gpuforest._backends.driver.find_driver.cache_info().misses == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
