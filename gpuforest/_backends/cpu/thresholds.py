"""Turn cuts between codes into thresholds in the columns' own units."""

import numpy as np

from gpuforest._backends.constants import MISSING_CODE
from gpuforest._backends.protocol import CodedTable


def place_thresholds(
    table: CodedTable, feature: np.ndarray, left_code: np.ndarray, right_code: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `threshold` and `threshold_rest` of `Trees`, from the nearest codes on each side."""
    only_missing = right_code == MISSING_CODE
    left = table.highs[feature, left_code]
    right = table.lows[feature, np.where(only_missing, left_code, right_code)]
    threshold = _float_midpoint(left.astype(np.float64), right.astype(np.float64))
    rest = np.zeros(len(threshold), np.float32)
    if left.dtype.kind != "f" and left.itemsize == 8:
        wide = ((left < -(2**53)) | (right > 2**53)) & ~only_missing
        threshold[wide], rest[wide] = _integer_midpoint(left[wide], right[wide])
    threshold[only_missing] = np.inf
    return threshold, rest


def _float_midpoint(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        middle = (left + right) * 0.5
        overflowed = np.isinf(middle)
        middle[overflowed] = left[overflowed] * 0.5 + right[overflowed] * 0.5
    return np.where(middle < right, middle, left)


def _integer_midpoint(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest float64 and the remainder. Only the sum of the two halves rounds."""
    upper = ((left >> 32) + (right >> 32)) * 2.0**31
    lower = ((left & 0xFFFFFFFF) + (right & 0xFFFFFFFF)) * 0.5
    middle = upper + lower
    return middle, lower - (middle - upper)
