"""Figures read off trees that lie on the host."""

import numpy as np

from gpuforest._model.traversal import levels, tree_of_splits
from gpuforest._model.trees import Trees


def max_depth(trees: Trees) -> int:
    """The number of splits on the longest path from a root to a leaf."""
    return sum(1 for _ in levels(trees))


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
