"""What follows from the leaves that rows reach, for trees on the host.

`leaves` is a predictor's output of that name: each tree's leaf number, (n_rows, n_trees).
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_matrix

from gpuforest._trees.levels import levels, tree_of_splits
from gpuforest._trees.nodes import Trees
from gpuforest._trees.votes import add_leaves


def decision_paths(trees: Trees, leaves: np.ndarray) -> tuple[csr_matrix, np.ndarray]:
    """The nodes that each row visits, (n_rows, n_nodes), and each tree's first column.

    Within a tree, leaf j is node 2j and split j is node 2j + 1. A row's `indices` list each tree's
    nodes from the root to the leaf.
    """
    node_starts = 2 * trees.split_starts + np.arange(len(trees) + 1)
    parent, path_length = _ancestry(trees, node_starts)
    nodes = (node_starts[:-1] + 2 * leaves.astype(np.int64)).ravel()
    path_starts = np.cumulative_sum(path_length[nodes], include_initial=True)

    visited, places = np.empty(path_starts[-1], parent.dtype), path_starts[1:] - 1
    while len(nodes):  # all paths climb together
        visited[places] = nodes
        nodes = parent[nodes]
        climbs = nodes >= 0
        nodes, places = nodes[climbs], places[climbs] - 1
    arrays = np.ones(len(visited), np.intp), visited, path_starts[:: len(trees)].copy()
    return csr_matrix(arrays, shape=(len(leaves), node_starts[-1])), node_starts


def staged_values(
    trees: Trees, leaves: np.ndarray, hard_votes: bool = False
) -> Iterator[np.ndarray]:
    """The "values" that the first 1, 2, ... trees predict, bit for bit."""
    zeros = np.zeros((len(leaves), max(trees.n_classes, 1)))
    for n_trees, sums in enumerate(add_leaves(zeros, trees, leaves, hard_votes), 1):
        yield (sums if trees.n_classes else sums[:, 0]) / n_trees


def _ancestry(trees: Trees, node_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's parent, or -1, and the number of nodes on the path to it."""
    tree = tree_of_splits(trees)
    parent = np.full(node_starts[-1], -1, np.int32 if node_starts[-1] < 2**31 else np.int64)
    path_length = np.ones(node_starts[-1], np.int64)
    for splits, _ in levels(trees):
        nodes = (2 * splits + tree[splits] + 1)[:, None]
        links = trees.children[splits]
        children = node_starts[tree[splits], None] + np.where(links < 0, 2 * ~links, 2 * links + 1)
        parent[children] = nodes
        path_length[children] = path_length[nodes] + 1
    return parent, path_length
