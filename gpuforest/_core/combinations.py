"""Oblique candidates: weighted sums of standardised columns, and their codes. All in float32."""

from collections.abc import Iterable

import numpy as np

from gpuforest._core.constants import MISSING_CODE

_ZERO_CODE = MISSING_CODE // 2
_OFFSET = np.float32(1 / 16)  # codes are evenly spaced below this, and logarithmic above
_OFFSET_BITS = _OFFSET.view(np.int32)
_DROPPED_BITS = 12


def level_value(rank: np.ndarray, n_levels: np.ndarray | int) -> np.ndarray:
    """What a categorical column stands for in a combination: its rank, with unit variance."""
    step = np.float32(3.5) / np.asarray(n_levels, np.float32)
    return (rank.astype(np.float32) + 0.5) * step - 1.75


def combine(values: Iterable[np.ndarray], weights: Iterable[np.ndarray]) -> np.ndarray:
    """Add up each term's values times its weights, in order. Arrays hold terms along axis 0.

    The sum is NaN where the first term is. A later term adds nothing where it is NaN.
    """
    products = (weight * value for value, weight in zip(values, weights, strict=True))
    total = next(products)
    for product in products:
        if np.isnan(product.min(initial=0)):
            product[np.isnan(product)] = 0
        total += product
    return total


def code_of(v: np.ndarray) -> np.ndarray:
    """The uint16 codes of combinations, with MISSING_CODE for NaN."""
    shifted = np.abs(v)
    shifted += _OFFSET
    np.fmin(shifted, _GREATEST, out=shifted)
    bits = shifted.view(np.int32)
    bits -= _OFFSET_BITS
    bits >>= _DROPPED_BITS
    code = bits.astype(np.uint16)
    code *= 1 - 2 * (v < 0).astype(np.uint16)  # wraps round to the negative
    code += _ZERO_CODE
    code += np.isnan(v)  # NaN has the greatest size so far
    return code


_STEPS = (_OFFSET_BITS + (np.arange(_ZERO_CODE + 1, dtype=np.int32) << _DROPPED_BITS)).view("f4")
_GREATEST = _STEPS[-1]
_SIZES = (_STEPS - _OFFSET).astype(np.float64)
CODE_VALUES = np.concatenate([-_SIZES[:0:-1], _SIZES])[None]  # what each code stands for
