"""What leaves hold. Their rows lie end to end, each leaf's in order of target."""

from typing import Any

import numpy as np

from gpuforest._backends.cpu.grow.criteria import rescale
from gpuforest._backends.cpu.grow.row_lists import draws_of, is_weighted, real_weights, rows_of
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import TrainingSet, TreePlans
from gpuforest._core.constants import COUNT_BITS, LEAF_SUM_BITS
from gpuforest._core.floats import exponent


def fill_leaves(
    data: TrainingSet,
    plans: TreePlans,
    entries: np.ndarray,
    lists: Segments,
    sizes: np.ndarray,
    n_leaves: np.ndarray,
    n_classes: int,
) -> dict[str, Any]:
    """The fields of `Trees` that describe leaves, given their sizes and each tree's count."""
    leaves, has_weights = Segments(sizes), is_weighted(data, plans)
    if n_classes and not has_weights:  # whole draws give the same shares in any unit
        weights, unit = draws_of(entries), np.ones(1)
        totals = leaves.sum(weights)
    else:
        weights = real_weights(data, plans, entries, lists)
        top = exponent(leaves.reduce(np.maximum, weights)) if has_weights else COUNT_BITS
        unit = np.ldexp(1.0, top - (LEAF_SUM_BITS - exponent(sizes)))
        weights /= leaves.spread(unit)
        totals = leaves.sum(weights.astype(np.int64))
    y = data.y[rows_of(entries)]  # `take` would first widen the rows
    if n_classes:
        means = np.empty(0)
        classes, shares, starts = _classes(
            y, weights, leaves, totals, Segments(n_leaves), n_classes
        )
    else:
        means = _means(y, weights, leaves, totals)
        classes, shares = np.empty(0, np.int32), np.empty((0, 0))
        starts = np.zeros(len(n_leaves) + 1, np.int64)
    return {
        "leaf_rows": sizes.astype(np.int32),
        "leaf_weight": totals * unit,
        "leaf_mean": means,
        "leaf_class": classes,
        "shares": shares,
        "share_starts": starts,
    }


def _means(y: np.ndarray, weights: np.ndarray, leaves: Segments, totals: np.ndarray) -> np.ndarray:
    """`weights` are float64 numbers of units, and `totals` add up their whole parts."""
    targets, span = rescale(y, leaves, 0)
    targets *= weights
    span *= leaves.sum(targets.astype(np.int64)) / totals
    span += y.take(leaves.firsts)
    return span


def _classes(
    y: np.ndarray,
    weights: np.ndarray,
    leaves: Segments,
    totals: np.ndarray,
    trees: Segments,
    n_classes: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`leaf_class`, `shares` and `share_starts`, where `trees` divides the leaves."""
    is_mixed = y[leaves.firsts] != y[leaves.lasts]
    share_row = is_mixed.cumsum() - 1
    share_starts = np.append(0, share_row[trees.lasts] + 1)
    leaf_class = np.where(
        is_mixed, ~(share_row - trees.spread(share_starts[:-1])), y[leaves.firsts]
    )

    in_mixed = leaves.spread(is_mixed)
    cells = (share_row[is_mixed] * n_classes).repeat(leaves.sizes[is_mixed]) + y[in_mixed]
    sums = np.zeros((share_starts[-1], n_classes), np.int64)
    np.add.at(sums.reshape(-1), cells, weights[in_mixed].astype(np.int64))
    return leaf_class.astype(np.int32), sums / totals[is_mixed, None], share_starts
