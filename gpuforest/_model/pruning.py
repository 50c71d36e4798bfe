"""Choose the splits that survive pruning, by scikit-learn's three rules.

Each rule narrows a mask over the forest's splits. A split survives only if all above it do.
"""

import numpy as np

from gpuforest._model.traversal import NO_SPLIT, levels, tree_of_splits
from gpuforest._model.trees import Trees
from gpuforest._trees.merging import keep_splits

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
    for splits, _ in levels(trees, allowed):
        kept[splits] = True
    return keep_splits(trees, kept)


def _worth_their_cost(trees: Trees, allowed: np.ndarray, profit: np.ndarray) -> np.ndarray:
    """The splits at the top of some subtree whose profits add up to more than zero."""
    best = np.append(profit, 0)
    for splits, parents in reversed(list(levels(trees, allowed))):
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
    by_level = list(levels(trees, _contenders(trees, allowed, n_splits)))
    if not by_level:
        return chosen
    # From here on, splits are numbered in level order.
    splits, parents = map(np.concatenate, zip(*by_level, strict=True))
    number = np.full(len(allowed) + 1, NO_SPLIT)
    number[splits] = np.arange(len(splits))
    spans = [slice(number[level[0]], number[level[-1]] + 1) for level, _ in by_level]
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
    for _, (splits, parents) in zip(range(n_splits), levels(trees, allowed), strict=False):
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
