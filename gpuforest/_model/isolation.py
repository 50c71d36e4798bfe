"""Turn grown trees into isolation trees, whose leaves hold path lengths. On the host."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest._core.combinations import level_value
from gpuforest._model.traversal import NO_SPLIT, splits_by_depth, tree_of_splits
from gpuforest._model.trees import Array, Trees, split_arrays

# Lengths are multiples of this, so that their mean over equal leaves is exactly one of them.
LENGTH_STEP = 2.0**-36


class Absent(NamedTuple):
    """What the trees' bags lack of each categorical column. Arrays are (n_trees, n_columns)."""

    last_rank: np.ndarray  # of a level in the bag. Absent levels have the column's greatest.
    share: np.ndarray  # of new rows that are expected to have an absent level
    missing: np.ndarray  # whether the bag has no missing value


def usual_path_length(n_rows: np.ndarray | float) -> np.ndarray:
    """The splits that it takes on average to isolate one of so many rows, which may be weighted."""
    n_rows = np.maximum(n_rows, 1.0)
    harmonic = np.log(np.maximum(n_rows - 1, 1)) + np.euler_gamma
    lengths = np.maximum(2 * harmonic - 2 * (n_rows - 1) / n_rows, 1)
    return np.rint(np.where(n_rows < 2, n_rows - 1, lengths) / LENGTH_STEP) * LENGTH_STEP


def with_path_lengths(trees: Trees, n_samples: int, absent: Absent | None) -> Trees:
    """Each leaf holds its depth, plus the usual path length of its part of `n_samples` rows."""
    tree, n_splits = tree_of_splits(trees), len(trees.feature)
    totals = np.add.reduceat(trees.leaf_weight, trees.leaf_starts[:-1])
    sizes = trees.leaf_weight * n_samples / totals.repeat(np.diff(trees.leaf_starts))
    parents, depths = np.full(n_splits + 1, NO_SPLIT), np.full(n_splits + 1, -1)
    for splits, above in splits_by_depth(trees):
        parents[splits], depths[splits] = above, depths[above] + 1
    lengths, (splits, sides) = usual_path_length(sizes), np.nonzero(trees.children < 0)
    lengths[trees.leaf_starts[tree[splits]] + ~trees.children[splits, sides]] += depths[splits] + 1
    trees = replace(trees, leaf_mean=lengths, leaf_weight=sizes, gain=np.zeros(n_splits))
    return trees if absent is None else _isolate_absent_levels(trees, absent, parents, depths)


def _isolate_absent_levels(
    trees: Trees, absent: Absent, parents: np.ndarray, depths: np.ndarray
) -> Trees:
    """Put a guard above a path's first split on each categorical column.

    It sends the levels that the tree's bag lacks to a new leaf on its right, and adds nothing to
    the lengths of other paths.
    """
    assert trees.columns.level_starts is not None
    n_levels, tree = np.diff(trees.columns.level_starts), tree_of_splits(trees)
    guarded = np.flatnonzero(n_levels[trees.feature] > 0)
    above = parents[guarded]
    while (above != NO_SPLIT).any():
        is_first = (above == NO_SPLIT) | (trees.feature[above] != trees.feature[guarded])
        guarded, above = guarded[is_first], parents[above[is_first]]
    features = trees.feature[guarded]
    cells, n_ranks = (tree[guarded], (n_levels > 0).cumsum()[features] - 1), n_levels[features]

    guards = split_arrays(trees, guarded)
    ranks = np.array([absent.last_rank[cells], n_ranks - 1], np.float64)
    ends = level_value(ranks, n_ranks) if guards["term_weights"].size else ranks
    guards["threshold"] = np.where(ranks[0] < ranks[1], ends.mean(axis=0, dtype=np.float64), np.inf)
    guards["threshold_rest"][:], guards["missing_left"][:] = 0, ~absent.missing[cells]
    guards["term_weights"][:] = np.arange(guards["term_weights"].shape[1]) == 0

    first, last = (_outer_leaves(trees, guarded, tree[guarded], side) for side in (0, 1))
    running = np.cumulative_sum(trees.leaf_weight, include_initial=True)
    sizes = (running[last + 1] - running[first]) * absent.share[cells]
    leaves = {
        "leaf_rows": np.zeros(len(guarded), np.int32),
        "leaf_weight": np.maximum(sizes, LENGTH_STEP),
        "leaf_mean": depths[guarded] + 1 + usual_path_length(sizes),
    }
    return _insert_above(trees, guarded, last, guards, leaves)


def _outer_leaves(trees: Trees, splits: np.ndarray, tree: np.ndarray, side: int) -> np.ndarray:
    """The leftmost (0) or rightmost (1) leaf below each split, counted through the forest."""
    links = trees.children[splits, side]
    while (goes_on := links >= 0).any():
        links[goes_on] = trees.children[trees.split_starts[tree[goes_on]] + links[goes_on], side]
    return trees.leaf_starts[tree] + ~links


def _insert_above(
    trees: Trees,
    old: np.ndarray,
    last_leaves: np.ndarray,
    splits: dict[str, np.ndarray],
    leaves: dict[str, np.ndarray],
) -> Trees:
    """Give each of the `old` splits a new parent, whose right child is a new leaf."""
    n_trees, n_splits, n_leaves = len(trees), len(trees.feature), len(trees.leaf_rows)
    tree = tree_of_splits(trees)
    split_tree = np.append(tree, tree[old])
    split_starts = np.sort(split_tree).searchsorted(np.arange(n_trees + 1))

    # A new leaf follows the last one below its split. Of nested splits, the lower one comes first.
    follows = np.append(np.arange(n_leaves), last_leaves)
    leaf_order = np.lexsort((np.append(np.full(n_leaves, -n_splits), -old), follows))
    leaf_numbers = leaf_order.argsort()
    # Split j lies just before leaf j + 1.
    next_leaves = np.append(np.arange(n_splits) + tree + 1, n_leaves + np.arange(len(old)))
    split_numbers = leaf_numbers[next_leaves] - split_tree - 1
    split_links = split_numbers - split_starts[split_tree]
    tops = split_links[:n_splits].copy()  # what links to an old split now lead to
    tops[old] = split_links[n_splits:]

    def relink(links: np.ndarray, owners: np.ndarray) -> np.ndarray:
        found, is_leaf = np.empty_like(links), links < 0
        found[~is_leaf] = tops[(trees.split_starts[owners] + links)[~is_leaf]]
        numbers = leaf_numbers[(trees.leaf_starts[owners] + ~links)[is_leaf]]
        found[is_leaf] = ~(numbers - (split_starts[owners] + owners)[is_leaf])
        return found

    children = relink(trees.children.ravel(), tree.repeat(2)).reshape(-1, 2)
    relinked = replace(trees, children=children, root=relink(trees.root, np.arange(n_trees)))
    splits["children"][:] = np.column_stack([split_links[old], ~(tops[old] + 1)])
    joined: dict[str, Array] = {
        name: np.concatenate([getattr(relinked, name), added])[order]
        for arrays, order in ((splits, split_numbers.argsort()), (leaves, leaf_order))
        for name, added in arrays.items()
    }
    return replace(relinked, split_starts=split_starts, **joined)
