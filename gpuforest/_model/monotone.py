"""Hold trees' leaves to monotonic constraints, and check that they are held.

A split on a constrained column *orders* its sides: no leaf on the low side is above any on the high
side. That makes a tree monotone in every row, whatever its other values are.
"""

from dataclasses import replace

import numpy as np

from gpuforest._model.pruning import keep_splits
from gpuforest._model.traversal import splits_by_depth, tree_of_splits
from gpuforest._model.trees import Trees, group_trees, join_trees, take_trees

GROUP_LEAVES = 2**16  # are held at a time, in arrays that stay in the cache


def constrain(trees: Trees, directions: np.ndarray) -> Trees:
    """Host trees whose leaves lie within the bounds that the splits above them set.

    A split is removed if that leaves all the leaves under it equal.
    """
    groups = (take_trees(trees, group) for group in group_trees(trees, GROUP_LEAVES))
    return join_trees([_constrain_group(group, directions) for group in groups], np.concatenate)


def _constrain_group(trees: Trees, directions: np.ndarray) -> Trees:
    if not len(trees.feature):
        return trees
    n_splits, children, signs = len(trees.feature), _children(trees), _signs(trees, directions)
    by_depth = [splits for splits, _ in splits_by_depth(trees)]
    means, weights = np.pad([_leaf_values(trees), trees.leaf_weight], ((0, 0), (n_splits, 0)))
    for splits in reversed(by_depth):
        left, right = children.take(splits, axis=1)
        weights[splits] = total = weights[left] + weights[right]
        means[splits] = means[left] + (means[right] - means[left]) * (weights[right] / total)

    lows, highs = np.full(len(means), -np.inf), np.full(len(means), np.inf)
    for splits in by_depth:
        sides, low, high = children.take(splits, axis=1), lows[splits], highs[splits]
        held = means[sides].clip(low, high)
        middle = (held[0] + held[1]) * 0.5
        rank = signs[splits] * np.array([[-1], [1]], np.int8)  # 1 on the high side
        lows[sides] = np.where(rank > 0, middle, low)
        highs[sides] = np.where(rank < 0, middle, high)
    values = means.clip(lows, highs)[n_splits:]
    lows, highs = _ranges(values, children, by_depth)
    is_kept = lows < highs
    kept = keep_splits(_with_leaf_values(trees, values), is_kept[:n_splits])
    return replace(kept, leaf_weight=weights[_new_leaves(trees, children, is_kept)])


def _new_leaves(trees: Trees, children: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """From left to right, the nodes that are not kept, but are a root or a kept split's child."""
    n_splits, starts = children.shape[1], trees.split_starts[:-1]
    firsts = np.where(trees.root >= 0, starts + trees.root, n_splits + trees.leaf_starts[:-1])
    nodes = np.append(firsts, children[:, is_kept[:n_splits]])
    nodes = nodes[~is_kept[nodes]]
    leaves = np.append(np.arange(n_splits) + tree_of_splits(trees), np.arange(len(trees.leaf_rows)))
    return nodes[leaves[nodes].argsort()]  # by a leaf that lies under each


def find_unordered_column(trees: Trees, directions: np.ndarray) -> int | None:
    """A constrained column in which some split of these host trees does not order its sides."""
    if not len(trees.feature):
        return None
    children, signs = _children(trees), _signs(trees, directions)
    by_depth = [splits for splits, _ in splits_by_depth(trees)]
    lows, highs = _ranges(_leaf_values(trees), children, by_depth)
    low_side, high_side = np.where(signs > 0, children, children[::-1])
    columns = trees.feature[(signs != 0) & (highs[low_side] > lows[high_side])]
    return int(columns[0]) if len(columns) else None


def _ranges(
    values: np.ndarray, children: np.ndarray, by_depth: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of the leaves' values under each node."""
    lows, highs = np.pad([values, values], ((0, 0), (children.shape[1], 0)))
    for splits in reversed(by_depth):
        sides = children.take(splits, axis=1)
        lows[splits], highs[splits] = lows[sides].min(axis=0), highs[sides].max(axis=0)
    return lows, highs


def _children(trees: Trees) -> np.ndarray:
    """(2, n_splits), where the forest's splits are numbered first and then its leaves."""
    tree, links = tree_of_splits(trees), trees.children.T
    starts = trees.split_starts[tree]
    return np.where(links >= 0, starts + links, len(tree) + starts + tree + ~links)


def _signs(trees: Trees, directions: np.ndarray) -> np.ndarray:
    """Each split's direction. NaN has no place in the order, so a split from NaN has none."""
    return np.asarray(directions[trees.feature] * (trees.threshold < np.inf))


def _leaf_values(trees: Trees) -> np.ndarray:
    """Each leaf's prediction, or its share of the second class."""
    if not trees.n_classes:
        return np.asarray(trees.leaf_mean)
    values = trees.leaf_class.astype(np.float64)
    values[trees.leaf_class < 0] = trees.shares[:, 1]
    return values


def _with_leaf_values(trees: Trees, values: np.ndarray) -> Trees:
    if not trees.n_classes:
        return replace(trees, leaf_mean=values)
    mixed = np.flatnonzero((values > 0) & (values < 1))
    share_starts = mixed.searchsorted(trees.split_starts + np.arange(len(trees) + 1))
    leaf_class = values.astype(np.int32)
    leaf_class[mixed] = ~(np.arange(len(mixed)) - share_starts[:-1].repeat(np.diff(share_starts)))
    shares = np.stack([1 - values[mixed], values[mixed]], axis=1)  # so both columns are monotone
    return replace(trees, leaf_class=leaf_class, shares=shares, share_starts=share_starts)
