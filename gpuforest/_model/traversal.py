"""Paths, depths and importances of trees on the host. Splits are numbered through the forest.

`leaves` is a predictor's output of that name: each tree's leaf number, (n_rows, n_trees).
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from gpuforest._model.leaves import add_leaves
from gpuforest._model.trees import Trees

NO_SPLIT = -1  # the parent of a root; arrays over splits may keep a last entry for it

BLOCK_PATHS = 2**14  # are followed together, and stay in the cache
DOUBLINGS = 6  # between two looks for the end; the edges of most trees need no more


def tree_of_splits(trees: Trees) -> np.ndarray:
    return np.arange(len(trees)).repeat(np.diff(trees.split_starts))


def splits_by_depth(
    trees: Trees, within: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each depth's splits from left to right, and their parents, beginning with the roots.

    A split outside the mask `within` is left out, with all that lies below it.
    """
    links, starts, parents = trees.root, trees.split_starts[:-1], np.full(len(trees), NO_SPLIT)
    while True:
        (places,) = (links >= 0).nonzero()
        if within is not None:
            places = places[within[starts[places] + links[places]]]
        if not len(places):
            return
        starts = starts[places]
        splits = starts + links[places]
        yield splits, parents[places]
        links = trees.children.take(splits, axis=0).ravel()
        starts, parents = starts.repeat(2), splits.repeat(2)


def path_ends(child: np.ndarray) -> np.ndarray:
    """The end, which leads to itself, of the path from each index. Length costs its logarithm."""
    while True:
        for _ in range(DOUBLINGS):
            near, child = child, child.take(child, mode="wrap")
        if np.array_equal(child, near):
            return child


def node_numbers(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """The number of each split and of each leaf within its tree, depth first from the root.

    A right child comes after its parent and the left side, whose n leaves make 2n - 1 nodes.
    """
    of_splits, of_leaves = np.zeros(len(trees.feature), int), np.zeros(trees.leaf_starts[-1], int)
    links, tree = trees.root, np.arange(len(trees))
    first_leaf = number = np.zeros(len(trees), int)
    while len(links):
        ends, inner = (links < 0).nonzero()[0], (links >= 0).nonzero()[0]
        of_leaves[trees.leaf_starts[tree[ends]] + ~links[ends]] = number[ends]
        links, tree, first_leaf, number = (a[inner] for a in (links, tree, first_leaf, number))
        splits = trees.split_starts[tree] + links
        of_splits[splits] = number
        number = np.append(number + 1, number + 2 * (links + 1 - first_leaf))
        first_leaf, tree = np.append(first_leaf, links + 1), np.append(tree, tree)
        links = trees.children.take(splits, axis=0).T.ravel()
    return of_splits, of_leaves


def decision_paths(trees: Trees, leaves: np.ndarray) -> tuple[csr_matrix, np.ndarray]:
    """The nodes that each row visits, (n_rows, n_nodes), and each tree's first column.

    A tree's nodes have their `node_numbers`, so a row's `indices` run from each root to its leaf.
    """
    node_starts = 2 * trees.split_starts + np.arange(len(trees) + 1)
    dtype = np.dtype(np.int32 if node_starts[-1] < 2**31 else np.int64)
    # The path to each leaf is followed once, and copied for all rows that reach it.
    leaves, is_reached = leaves + trees.leaf_starts[:-1], np.zeros(trees.leaf_starts[-1], bool)
    is_reached[leaves] = True
    reached, numbers = np.flatnonzero(is_reached), np.empty(len(is_reached), dtype)
    numbers[reached] = np.arange(len(reached))
    blocks = (reached[k : k + BLOCK_PATHS] for k in range(0, len(reached), BLOCK_PATHS))
    found = (_follow(trees, block, dtype) for block in blocks)
    visited, lengths = map(np.concatenate, zip(*found, strict=True))
    picks = numbers.take(leaves).ravel()
    # SciPy counts the copies' entries in the dtype that it is given.
    counter = dtype if lengths.take(picks).sum() < 2**31 else np.dtype(np.int64)
    starts = np.cumulative_sum(lengths, dtype=counter, include_initial=True)
    shape = len(reached), node_starts[-1]
    paths = csr_array((np.ones(len(visited), bool), visited, starts), shape)[picks]
    arrays = np.ones(paths.nnz, np.intp), paths.indices, paths.indptr[:: len(trees)].copy()
    return csr_matrix(arrays, shape=(len(leaves), node_starts[-1])), node_starts


def staged_values(
    trees: Trees, leaves: np.ndarray, hard_votes: bool = False
) -> Iterator[np.ndarray]:
    """The "values" that the first 1, 2, ... trees predict, bit for bit."""
    zeros = np.zeros((len(leaves), trees.width))
    for n_trees, sums in enumerate(add_leaves(zeros, trees, leaves, hard_votes), 1):
        yield (sums if trees.class_counts or trees.width > 1 else sums[:, 0]) / n_trees


def _follow(trees: Trees, leaves: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The nodes on the paths to `leaves`, which count through the forest, and how many each has.

    Split j lies between leaves j and j + 1, so a leaf's number tells the way to it from the root.
    """
    children = trees.children.ravel()
    tree = (trees.leaf_starts.searchsorted(leaves, "right") - 1).astype(dtype)
    firsts = (2 * trees.split_starts).astype(dtype).take(tree)
    goals = (leaves - trees.leaf_starts.take(tree)).astype(dtype)
    # A node's column is its base, which each left turn raises, plus two for each leaf on its left.
    # A path's state is one row, so that those which go on are copied in one step.
    roots = firsts + tree
    state = np.column_stack([np.arange(len(goals), dtype=dtype), firsts, goals, roots])
    links, nodes, steps = trees.root.take(tree), roots, []
    lengths = np.ones(len(goals), np.int64)
    while len(kept := np.flatnonzero(links >= 0)):
        state, links = state.take(kept, axis=0, mode="wrap"), links.take(kept, mode="wrap")
        paths, first, goal, base = state.T
        paths, right, links = paths.astype(np.intp), goal > links, links + links
        base += ~right
        nodes = np.maximum(nodes.take(kept, mode="wrap") + 1, right * (base + links + 2))
        steps.append((paths, nodes))
        lengths[paths] = len(steps) + 1
        links = children.take(first + links + right, mode="wrap")

    ends = lengths.cumsum()
    visited, starts = np.empty(ends[-1], dtype), ends - lengths
    visited[starts] = roots
    for depth, (paths, nodes) in enumerate(steps, 1):
        visited[depth:][starts.take(paths, mode="wrap")] = nodes
    return visited, lengths


def max_depth(trees: Trees) -> int:
    """The number of splits on the longest path from a root to a leaf."""
    return sum(1 for _ in splits_by_depth(trees))


def impurity_importances(
    trees: Trees, n_features: int, tree_weights: np.ndarray | None = None
) -> np.ndarray:
    """Each column's share of a tree's gain, averaged over the trees that gain anything.

    An oblique split shares its gain among its terms by the size of their weights.
    """
    tree = tree_of_splits(trees)
    tree_gain = np.bincount(tree, trees.gain)
    feature, share = trees.feature, trees.gain / np.where(tree_gain > 0, tree_gain, 1)[tree]
    if tree_weights is not None:
        share *= tree_weights[tree]
    if trees.term_features.size:
        sizes = np.abs(trees.term_weights, dtype=np.float64)
        feature, share = trees.term_features, sizes * (share / sizes.sum(axis=1))[:, None]
    importances: np.ndarray = np.bincount(feature.ravel(), share.ravel(), minlength=n_features)
    return importances / float(importances.sum() or 1)
