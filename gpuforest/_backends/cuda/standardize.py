"""Centre and scale a table's columns, as oblique splits read them."""

from collections.abc import Iterable

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._backends.cuda.values import as_bytes, format_of
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array

CHUNK_BYTES = 2**26  # of a host table, are uploaded at a time


def standardize(runtime: Runtime, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
    """Row-major, as codes are."""
    module = runtime.module("coding/standardize")
    n_features = X.shape[1]
    result = runtime.empty(X.shape, np.float32)
    scaling = runtime.upload(np.array([centres, factors]))
    infinite = runtime.zeros(1, np.int32)  # the first such column, counted from the end
    value_format = format_of(module, np.dtype(np.uint8) if X.dtype == np.bool_ else X.dtype)
    chunk_rows = max(CHUNK_BYTES // (n_features * X.dtype.itemsize), 1)
    chunks: Iterable[Array] = [X]
    if isinstance(X, SparseTable):
        chunks = map(runtime.upload, X.dense_chunks())
    elif isinstance(X, np.ndarray):
        chunks = runtime.upload_chunks(X, chunk_rows)
    first = 0
    for chunk in chunks:
        module.launch_threads(
            "standardize", chunk.size, as_bytes(chunk), value_format, scaling,
            result[first:], infinite, chunk.size, n_features,
        )  # fmt: skip
        first += len(chunk)
    if X.dtype.kind == "f" and (from_end := int(runtime.download(infinite)[0])):
        raise InfiniteValueError(n_features - from_end)
    return result
