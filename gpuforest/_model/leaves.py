"""What the leaves of trees on the host add to a prediction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuforest._model.trees import Trees


def leaf_table(
    trees: Trees, hard_votes: bool = False, leaves: np.ndarray | slice | None = None
) -> np.ndarray:
    """The values of all leaves, or of some: float64 (n_leaves, width), which may be a view.

    Leaves count through the whole forest.
    """
    chosen = slice(None) if leaves is None else leaves
    if trees.n_classes:
        label = trees.leaf_class[chosen]
        table = (label[:, None] == np.arange(trees.width)).astype(np.float64)
        if isinstance(chosen, slice):
            chosen = np.arange(*chosen.indices(len(trees.leaf_class)))
        (mixed,) = (label < 0).nonzero()
        tree = trees.leaf_starts.searchsorted(chosen[mixed], "right") - 1
        table[mixed] = trees.shares[trees.share_starts[tree] + ~label[mixed]]
    else:
        table = trees.leaf_mean.reshape(-1, trees.width)[chosen]
    if not hard_votes:
        return table
    return one_hot(first_maxima(table, trees.output_starts), trees.output_starts)


def first_maxima(values: np.ndarray, output_starts: np.ndarray) -> np.ndarray:
    """Each output's first most probable class: int32 (n_rows, n_outputs), from (n_rows, width)."""
    counts = np.diff(output_starts)
    classes = np.empty((len(values), len(counts)), np.int32)
    for count in np.unique(counts):  # outputs with as many classes go together
        (outputs,) = (counts == count).nonzero()
        shares = values.take(output_starts[outputs, None] + np.arange(count), axis=1)
        classes[:, outputs] = shares[..., 1] > shares[..., 0] if count == 2 else shares.argmax(-1)
    return classes


def one_hot(labels: np.ndarray, output_starts: np.ndarray) -> np.ndarray:
    """The values (n_rows, width) of leaves that hold just these classes (n_rows, n_outputs)."""
    values = np.zeros((len(labels), output_starts[-1]))
    np.put_along_axis(values, labels.astype(np.intp) + output_starts[:-1], 1, axis=1)
    return values


def pad_outputs(values: np.ndarray, output_starts: np.ndarray) -> np.ndarray:
    """(n_rows, width) as (n_rows, n_outputs, the most values of any output), filled with zeros."""
    counts = np.diff(output_starts)
    padded = np.zeros((len(values), len(counts), counts.max()))
    padded[:, np.arange(counts.max()) < counts[:, None]] = values
    return padded


def with_hard_votes(trees: Trees) -> Trees:
    """The same classification trees, with each leaf holding its first most probable classes."""
    if trees.output_classes:
        return replace(trees, leaf_mean=leaf_table(trees, hard_votes=True))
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
        self.width = width = trees.width
        if trees.n_classes:
            flat = np.concatenate([np.arange(1 - width, width) == 0, trees.shares.ravel()])
        else:
            flat = trees.leaf_mean.ravel()
        self.flat = flat
        # With a whole window as one item, a look-up takes NumPy's fast path for 1-D indices.
        item = np.dtype((np.void, 8 * width))
        step = 1 if trees.n_classes else width
        n_windows = (len(flat) - width) // step + 1
        self._windows: np.ndarray = np.ndarray(n_windows, item, flat, strides=(8 * step,))

    @staticmethod
    def index(trees: Trees, tree: int | np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """The windows of `leaves`, which count through the whole forest."""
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
