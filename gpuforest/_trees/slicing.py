"""Pick trees out of a forest that lies on the host."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from gpuforest._model.trees import Array, Trees

_PER_SPLIT = (
    "feature", "threshold", "threshold_rest", "missing_left", "children", "gain",
    "term_features", "term_weights",
)  # fmt: skip


def take_trees(trees: Trees, indices: ArrayLike | slice) -> Trees:
    """A copy of the trees that a NumPy index picks. It reads no other tree's nodes."""
    chosen = np.atleast_1d(np.arange(len(trees))[indices])  # type: ignore[index]
    splits, split_starts = _ranges(trees.split_starts, chosen)
    leaves, _ = _ranges(trees.split_starts + np.arange(len(trees) + 1), chosen)
    shares, share_starts = _ranges(trees.share_starts, chosen)
    values = "leaf_class" if trees.n_classes else "leaf_mean"
    ranks = trees.columns.level_ranks
    return replace(
        trees,
        **split_arrays(trees, splits),
        **{name: getattr(trees, name)[leaves] for name in ("leaf_rows", "leaf_weight", values)},
        split_starts=split_starts,
        share_starts=share_starts,
        root=trees.root[chosen],
        shares=trees.shares[shares],
        columns=replace(trees.columns, level_ranks=None if ranks is None else ranks[chosen]),
    )


def split_arrays(trees: Trees, splits: np.ndarray) -> dict[str, Array]:
    """These rows of each array that has one row per split, by name."""
    return {name: getattr(trees, name)[splits] for name in _PER_SPLIT}


def _ranges(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in the chosen ranges, end to end, and where each range now starts."""
    sizes = starts[chosen + 1] - starts[chosen]
    new_starts = np.cumulative_sum(sizes, include_initial=True)
    return np.arange(new_starts[-1]) + (starts[chosen] - new_starts[:-1]).repeat(sizes), new_starts
