"""Each tree's rows and their weights.

An entry is an int64 with its row in the upper half, and the row's draws in the lowest byte. In a
weighted fit the bits between hold the weight, as a float32 rounded to `_KEPT_BITS` significant
bits.
"""

import numpy as np

from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import TrainingSet, TreePlans
from gpuforest._core.constants import COUNT_BITS, PRODUCT_BITS, WEIGHT_BITS
from gpuforest._core.floats import exponent
from gpuforest._core.threads import stop_if_abandoned

_ROW_SHIFT = 32
_DRAWS_MASK = 2**COUNT_BITS - 1
_KEPT_BITS = 11


def is_weighted(data: TrainingSet, plans: TreePlans) -> bool:
    return data.weights is not None or plans.class_factors is not None


def list_rows(data: TrainingSet, plans: TreePlans) -> tuple[np.ndarray, Segments]:
    """The trees' row lists, end to end, and how they divide among the trees.

    Each list is in order of target and partitions are stable, so a node's ends hold its least and
    greatest target, and each of its classes is one run.
    """
    stop_if_abandoned()
    rows = data.rows_by_target
    if plans.counts is None:
        draws = np.ones((len(plans.keys), len(rows)), np.uint8)
    else:
        draws = plans.counts.take(rows, axis=1)
    is_drawn = draws > 0
    entries = (rows << _ROW_SHIFT | draws).compress(is_drawn.ravel())
    lists = Segments(np.count_nonzero(is_drawn, axis=1))
    if is_weighted(data, plans):
        entries |= _rounded(real_weights(data, plans, entries, lists)).view(np.uint32)
    return entries, lists


def real_weights(
    data: TrainingSet, plans: TreePlans, entries: np.ndarray, lists: Segments
) -> np.ndarray:
    """Every entry's float64 weight."""
    weights = draws_of(entries).astype(np.float64)
    if data.weights is not None:
        weights *= data.weights.take(rows_of(entries))
    if plans.class_factors is not None:
        firsts = lists.spread(np.arange(len(lists)) * plans.class_factors.shape[1])
        weights *= plans.class_factors.take(firsts + data.y.take(rows_of(entries)))
    return weights


def _rounded(weights: np.ndarray) -> np.ndarray:
    dropped = 53 - _KEPT_BITS
    bits = weights.clip(1, 2.0**63).view(np.int64) + 2 ** (dropped - 1)
    return (bits & -(2**dropped)).view(np.float64).astype(np.float32)


def rows_of(entries: np.ndarray) -> np.ndarray:
    return entries >> _ROW_SHIFT


def draws_of(entries: np.ndarray) -> np.ndarray:
    return entries & _DRAWS_MASK


def scale_weights(
    entries: np.ndarray, nodes: Segments, is_regression: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weights of a weighted fit as whole numbers of their node's unit, and those units."""
    weights = (entries.astype(np.int32) & ~_DRAWS_MASK).view(np.float32)
    greatest = nodes.reduce(np.maximum, weights.view(np.int32)).view(np.float32)
    spare_bits = PRODUCT_BITS - exponent(nodes.sizes) if is_regression else WEIGHT_BITS
    unit = np.ldexp(1.0, exponent(greatest) - np.minimum(spare_bits, WEIGHT_BITS))
    weights *= nodes.spread((1 / unit).astype(np.float32))
    weights += 0.5  # exact in float32, unless the sum is below 1
    return np.maximum(weights, 1).astype(np.int64), unit
