"""Measure a table's columns, and turn its rows into points."""

import numpy as np

from gpuforest._backends.protocol import ColumnRanges, Metric

BLOCK_CELLS = 2**16  # stay in the cache
LINE_CELLS = 2**10  # NumPy is slow at reducing shorter rows, so they are laid end to end


def column_ranges(X: np.ndarray) -> ColumnRanges:
    lows, highs = (_reduce_columns(extreme, X).astype(np.float64) for extreme in (np.fmin, np.fmax))
    return ColumnRanges(lows, highs, _reduce_columns(np.logical_or, np.isnan(X)))


def _reduce_columns(operation: np.ufunc, X: np.ndarray) -> np.ndarray:
    per_line = LINE_CELLS // X.shape[1]
    if 1 < per_line < len(X) and X.flags.c_contiguous:
        n_rows = len(X) - len(X) % per_line
        line = operation.reduce(X[:n_rows].reshape(n_rows // per_line, -1))
        X = np.concatenate([line.reshape(per_line, -1), X[n_rows:]])
    return np.asarray(operation.reduce(X))


def sum_columns(X: np.ndarray, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    sums = np.zeros((4, X.shape[1]), np.uint64)
    step = max(BLOCK_CELLS // X.shape[1], 16)
    for first in range(0, len(X), step):
        block = X[first : first + step]
        is_known = ~np.isnan(block)
        units = np.where(is_known, (block - lows) / steps, 0).astype(np.uint64)
        squares = units * units
        terms = (is_known, units, squares >> 32, squares & 0xFFFFFFFF)
        sums += [term.sum(axis=0, dtype=np.uint64) for term in terms]
    return sums


def place_points(X: np.ndarray, metric: Metric) -> np.ndarray:
    """C-ordered float64 (n_rows, n_features)."""
    points = X.astype(np.float64, order="C")
    np.copyto(points, metric.fills, where=np.isnan(X))
    if metric.origins.any() or (metric.scales != 1).any():
        points -= metric.origins
        points /= metric.scales
    points *= metric.gain
    return points
