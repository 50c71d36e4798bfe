"""The logarithm that entropy uses."""

import numpy as np

_SERIES_CHUNK = 2**14  # numbers whose many passes stay in the cache


def x_log2_x(x: np.ndarray) -> np.ndarray:
    """`x * log2(x)` of integers, by a series that rounds alike on every device."""
    results = x.astype(np.float64, order="C")
    for start in range(0, x.size, _SERIES_CHUNK):
        chunk = results.reshape(-1)[start : start + _SERIES_CHUNK]
        bits = np.maximum(chunk, 1).view(np.int64)
        power = (bits - np.float64(0.75).view(np.int64)) >> 52
        mantissa = (bits - (power << 52)).view(np.float64)  # from 0.75 to 1.5
        s = (mantissa - 1) / (mantissa + 1)
        z = s * s
        series = z * (2.8853900817779268 / 21)
        for i in range(9, -1, -1):
            series += 2.8853900817779268 / (2 * i + 1)
            series *= z if i else s
        series += power
        chunk *= series
    return results
