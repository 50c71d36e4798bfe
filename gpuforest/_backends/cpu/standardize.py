"""Centre and scale a table's columns, as oblique splits read them."""

import numpy as np

from gpuforest._backends.cpu.neighbors.points import BLOCK_CELLS
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.constants import MAX_STANDARD_VALUE
from gpuforest._model.trees import Array

LEAST_NORMAL = 2.0**-126  # a GPU takes smaller float32 values for zero


def standardize(X: Array, centres: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Column-major, as codes are."""
    result = np.empty(X.shape, np.float32, order="F")
    step = max(BLOCK_CELLS // X.shape[1], 16)
    blocks = (X[first : first + step] for first in range(0, len(X), step))
    infinite, first = np.zeros(X.shape[1], bool), 0
    for block in X.dense_chunks() if isinstance(X, SparseTable) else blocks:
        values = block.astype(np.float64)
        if np.isinf(values).any():
            infinite |= np.isinf(values).any(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            values -= centres
            values *= factors
        np.clip(values, -MAX_STANDARD_VALUE, MAX_STANDARD_VALUE, out=values)
        values[np.abs(values) < LEAST_NORMAL] = 0
        result[first : first + len(values)] = values
        first += len(values)
    if infinite.any():
        raise InfiniteValueError(int(infinite.argmax()))
    return result
