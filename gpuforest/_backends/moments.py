"""Each column's mean and standard deviation, from sums that every back end finds alike."""

from collections.abc import Iterable

import numpy as np

from gpuforest._backends.protocol import Backend, ColumnRanges, InfiniteValueError
from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._model.trees import Array

MAX_VALUE = 1e300  # differences and distances stay finite
UNIT_BITS = 32  # resolution of the fixed-point sums


def finite_ranges(backend: Backend, chunks: Iterable[Array]) -> ColumnRanges:
    """The ranges of a table's row chunks on the device; InfiniteValueError unless finite."""
    parts = map(backend.column_ranges, chunks)
    ranges = next(parts)
    for part in parts:
        ranges = ColumnRanges(
            np.fmin(ranges.lows, part.lows),
            np.fmax(ranges.highs, part.highs),
            ranges.has_missing | part.has_missing,
        )
    if (is_infinite := np.isinf(ranges.lows) | np.isinf(ranges.highs)).any():
        raise InfiniteValueError(int(is_infinite.argmax()))
    return ranges


def refuse_large_values(ends: np.ndarray, purpose: str) -> None:
    """`ends` holds rows of least or greatest values, one for each column."""
    if (too_large := (np.abs(ends) > MAX_VALUE).any(axis=0)).any():
        raise ValueError(
            f"Column {too_large.argmax()} holds values beyond {MAX_VALUE:g}, too large for "
            f"{purpose}. Scale it down, or mark missing values with NaN."
        )


def fixed_point_steps(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """For each column, a power of two of which its range holds fewer than 2**UNIT_BITS."""
    return np.ldexp(1.0, np.maximum(np.frexp(highs - lows)[1], MIN_EXPONENT) - UNIT_BITS)


def column_moments(
    backend: Backend, chunks: Iterable[Array], ranges: ColumnRanges
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, leaving out NaN; zeros if that is all there is."""
    lows, highs = np.nan_to_num([ranges.lows, ranges.highs]) + 0.0  # -0.0 + 0.0 is 0.0
    steps = fixed_point_steps(lows, highs)
    totals = np.zeros((4, len(lows)), np.uint64)
    for chunk in chunks:
        totals += backend.sum_columns(chunk, lows, steps)
    # Python's integers hold these products exactly.
    counts, sums, upper, lower = totals.astype(object)
    counts = np.maximum(counts, 1)
    variances = (counts * (upper * 2**32 + lower) - sums * sums) / (counts * counts)
    means = lows + (sums / counts).astype(np.float64) * steps
    return means, np.sqrt(variances.astype(np.float64)) * steps
