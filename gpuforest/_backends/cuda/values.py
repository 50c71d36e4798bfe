"""Hand values of any dtype to the kernels that include values.cuh."""

import numpy as np

from gpuforest._backends.cuda.runtime import Module, Struct
from gpuforest._model.trees import Array


def format_of(module: Module, dtype: np.dtype) -> Struct:
    return module.struct("Format", kind=ord(dtype.kind), n_bits=8 * dtype.itemsize)


def as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)
