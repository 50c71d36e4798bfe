"""The integer weights that the search uses, and the limits on the sides of a cut."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.row_lists import rounded_weights_of
from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import PRODUCT_BITS, WEIGHT_BITS


class Limits(NamedTuple):
    """The least that each side of a valid cut holds."""

    rows: int
    weight: np.ndarray | None  # int64 (n_nodes,), in each node's unit


def exponent(x: np.ndarray) -> np.ndarray:
    """The least `e` with `x < 2**e`; for an integer, its bit length."""
    return np.frexp(x)[1]


def scale_weights(
    entries: np.ndarray, nodes: Segments, is_regression: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of a weighted fit as whole numbers of their node's unit, and those units."""
    weights = rounded_weights_of(entries)
    greatest = nodes.reduce(np.maximum, weights.view(np.int32)).view(np.float32)
    spare_bits = PRODUCT_BITS - exponent(nodes.sizes) if is_regression else WEIGHT_BITS
    unit = np.ldexp(1.0, exponent(greatest) - np.minimum(spare_bits, WEIGHT_BITS))
    weights *= nodes.spread((1 / unit).astype(np.float32))
    weights += 0.5  # exact in float32, unless the sum is below 1
    return np.maximum(weights, 1).astype(np.int64), unit


def least_weights(min_leaf_weights: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    """`Limits.weight`. The cap is above any node's weight."""
    return np.minimum(np.ceil(min_leaf_weights / unit), 2.0**60).astype(np.int64)
