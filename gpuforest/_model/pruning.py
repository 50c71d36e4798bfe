"""Choose the splits that survive pruning, by scikit-learn's three rules.

Each rule narrows a mask over the forest's splits. A split survives only if all above it do.
"""

from dataclasses import replace

import numpy as np

from gpuforest._model.traversal import NO_SPLIT, splits_by_depth, tree_of_splits
from gpuforest._model.trees import Array, Trees, split_arrays

ALLOWANCE = 2.0**-40  # the share of `min_impurity_decrease` that rounding may cost a split


def prune(
    trees: Trees, max_leaf_nodes: int | None, min_impurity_decrease: float, ccp_alpha: float
) -> Trees:
    """Host trees cut back by `min_impurity_decrease`, then `max_leaf_nodes`, then `ccp_alpha`."""
    if max_leaf_nodes is None and not min_impurity_decrease and not ccp_alpha:
        return trees
    leaf_starts = trees.split_starts[:-1] + np.arange(len(trees))
    decrease = trees.gain / np.add.reduceat(trees.leaf_weight, leaf_starts)[tree_of_splits(trees)]
    allowed = decrease >= float(min_impurity_decrease) * (1 - ALLOWANCE)
    if max_leaf_nodes is not None:
        allowed = _best_first(trees, allowed, min(max_leaf_nodes - 1, len(allowed)))
    if ccp_alpha:
        allowed = _worth_their_cost(trees, allowed, decrease - ccp_alpha)
    kept = np.zeros_like(allowed)
    for splits, _ in splits_by_depth(trees, allowed):
        kept[splits] = True
    return keep_splits(trees, kept)


def _worth_their_cost(trees: Trees, allowed: np.ndarray, profit: np.ndarray) -> np.ndarray:
    """The splits at the top of some subtree whose profits add up to more than zero."""
    best = np.append(profit, 0)
    for splits, parents in reversed(list(splits_by_depth(trees, allowed))):
        np.add.at(best, parents, np.maximum(best[splits], 0))
    return allowed & (best[:-1] > 0)


def _best_first(trees: Trees, allowed: np.ndarray, n_splits: int) -> np.ndarray:
    """Each tree's first `n_splits`, if it always split the leaf that gains most.

    Ties go to the shallower split, and then to the left one. Say that a split *waits for* the
    nearest split above it that ranks lower. Once a split is made, all that wait for it follow at
    once, best first, each with its own followers. So a split's turn is its place in a depth-first
    walk of who waits for whom, which sums of sizes give without a replay.
    """
    chosen = np.zeros_like(allowed)
    by_depth = list(splits_by_depth(trees, _contenders(trees, allowed, n_splits)))
    if not by_depth:
        return chosen
    # From here on, splits are numbered breadth first.
    splits, parents = map(np.concatenate, zip(*by_depth, strict=True))
    number = np.full(len(allowed) + 1, NO_SPLIT)
    number[splits] = np.arange(len(splits))
    spans = [slice(number[layer[0]], number[layer[-1]] + 1) for layer, _ in by_depth]
    gain, tree = trees.gain[splits], tree_of_splits(trees)[splits]
    awaited = _nearest_lesser(gain, number[parents])

    size = np.ones(len(splits) + 1, np.int64)  # of a split with all its followers
    for span in reversed(spans):
        np.add.at(size, awaited[span], size[span].copy())

    queue = np.where(awaited == NO_SPLIT, ~tree, awaited)
    order = np.lexsort((-gain, queue))
    ahead = np.cumulative_sum(size[order], include_initial=True)[:-1]
    turn = np.zeros_like(size)  # counted from 1
    turn[order] = 1 + ahead - ahead[np.searchsorted(queue[order], queue[order])]
    for span in spans:
        turn[span] += turn[awaited[span]]
    chosen[splits] = turn[:-1] <= n_splits
    return chosen


def _contenders(trees: Trees, allowed: np.ndarray, n_splits: int) -> np.ndarray:
    """Rule out most splits without a sort: they come in order of the least gain on their path."""
    least = np.append(np.full(len(allowed), -np.inf), np.inf)
    for _, (splits, parents) in zip(range(n_splits), splits_by_depth(trees, allowed), strict=False):
        least[splits] = np.minimum(trees.gain[splits], least[parents])
    contenders = least[:-1] > -np.inf
    for start, stop in zip(trees.split_starts[:-1], trees.split_starts[1:], strict=True):
        if stop - start > n_splits:
            bar = np.partition(least[start:stop], -n_splits)[-n_splits]
            contenders[start:stop] &= least[start:stop] >= bar
    return contenders


def _nearest_lesser(gain: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """For each split, the nearest one above it that gains strictly less, or NO_SPLIT."""
    gain, above = np.append(gain, -np.inf), parent.copy()
    looking = np.arange(len(parent))
    while len(looking := looking[gain[above[looking]] >= gain[looking]]):
        above[looking] = above[above[looking]]  # all that this skips gains at least as much
    return above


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
        means = (np.add.reduceat(trees.leaf_weight * trees.leaf_mean.T, starts, axis=-1) / weight).T
        arrays["leaf_mean"] = np.ascontiguousarray(_within_parts(means, trees.leaf_mean, starts))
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
