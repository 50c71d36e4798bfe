"""Turn cuts between codes into thresholds in the columns' own units."""

import numpy as np

from gpuforest._backends.protocol import CodedTable
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.floats import before_rounding


def place_thresholds(
    table: CodedTable,
    feature: np.ndarray,
    left_code: np.ndarray,
    right_code: np.ndarray,
    fractions: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `threshold` and `threshold_rest` of `Trees`, from the nearest codes on each side.

    A threshold lies midway across its gap, or at its float64 fraction of the way, which is below 1.
    Where the gap's ends differ in float32, it then moves to a boundary between two float32 values.
    """
    only_missing = right_code == MISSING_CODE
    first = table.first_codes(feature)
    left = table.highs.take(first + left_code)
    right = table.lows.take(first + np.where(only_missing, left_code, right_code))
    ends = np.array([left, right], np.float64)
    with np.errstate(over="ignore", under="ignore"):
        rounded = ends.astype(np.float32)
    is_apart = (rounded[0] < rounded[1]) & np.isfinite(rounded).all(axis=0)
    low, high = np.where(is_apart, rounded, ends)
    point = (
        _float_midpoint(low, high) if fractions is None else _float_between(low, high, fractions)
    )
    threshold = np.where(is_apart, before_rounding(point), point)
    rest = np.zeros(len(threshold), np.float32)
    if left.dtype.kind != "f" and left.itemsize == 8:
        wide = ((left < -(2**53)) | (right > 2**53)) & ~only_missing
        wide &= ~is_apart | (threshold == ends[0])  # the integer may lie above its float64
        left, right = left[wide], right[wide]
        if fractions is not None:  # narrow the gap to the two integers around that point
            gap = (right - left).astype(np.uint64)
            left += (gap * fractions[wide]).astype(np.uint64).astype(left.dtype)
            right = left + 1
        threshold[wide], rest[wide] = _integer_midpoint(left, right)
    threshold[only_missing] = np.inf
    return threshold, rest


def _float_midpoint(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        middle = (left + right) * 0.5
        overflowed = np.isinf(middle)
        middle[overflowed] = left[overflowed] * 0.5 + right[overflowed] * 0.5
    return np.where(middle < right, middle, left)


def _float_between(left: np.ndarray, right: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        point = left * (1 - fractions) + right * fractions
    return np.where((left < point) & (point < right), point, left)


def _integer_midpoint(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest float64 and the remainder. Only the sum of the two halves rounds."""
    upper = ((left >> 32) + (right >> 32)) * 2.0**31
    lower = ((left & 0xFFFFFFFF) + (right & 0xFFFFFFFF)) * 0.5
    middle = upper + lower
    return middle, lower - (middle - upper)
