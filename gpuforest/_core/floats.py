"""Arithmetic on floats that gives the same bits on every device."""

import numpy as np

_TWO_OVER_LN_2 = 2.8853900817779268


def exponent(x: np.ndarray) -> np.ndarray:
    """The least `e` with `x < 2**e`; for an integer, its bit length."""
    return np.frexp(x)[1]


def x_log2_x(x: np.ndarray) -> np.ndarray:
    """`x * log2(x)` of integers, by a series."""
    bits = np.maximum(x, 1, dtype=np.float64).view(np.int64)
    power = (bits - np.float64(0.75).view(np.int64)) >> 52
    mantissa = (bits - (power << 52)).view(np.float64)  # from 0.75 to 1.5
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = z * (_TWO_OVER_LN_2 / 21)
    for i in range(9, -1, -1):
        series += _TWO_OVER_LN_2 / (2 * i + 1)
        series *= z if i else s
    return x * (series + power)


def round_down(
    threshold: np.ndarray, rest: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The greatest value of `dtype`, short of +inf, that is at most `threshold + rest`.

    Also says where an integer dtype has no such value. There the limit is the dtype's maximum.
    """
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        below = nearest = threshold
        error = rest
        if rest.any():
            # Knuth's two-sum: nearest + error is exactly threshold + rest. The error of inf is NaN.
            nearest = threshold + rest
            rest_part = nearest - threshold
            error = (threshold - (nearest - rest_part)) + (rest - rest_part)
            below = _step_down(nearest, error < 0)
        if dtype.kind == "f":
            limit = below.astype(dtype)
            limit = _step_down(limit, limit > below)
            return np.minimum(limit, np.finfo(dtype).max), np.zeros(len(limit), bool)

        bounds = np.iinfo(dtype)
        whole = np.floor(below)
        all_right = whole < bounds.min
        in_range = ~all_right & (whole < float(bounds.max + 1))
        # Only from 2**53 on can whole numbers lie between two floats.
        beyond = np.where(np.abs(whole) < 2.0**53, 0, (nearest - whole) + np.floor(error))
        limit = whole.astype(dtype) + beyond.astype(dtype)
        return np.where(in_range, limit, dtype.type(bounds.max)), all_right


def before_rounding(limits: np.ndarray) -> np.ndarray:
    """The greatest float64 whose nearest float32 is at most each finite limit.

    A value and its float32 rounding lie on the same side of it.
    """
    below, _ = round_down(limits, np.zeros(0), np.dtype(np.float32))
    bits = (below + 0).view(np.int32)  # -0.0 becomes 0.0
    up = bits >> 31 | 1  # what makes a float the next one, if it is added to its bits
    middle = (below.astype(np.float64) + (bits + up).view(np.float32)) * 0.5
    return np.asarray((middle.view(np.int64) - up * (bits & 1)).view(np.float64))  # ties go to even


def _step_down(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The next lower floats; far faster than `np.nextafter`. A marked zero must be -0.0."""
    bits = values.view(f"i{values.itemsize}")
    return np.asarray(bits - where * (bits >> 8 * values.itemsize - 1 | 1)).view(values.dtype)
