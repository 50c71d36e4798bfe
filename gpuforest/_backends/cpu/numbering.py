"""Turn the splits that a batch has found into `Trees`, numbered from left to right."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.bags import rows_of, weights_of
from gpuforest._backends.cpu.leaves import leaf_classes, leaf_means
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.thresholds import place_thresholds
from gpuforest._backends.protocol import CodedTable
from gpuforest._trees.nodes import Trees

NO_PARENT = -1


class Splits(NamedTuple):
    """A split is known by its position: where its right child starts in the row lists."""

    position: np.ndarray
    parent: np.ndarray  # a position, or NO_PARENT
    feature: np.ndarray
    gain: np.ndarray
    left_code: np.ndarray
    right_code: np.ndarray
    missing_left: np.ndarray

    @classmethod
    def none(cls) -> "Splits":
        dtypes = np.int64, np.int64, np.int32, np.float64, np.uint16, np.uint16, np.uint8
        return cls(*(np.empty(0, dtype) for dtype in dtypes))


def number_nodes(
    table: CodedTable,
    y: np.ndarray,
    n_classes: int,
    entries: np.ndarray,
    tree_starts: np.ndarray,
    splits: Splits,
) -> Trees:
    """`splits` are in order of position, so the leaves are the ranges of `entries` between them."""
    split_starts = np.append(splits.position.searchsorted(tree_starts), len(splits.position))
    root, children = _link(splits, split_starts)
    threshold, threshold_rest = place_thresholds(
        table, splits.feature, splits.left_code, splits.right_code
    )

    leaf_starts = np.insert(splits.position, split_starts[:-1], tree_starts)
    leaves = Segments(np.diff(leaf_starts, append=len(entries)))
    targets, weights = y.take(rows_of(entries)), weights_of(entries)
    leaf_weight = leaves.reduce(np.add, weights).astype(np.float64)
    if n_classes:
        leaf_mean = np.empty(0)
        leaf_class, shares, share_starts = leaf_classes(
            targets, weights, leaves, leaf_weight, Segments(np.diff(split_starts) + 1), n_classes
        )
    else:
        leaf_mean = leaf_means(targets, weights, leaves, leaf_weight)
        leaf_class, shares = np.empty(0, np.int32), np.empty((0, 0))
        share_starts = np.zeros_like(split_starts)

    return Trees(
        split_starts=split_starts,
        share_starts=share_starts,
        root=root,
        feature=splits.feature,
        threshold=threshold,
        threshold_rest=threshold_rest,
        missing_left=splits.missing_left,
        children=children,
        gain=splits.gain,
        leaf_rows=leaves.sizes.astype(np.int32),
        leaf_weight=leaf_weight,
        leaf_mean=leaf_mean,
        leaf_class=leaf_class,
        shares=shares,
    )


def _link(splits: Splits, split_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`root` and `children`. Split j has leaves j and j + 1, unless a split takes their place."""
    trees = Segments(np.diff(split_starts))
    link = trees.count_from(0).astype(np.int32)
    is_root = splits.parent == NO_PARENT
    root = np.full(len(trees), ~0, np.int32)
    root[trees.sizes > 0] = link[is_root]

    children = ~np.stack([link, link + 1], axis=1)
    side = splits.position > splits.parent
    place = 2 * splits.position.searchsorted(splits.parent) + side
    children.put(place[~is_root], link[~is_root])
    return root, children
