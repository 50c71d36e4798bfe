"""Figures read off trees that lie on the host."""

import numpy as np

from gpuforest._trees.nodes import Trees


def max_depth(trees: Trees) -> int:
    """The number of splits on the longest path from a root to a leaf."""
    depth, links, starts = 0, trees.root, trees.split_starts[:-1]
    while (is_split := links >= 0).any():
        starts = starts[is_split]
        links = trees.children[starts + links[is_split]].ravel()
        depth, starts = depth + 1, starts.repeat(2)
    return depth


def impurity_importances(trees: Trees, n_features: int) -> np.ndarray:
    """Each column's share of a tree's gain, averaged over the trees that gain anything."""
    tree = np.repeat(np.arange(len(trees)), np.diff(trees.split_starts))
    tree_gain = np.bincount(tree, trees.gain)
    share = trees.gain / np.where(tree_gain > 0, tree_gain, 1)[tree]
    importances: np.ndarray = np.bincount(trees.feature, share, minlength=n_features)
    return importances / float(importances.sum() or 1)
