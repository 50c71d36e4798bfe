"""Decide how rows become points: what stands in for NaN, and the unit of each column."""

import math

import numpy as np

from gpuforest._backends.constants import MIN_EXPONENT
from gpuforest._backends.moments import column_moments, finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, InfiniteValueError, Metric
from gpuforest._backends.screening import MAX_COLUMNS, POINT_BITS
from gpuforest._trees.nodes import Array


def choose_metric(
    backend: Backend, X: Array, queries: Array | None = None, scale: bool = False
) -> Metric:
    """NaN counts as its column's mean in `X`. With `scale`, columns are standardised over `X`."""
    n_features = X.shape[1]
    if n_features > MAX_COLUMNS:
        raise ValueError(f"X has {n_features:,} columns, and the limit is {MAX_COLUMNS:,}.")
    ranges = [finite_ranges(backend, [X])]
    if queries is not None:
        try:
            ranges.append(finite_ranges(backend, [queries]))
        except InfiniteValueError as error:
            raise ValueError(f"queries contains infinity in column {error.column}.") from None
    ends = np.array([end for found in ranges for end in (found.lows, found.highs)])
    refuse_large_values(ends, "distances")
    fills, origins, scales = np.zeros(n_features), np.zeros(n_features), np.ones(n_features)
    if scale or any(found.has_missing.any() for found in ranges):
        fills, deviations = column_moments(backend, [X], ranges[0])
        if scale:
            origins, scales = fills, np.where(deviations > 0, deviations, 1.0)
    reach = np.fmax.reduce(np.abs(ends - origins) / scales, axis=None, initial=0)
    gain = math.ldexp(1, min(POINT_BITS - math.frexp(reach)[1], -MIN_EXPONENT))
    return Metric(fills, origins, scales, gain)
