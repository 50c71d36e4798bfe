"""Measure a table's columns, and turn its rows into points."""

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Module, Runtime, ceil_div
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import ColumnRanges, Metric
from gpuforest._model.trees import Array

BLOCK = 256
THREADS_PER_MULTIPROCESSOR = 1024  # of a column reduction; each ends with atomics
MIN_STRIP_ROWS = 16
COLUMNS_PER_THREAD = 8


def readable(runtime: Runtime, X: Array) -> Array:
    """The same values in a dtype that kernels have."""
    if X.dtype == np.bool_:
        return X.view(np.uint8)
    return runtime.astype(X, np.float32) if X.dtype == np.float16 else X


def column_ranges(runtime: Runtime, X: Array) -> ColumnRanges:
    complements, keys, has_missing = _reduce_columns(runtime, "column_ranges", X, 3)
    keys = np.array([~complements, keys])
    # A column of NaN alone has no keys, and its zeros decode as NaN.
    lows, highs = np.where(keys >> 63, keys ^ np.uint64(2**63), ~keys).view(np.float64)
    return ColumnRanges(lows, highs, has_missing > 0)


def sum_columns(runtime: Runtime, X: Array, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return _reduce_columns(
        runtime, "sum_columns", X, 4, runtime.upload(lows), runtime.upload(steps)
    )


def place_points(runtime: Runtime, X: Array, metric: Metric) -> Array:
    """float64 (ceil(n_rows / WARP), n_features, WARP)."""
    X = readable(runtime, X)
    n_rows, n_features = X.shape
    points = runtime.empty((ceil_div(n_rows, WARP), n_features, WARP), np.float64)
    columns = runtime.upload(np.array([metric.fills, metric.origins, metric.scales]))
    n_threads = len(points) * WARP * ceil_div(n_features, COLUMNS_PER_THREAD)
    _module(runtime, X).launch(
        "place_points", ceil_div(n_threads, BLOCK), BLOCK,
        X, columns, metric.gain, points, n_rows, n_features,
    )  # fmt: skip
    return points


def _reduce_columns(
    runtime: Runtime, kernel: str, X: Array, n_results: int, *inputs: Array
) -> np.ndarray:
    X = readable(runtime, X)
    n_rows, n_features = X.shape
    n_threads = runtime.n_multiprocessors * THREADS_PER_MULTIPROCESSOR
    n_strips = min(ceil_div(n_threads, n_features), ceil_div(n_rows, MIN_STRIP_ROWS))
    results = runtime.zeros((n_results, n_features), np.uint64)
    _module(runtime, X).launch(
        kernel, ceil_div(n_strips * n_features, BLOCK), BLOCK,
        X, *inputs, results, n_rows, n_features, n_strips,
    )  # fmt: skip
    return runtime.download(results)


def _module(runtime: Runtime, X: Array) -> Module:
    return runtime.module(
        "neighbors/points", Value=C_TYPES[X.dtype], COLUMNS_PER_THREAD=COLUMNS_PER_THREAD
    )
