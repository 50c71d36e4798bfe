"""Each tree's rows and their weights.

An entry holds a row's draws in its lowest byte. An int32 entry holds the row above that. Weights
and long tables need int64, with the row in the upper half. The bits between then hold the weight,
as a float32 rounded to `_KEPT_BITS` significant bits.
"""

import numpy as np

from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import TrainingSet, TreePlans
from gpuforest._core.constants import COUNT_BITS
from gpuforest._core.threads import stop_if_abandoned

SHORT_ROWS = 2 ** (31 - COUNT_BITS)  # so many rows fit int32 entries, and so do their draws' sums
_ROW_SHIFTS = {4: COUNT_BITS, 8: 32}  # by an entry's bytes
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
    if len(rows) <= SHORT_ROWS and not is_weighted(data, plans):
        rows = rows.astype(np.int32)
    entries = (rows << _ROW_SHIFTS[rows.itemsize] | draws).compress(is_drawn.ravel())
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
    return entries >> _ROW_SHIFTS[entries.itemsize]


def draws_of(entries: np.ndarray) -> np.ndarray:
    return entries & _DRAWS_MASK


def rounded_weights_of(entries: np.ndarray) -> np.ndarray:
    return (entries.astype(np.int32) & ~_DRAWS_MASK).view(np.float32)
