"""What leaves hold. Their rows lie end to end, each leaf's in order of target."""

import numpy as np

from gpuforest._backends.constants import LEAF_SUM_BITS
from gpuforest._backends.cpu.criteria import rescale
from gpuforest._backends.cpu.segments import Segments


def leaf_means(
    y: np.ndarray, weights: np.ndarray, leaves: Segments, leaf_weight: np.ndarray
) -> np.ndarray:
    targets, step = rescale(y, leaves, LEAF_SUM_BITS - np.frexp(leaf_weight)[1])
    sums = leaves.reduce(np.add, weights * targets)
    return y[leaves.firsts] + (sums / leaf_weight) * step


def leaf_classes(
    y: np.ndarray,
    weights: np.ndarray,
    leaves: Segments,
    leaf_weight: np.ndarray,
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
    shares = np.zeros((share_starts[-1], n_classes))
    np.add.at(shares, (leaves.spread(share_row)[in_mixed], y[in_mixed]), weights[in_mixed])
    shares /= leaf_weight[is_mixed, None]
    return leaf_class.astype(np.int32), shares, share_starts
