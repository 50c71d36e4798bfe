"""What follows from the leaves that rows reach, for trees on the host.

`leaves` is a predictor's output of that name: each tree's leaf number, (n_rows, n_trees).
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from gpuforest._model.leaves import add_leaves
from gpuforest._model.trees import Trees

BLOCK_PATHS = 2**14  # are followed together, and stay in the cache


def decision_paths(trees: Trees, leaves: np.ndarray) -> tuple[csr_matrix, np.ndarray]:
    """The nodes that each row visits, (n_rows, n_nodes), and each tree's first column.

    Within a tree, leaf j is node 2j and split j is node 2j + 1. A row's `indices` list each tree's
    nodes from the root to the leaf.
    """
    node_starts = 2 * trees.split_starts + np.arange(len(trees) + 1)
    dtype = np.dtype(np.int32 if node_starts[-1] < 2**31 else np.int64)
    size = max(BLOCK_PATHS // len(trees), 1)
    blocks = (
        _follow(trees, leaves[row : row + size], dtype) for row in range(0, len(leaves), size)
    )
    visited, counts = map(np.concatenate, zip(*blocks, strict=True))
    row_starts = np.cumulative_sum(counts, include_initial=True)
    arrays = np.ones(len(visited), np.intp), visited, row_starts
    return csr_matrix(arrays, shape=(len(leaves), node_starts[-1])), node_starts


def staged_values(
    trees: Trees, leaves: np.ndarray, hard_votes: bool = False
) -> Iterator[np.ndarray]:
    """The "values" that the first 1, 2, ... trees predict, bit for bit."""
    zeros = np.zeros((len(leaves), max(trees.n_classes, 1)))
    for n_trees, sums in enumerate(add_leaves(zeros, trees, leaves, hard_votes), 1):
        yield (sums if trees.n_classes else sums[:, 0]) / n_trees


def _follow(trees: Trees, leaves: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The nodes on some rows' paths, and how many each row has.

    Split j lies between leaves j and j + 1, so a leaf's number tells the way to it from the root.
    """
    children = trees.children.ravel()
    tree = np.tile(np.arange(len(trees), dtype=dtype), len(leaves))
    firsts, goals = (2 * trees.split_starts).astype(dtype).take(tree), leaves.ravel()
    # A path's state is one row, so that those which go on are copied in one step.
    state = np.column_stack([np.arange(len(goals), dtype=dtype), firsts, goals, tree + 1])
    links, levels = trees.root.take(tree), []
    lengths = np.ones(len(goals), np.int64)
    while len(kept := np.flatnonzero(links >= 0)):
        state, links = state.take(kept, axis=0, mode="wrap"), links.take(kept, mode="wrap")
        paths, first, goal, offset = state.T
        paths, lefts = paths.astype(np.intp), first + links + links  # in `children`
        levels.append((paths, lefts + offset))
        lengths[paths] = len(levels) + 1
        links = children.take(lefts + (goal > links), mode="wrap")

    ends = lengths.cumsum()
    visited, starts = np.empty(ends[-1], dtype), ends - lengths
    visited[ends - 1] = firsts + tree + 2 * goals
    for depth, (paths, nodes) in enumerate(levels):
        visited[depth:][starts.take(paths, mode="wrap")] = nodes
    return visited, lengths.reshape(len(leaves), -1).sum(axis=1)
