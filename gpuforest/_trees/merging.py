"""Remove splits from trees on the host, and merge the leaves that they divided."""

from dataclasses import replace

import numpy as np

from gpuforest._model.traversal import tree_of_splits
from gpuforest._model.trees import Array, Trees
from gpuforest._trees.slicing import split_arrays


def keep_splits(trees: Trees, kept: np.ndarray) -> Trees:
    """The trees with only the splits in the mask `kept`, which holds the parent of each."""
    (splits,) = kept.nonzero()
    tree = tree_of_splits(trees)[splits]
    split_starts = np.searchsorted(splits, trees.split_starts)
    number = np.full(len(kept) + 1, -1, np.int32)  # within its tree; the last entry is for leaves
    number[splits] = own = np.arange(len(splits)) - split_starts[tree]

    def relink(links: np.ndarray, starts: np.ndarray, leaves: np.ndarray | int) -> np.ndarray:
        new_links = number[np.where(links >= 0, starts + links, -1)]
        return np.where(new_links >= 0, new_links, ~leaves).astype(np.int32)

    arrays = split_arrays(trees, splits)
    # A child that is now a leaf lies next to its split.
    beside = own[:, None] + [0, 1]
    arrays["children"] = relink(arrays["children"], trees.split_starts[tree, None], beside)

    # A new leaf takes in the old ones from a tree's start, or a kept split, up to the next.
    first_leaves = trees.split_starts[:-1] + np.arange(len(trees))
    starts = np.insert(splits + tree + 1, split_starts[:-1], first_leaves)
    weight = np.add.reduceat(trees.leaf_weight, starts)
    if trees.n_classes:
        arrays |= _merge_classes(trees, starts, weight, split_starts + np.arange(len(trees) + 1))
    else:
        means = np.add.reduceat(trees.leaf_weight * trees.leaf_mean, starts) / weight
        arrays["leaf_mean"] = _within_parts(means, trees.leaf_mean, starts)
    return replace(
        trees,
        **arrays,
        split_starts=split_starts,
        root=relink(trees.root, trees.split_starts[:-1], 0),
        leaf_rows=np.add.reduceat(trees.leaf_rows, starts, dtype=np.int32),
        leaf_weight=weight,
    )


def _merge_classes(
    trees: Trees, starts: np.ndarray, weight: np.ndarray, leaf_starts: np.ndarray
) -> dict[str, Array]:
    """The new leaves' classes and shares. Leaves of one class never take a row of shares."""
    label = np.minimum.reduceat(trees.leaf_class, starts)
    mixed = (label < 0) | (label != np.maximum.reduceat(trees.leaf_class, starts))
    row = np.cumulative_sum(mixed, dtype=np.int64, include_initial=True)
    n_parts = np.diff(starts, append=len(trees.leaf_class))
    part_row = row[:-1].repeat(n_parts)

    shares = np.zeros((row[-1], trees.n_classes))
    (pure,) = (mixed.repeat(n_parts) & (trees.leaf_class >= 0)).nonzero()
    cells = part_row[pure] * trees.n_classes + trees.leaf_class[pure]
    np.add.at(shares.ravel(), cells, trees.leaf_weight[pure])
    (impure,) = (trees.leaf_class < 0).nonzero()  # in the order of `trees.shares`
    (firsts,) = np.diff(part_row[impure], prepend=-1).nonzero()
    rows = part_row[impure[firsts]]
    shares[rows] += np.add.reduceat(trees.leaf_weight[impure, None] * trees.shares, firsts)
    shares /= weight[mixed, None]
    all_impure = np.diff(firsts, append=len(impure)) == n_parts[mixed][rows]
    shares[rows[all_impure]] = _within_parts(shares[rows], trees.shares, firsts)[all_impure]

    share_starts = row[leaf_starts]
    own_row = row[:-1] - share_starts[:-1].repeat(np.diff(leaf_starts))
    leaf_class = np.where(mixed, ~own_row, label).astype(np.int32)
    return {"leaf_class": leaf_class, "shares": shares, "share_starts": share_starts}


def _within_parts(means: np.ndarray, parts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Means held within the range of their parts, which makes them exact if those are equal."""
    held: np.ndarray = means.clip(
        np.minimum.reduceat(parts, starts), np.maximum.reduceat(parts, starts)
    )
    return held
