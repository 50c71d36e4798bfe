"""What leaves hold. Their rows lie end to end, each leaf's in order of target."""

import numpy as np

from gpuforest._backends.constants import COUNT_BITS, LEAF_SUM_BITS
from gpuforest._backends.cpu.criteria import rescale
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.weights import exponent


def leaf_units(weights: np.ndarray, leaves: Segments, is_weighted: bool) -> np.ndarray:
    """The unit of each leaf's fixed-point sums, given the rows' real weights."""
    top = exponent(leaves.reduce(np.maximum, weights)) if is_weighted else COUNT_BITS
    return np.ldexp(1.0, top - (LEAF_SUM_BITS - exponent(leaves.sizes)))


def leaf_means(
    y: np.ndarray, weights: np.ndarray, leaves: Segments, totals: np.ndarray
) -> np.ndarray:
    """`weights` are float64 numbers of units, and `totals` add up their whole parts."""
    targets, span = rescale(y, leaves, 0)
    targets *= weights
    sums = leaves.reduce(np.add, targets.astype(np.int64))
    return y[leaves.firsts] + (sums / totals) * span


def leaf_classes(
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
