"""From a `device` parameter to a back end, or to an error that names the fix."""

import os
import re
import threading
from functools import cache
from importlib.util import find_spec
from numbers import Integral

import numpy as np

from gpuforest._backends.cpu.backend import CpuBackend
from gpuforest._backends.cuda.backend import CudaBackend
from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._backends.driver import LEAST_CAPABILITY, LEAST_FOR_CUDA_13, find_driver
from gpuforest._backends.protocol import Backend
from gpuforest._core.malloc import reuse_freed_memory
from gpuforest._core.threads import count_threads
from gpuforest._core.warn import warn_caller

_GPU_NAME = re.compile(r"cuda(?::(\d+))?")
_auto_gave_up = threading.Event()  # set once "auto" has warned about an unusable GPU


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""


class NoGpuError(DeviceError):
    """There is no such GPU, as opposed to one that does not work."""


def get_backend(device: str, n_jobs: int | None = None) -> Backend:
    """The back end for "auto", "cpu", "cuda" or "cuda:N". `n_jobs` counts the CPU's threads."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    reuse_freed_memory()
    if isinstance(device, str) and (gpu := _GPU_NAME.fullmatch(device)):
        return CudaBackend(open_runtime(int(gpu[1] or 0)))
    if device not in ("auto", "cpu"):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    if device == "auto" and not _auto_gave_up.is_set():
        try:
            return CudaBackend(open_runtime(0))
        except NoGpuError:
            pass
        except DeviceError as error:
            _auto_gave_up.set()
            warn_caller(f"gpuforest is using the CPU. {error}", RuntimeWarning)
    return CpuBackend(count_threads(n_jobs))


def follow_data(device: str, data_device: str | None) -> str:
    """`device`, or the GPU that holds the data where `device` leaves the choice open."""
    return data_device if data_device and device in ("auto", "cuda") else device


def refuse_forked_gpu() -> None:
    """A forked process inherits its parent's runtimes and arrays, but CUDA serves none of them."""
    driver = find_driver()
    if driver is not None and driver.n_gpus and driver.pid != os.getpid():
        raise DeviceError(
            "This process was forked after its parent had used the GPU, so it can reach neither "
            'the GPU nor trees that lie there. Start worker processes with "spawn", not "fork".'
        )


def open_runtime(index: int) -> Runtime:
    """The one runtime of a GPU, which has been seen to compile and run a kernel."""
    refuse_forked_gpu()
    return _open_once(index)


@cache
def _open_once(index: int) -> Runtime:
    driver = find_driver()
    if driver is None:
        raise NoGpuError(
            'No GPU was found: there is no NVIDIA driver. Install one, or use device="cpu".'
        )
    if driver.error:
        raise DeviceError(
            f"The NVIDIA driver would not start (CUDA error {driver.error}). Check that "
            'nvidia-smi works, and start worker processes with "spawn", not "fork".'
        )
    if index >= driver.n_gpus:
        raise NoGpuError(
            f"No GPU cuda:{index} was found: the NVIDIA driver shows {driver.n_gpus}. "
            'Check CUDA_VISIBLE_DEVICES, or use device="cpu".'
        )
    capability = driver.capabilities.get(index, LEAST_FOR_CUDA_13)
    described = "cuda:{} has compute capability {}.{}".format(index, *capability)
    if capability < LEAST_CAPABILITY:
        raise DeviceError(
            "{}, and the kernels need at least {}.{}. ".format(described, *LEAST_CAPABILITY)
            + 'No installation changes that, so use device="cpu" or a newer GPU.'
        )
    if driver.extra is None:
        raise DeviceError("The NVIDIA driver is older than CUDA 12. Update it to 525 or newer.")
    install = f'pip install ".[{driver.extra}]" in gpuforest\'s source folder'
    if capability < LEAST_FOR_CUDA_13:
        install += f", since {described}, for which CUDA 13 cannot compile"
    if find_spec("cupy") is None:
        raise DeviceError(f"There is a GPU, but CuPy is not installed. Run {install}.")
    try:
        return _start_cupy(index)
    except Exception as error:  # CuPy reports a broken installation in many ways
        raise DeviceError(
            f"CuPy cannot use cuda:{index} ({type(error).__name__}: {error}). "
            f"If the GPU is free, uninstall every CuPy package and run {install}."
        ) from error


def _start_cupy(index: int) -> Runtime:
    from gpuforest._backends.cuda import cupy_runtime

    version = cupy_runtime.versions()["CuPy"]
    if tuple(map(int, version.split(".")[:2])) < (14, 1):
        raise RuntimeError(f"gpuforest needs CuPy 14.1 or newer, not {version}")
    runtime = cupy_runtime.CupyRuntime(index)
    with runtime.activate():
        runtime.download(runtime.astype(runtime.zeros(1, np.uint8), np.int32))
    return runtime
