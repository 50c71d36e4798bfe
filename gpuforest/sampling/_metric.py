"""Decide how rows become points: what stands in for NaN, and the unit of each column."""

import math

import numpy as np

from gpuforest._backends.constants import MIN_EXPONENT
from gpuforest._backends.protocol import Backend, ColumnRanges, InfiniteValueError, Metric
from gpuforest._backends.screening import MAX_COLUMNS, POINT_BITS
from gpuforest._trees.nodes import Array

MAX_VALUE = 1e300  # differences and distances stay finite
LEVEL_BITS = 32  # resolution of the fixed-point sums behind means and deviations


def choose_metric(
    backend: Backend, X: Array, queries: Array | None = None, scale: bool = False
) -> Metric:
    """NaN counts as its column's mean in `X`. With `scale`, columns are standardised over `X`."""
    n_features = X.shape[1]
    if n_features > MAX_COLUMNS:
        raise ValueError(f"X has {n_features:,} columns, and the limit is {MAX_COLUMNS:,}.")
    ranges = [finite_ranges(backend, X)]
    if queries is not None:
        try:
            ranges.append(finite_ranges(backend, queries))
        except InfiniteValueError as error:
            raise ValueError(f"queries contains infinity in column {error.column}.") from None
    ends = np.array([end for found in ranges for end in (found.lows, found.highs)])
    if (too_large := (np.abs(ends) > MAX_VALUE).any(axis=0)).any():
        raise ValueError(
            f"Column {too_large.argmax()} holds values beyond {MAX_VALUE:g}, too large for "
            "distances. Scale it down, or mark missing values with NaN."
        )
    fills, origins, scales = np.zeros(n_features), np.zeros(n_features), np.ones(n_features)
    if scale or any(found.has_missing.any() for found in ranges):
        fills, deviations = _moments(backend, X, ranges[0])
        if scale:
            origins, scales = fills, np.where(deviations > 0, deviations, 1.0)
    reach = np.fmax.reduce(np.abs(ends - origins) / scales, axis=None, initial=0)
    gain = math.ldexp(1, min(POINT_BITS - math.frexp(reach)[1], -MIN_EXPONENT))
    return Metric(fills, origins, scales, gain)


def finite_ranges(backend: Backend, X: Array) -> ColumnRanges:
    """The ranges of a table on the back end's device; InfiniteValueError unless they are finite."""
    ranges = backend.column_ranges(X)
    if (is_infinite := np.isinf(ranges.lows) | np.isinf(ranges.highs)).any():
        raise InfiniteValueError(int(is_infinite.argmax()))
    return ranges


def _moments(backend: Backend, X: Array, ranges: ColumnRanges) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, leaving out NaN; zeros if that is all there is."""
    lows, highs = np.nan_to_num([ranges.lows, ranges.highs]) + 0.0  # -0.0 + 0.0 is 0.0
    steps = np.ldexp(1.0, np.maximum(np.frexp(highs - lows)[1], MIN_EXPONENT) - LEVEL_BITS)
    # Python's integers hold these products exactly.
    counts, sums, upper, lower = backend.sum_columns(X, lows, steps).astype(object)
    counts = np.maximum(counts, 1)
    variances = (counts * (upper * 2**32 + lower) - sums * sums) / (counts * counts)
    means = lows + (sums / counts).astype(np.float64) * steps
    return means, np.sqrt(variances.astype(np.float64)) * steps
