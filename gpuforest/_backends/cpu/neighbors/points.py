"""Measure a table's columns, and turn its rows into points."""

import numpy as np

from gpuforest._backends.protocol import ColumnRanges, Metric

BLOCK_CELLS = 2**16  # stay in the cache


def column_ranges(X: np.ndarray) -> ColumnRanges:
    lows, highs = np.array([np.fmin.reduce(X), np.fmax.reduce(X)], np.float64)
    return ColumnRanges(lows, highs, np.isnan(X).any(axis=0))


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
    points -= metric.origins
    points /= metric.scales
    points *= metric.gain
    return points
