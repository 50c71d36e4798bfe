"""Arrays of any library, on the host or on a GPU."""

from typing import Any

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import Backend
from gpuforest._core.by_column import ColumnTable
from gpuforest._model.trees import Array

_GPU_MEMORY = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged


def device_of(array: Any) -> str | None:
    """The GPU that holds `array`, such as "cuda:0"; None for anything else."""
    # Arrow arrays have the method too, but it fails on those that hold text or nulls.
    if isinstance(array, np.ndarray) or hasattr(array, "__arrow_c_array__"):
        return None
    if not hasattr(array, "__dlpack_device__"):
        return None
    kind, index = array.__dlpack_device__()
    return f"cuda:{index}" if kind in _GPU_MEMORY else None


def without_cudf(data: Any) -> Any:
    """cuDF's objects have no `__dlpack__` and refuse `np.asarray`, so they become pandas'."""
    return data.to_pandas() if hasattr(type(data), "to_cupy") else data


def as_array(array: Any) -> Array:
    """A NumPy array, or for GPU input a C-ordered array of the back end on the same GPU."""
    if type(array) is np.ndarray:
        return array
    array = without_cudf(array)
    if getattr(array, "requires_grad", False) is True:
        array = array.detach()  # PyTorch exports no tensor that tracks gradients
    if device := device_of(array):
        backend = get_backend(device)
        with backend.activate():
            return backend.asarray(array)
    if hasattr(array, "__dlpack__") and not hasattr(array, "__array__"):
        return np.from_dlpack(array)
    return np.asarray(array)


def to_host(array: Any) -> np.ndarray:
    """`array` as a NumPy array, copied only if it has to be."""
    array = as_array(array)
    if device := device_of(array):
        backend = get_backend(device)
        with backend.activate():
            return backend.to_host(array)
    return np.asarray(array)


def move_to(backend: Backend, array: Array) -> Array:
    """`array`, from the host or any GPU, on the back end's device."""
    return to_device(array, None if backend.name == "cpu" else backend.name)


def to_device(array: Array, device: str | None) -> Array:
    """`array` on the GPU that `device_of` calls `device`, or on the host for None."""
    if device_of(array) == device and not isinstance(array, ColumnTable):
        return array
    if device is None:
        return to_host(array)
    backend = get_backend(device)
    with backend.activate():
        return backend.asarray(array)
