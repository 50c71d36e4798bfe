"""What the leaves of trees on the host add to a prediction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuforest._model.trees import Trees


def with_hard_votes(trees: Trees) -> Trees:
    """The same classification trees, with each leaf holding its first most probable class."""
    leaf_class = trees.leaf_class.copy()
    leaf_class[leaf_class < 0] = trees.shares.argmax(axis=1)
    no_shares = np.zeros_like(trees.share_starts)
    return replace(trees, leaf_class=leaf_class, shares=trees.shares[:0], share_starts=no_shares)


class LeafValues:
    """What each leaf adds to a row's sums, as windows on one flat array.

    For classes the array opens with a 1 between two runs of zeros. Each pure leaf's vector is a
    window on those, so they take no room even with thousands of classes. The shares follow.
    """

    def __init__(self, trees: Trees) -> None:
        self.width = width = max(trees.n_classes, 1)
        if trees.n_classes:
            flat = np.concatenate([np.arange(1 - width, width) == 0, trees.shares.ravel()])
        else:
            flat = np.ascontiguousarray(trees.leaf_mean)
        # With a whole window as one item, a look-up takes NumPy's fast path for 1-D indices.
        item = np.dtype((np.void, 8 * width))
        self._windows: np.ndarray = np.ndarray(len(flat) - width + 1, item, flat, strides=(8,))

    @staticmethod
    def index(trees: Trees, tree: int | np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Where the windows of `leaves`, which count through the whole forest, begin."""
        width = trees.n_classes
        if not width:
            return leaves
        label = trees.leaf_class[leaves]
        mixed = 2 * width - 1 + (trees.share_starts[tree] + ~label) * width
        return np.where(label >= 0, width - 1 - label, mixed)

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        """A new float64 array (*index.shape, width)."""
        return self._windows[index.ravel()].view(np.float64).reshape(*index.shape, self.width)


def add_leaves(
    sums: np.ndarray, trees: Trees, leaves: np.ndarray, hard_votes: bool
) -> Iterator[np.ndarray]:
    """Add the values of `leaves` to `sums` (n_rows, width) in place; yield them after each tree."""
    if hard_votes:
        trees = with_hard_votes(trees)
    values = LeafValues(trees)
    for tree, start in enumerate(trees.split_starts[:-1]):
        sums += values[values.index(trees, tree, start + tree + leaves[:, tree])]
        yield sums
