"""The node arrays of a fitted forest, and how to join them and pick trees out of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Array = Any  # a NumPy array, or an array on a back end's device

PER_SPLIT = (
    "feature", "threshold", "threshold_rest", "missing_left", "children", "gain",
    "term_features", "term_weights",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Columns:
    """How trees read columns that they do not compare as they are. All on the host."""

    # Column j has levels level_starts[j] : level_starts[j + 1], none if it is numeric. Its values
    # are level numbers or NaN, and a tree compares the level's rank instead. The rank MISSING_CODE
    # marks a level that an axis-aligned tree never saw, and that it reads as NaN.
    level_starts: np.ndarray | None = None  # int32 (n_features + 1,)
    level_ranks: np.ndarray | None = None  # uint16 (n_trees, n_levels)
    # Oblique splits combine standardised columns. A categorical one has centre 0 and factor 1.
    centres: np.ndarray | None = None  # float64 (n_features,)
    factors: np.ndarray | None = None  # float64 (n_features,)


@dataclass(frozen=True, eq=False)
class Trees:
    """Several trees, laid end to end in parallel arrays.

    A tree numbers its leaves from left to right, and split j lies between leaves j and j + 1.
    A *link* names a node of the same tree: j for split j, ~j for leaf j. Tree t owns

        splits  split_starts[t] : split_starts[t + 1]
        leaves  split_starts[t] + t : split_starts[t + 1] + t + 1
        shares  share_starts[t] : share_starts[t + 1]

    The two `_starts` arrays and `columns` are always on the host. The others are all on one device.
    """

    split_starts: np.ndarray  # int64 (n_trees + 1,)
    share_starts: np.ndarray  # int64 (n_trees + 1,)
    root: Array  # int32 (n_trees,) link

    # A row goes left if its value <= threshold + threshold_rest, added and compared exactly.
    feature: Array  # int32 (n_splits,)
    threshold: Array  # float64 (n_splits,); +inf divides values from NaN
    threshold_rest: Array  # float32 (n_splits,); what float64 drops of an integer midpoint
    missing_left: Array  # uint8 (n_splits,)
    children: Array  # int32 (n_splits, 2) links
    gain: Array  # float64 (n_splits,) weight times impurity, less that of both children

    # Oblique splits compare a combination of these, and `feature` is the first. Else no terms.
    term_features: Array  # int32 (n_splits, n_terms)
    term_weights: Array  # float32 (n_splits, n_terms)

    leaf_rows: Array  # int32 (n_leaves,) distinct training rows
    leaf_weight: Array  # float64 (n_leaves,) their draws times their weights
    # These three are a compact form of the table that `leaves.leaf_table` gives.
    leaf_mean: Array  # float64 (n_leaves,), or (n_leaves, width) for several outputs; else empty
    leaf_class: Array  # int32 (n_leaves,) a class, or ~(row of the tree's shares); else empty
    shares: Array  # float64 (n_mixed_leaves, n_classes) in leaf order; else (0, 0)

    columns: Columns = Columns()
    # Each output's number of classes, if there are several. `leaf_mean` then holds their shares.
    output_classes: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.split_starts) - 1

    @property
    def n_classes(self) -> int:
        """The number of classes of a single output, or 0 if `leaf_mean` holds the values."""
        return int(self.shares.shape[1])

    @property
    def class_counts(self) -> tuple[int, ...]:
        """Each output's number of classes. Regression has none."""
        return (self.n_classes,) if self.n_classes else self.output_classes

    @property
    def width(self) -> int:
        """How many values a leaf has: one for each class of each output, or for each output."""
        return self.n_classes or math.prod(self.leaf_mean.shape[1:])

    @property
    def n_outputs(self) -> int:
        return len(self.class_counts) or self.width

    @property
    def output_starts(self) -> np.ndarray:
        """Where each output's values begin among a leaf's, and then `width`."""
        return np.cumulative_sum(self.class_counts or (1,) * self.width, include_initial=True)

    @property
    def leaf_starts(self) -> np.ndarray:
        """Where each tree's leaves begin, and then their number."""
        return self.split_starts + np.arange(len(self) + 1)

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in _NODE_ARRAYS)

    def moved(self, move: Callable[[Array], Array]) -> "Trees":
        """The same trees after `move`, such as a back end's `to_host`, has copied each array."""
        return replace(self, **{name: move(getattr(self, name)) for name in _NODE_ARRAYS})


_STARTS = ("split_starts", "share_starts")
_ON_HOST = (*_STARTS, "columns", "output_classes")
_NODE_ARRAYS = tuple(field.name for field in fields(Trees) if field.name not in _ON_HOST)


def join_trees(parts: Sequence[Trees], concatenate: Callable[[list[Array]], Array]) -> Trees:
    """All the trees of `parts`, which lie on the device that `concatenate` works on."""
    if len(parts) == 1:
        return parts[0]
    joined = {name: concatenate([getattr(part, name) for part in parts]) for name in _NODE_ARRAYS}
    for name in _STARTS:
        sizes = [np.diff(getattr(part, name)) for part in parts]
        joined[name] = np.cumulative_sum(np.concatenate(sizes), include_initial=True)
    columns = parts[0].columns
    if columns.level_ranks is not None:
        ranks: list[Array] = [part.columns.level_ranks for part in parts]
        columns = replace(columns, level_ranks=np.concatenate(ranks))
    return replace(parts[0], **joined, columns=columns)


def take_trees(trees: Trees, indices: ArrayLike | slice) -> Trees:
    """A copy of the trees that a NumPy index picks. It reads no other tree's nodes."""
    chosen = np.atleast_1d(np.arange(len(trees))[indices])  # type: ignore[index]
    splits, split_starts = _ranges(trees.split_starts, chosen)
    leaves, _ = _ranges(trees.leaf_starts, chosen)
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


def group_trees(trees: Trees, n_leaves: int) -> list[slice]:
    """Runs of consecutive trees, with about this many leaves each."""
    firsts = np.flatnonzero(np.diff(trees.leaf_starts[:-1] // max(n_leaves, 1), prepend=-1))
    return [slice(*ends) for ends in pairwise([*firsts.tolist(), len(trees)])]


def split_arrays(trees: Trees, splits: np.ndarray) -> dict[str, Array]:
    """These rows of each array that has one row per split, by name."""
    return {name: getattr(trees, name)[splits] for name in PER_SPLIT}


def _ranges(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in the chosen ranges, end to end, and where each range now starts."""
    sizes = starts[chosen + 1] - starts[chosen]
    new_starts = np.cumulative_sum(sizes, include_initial=True)
    return np.arange(new_starts[-1]) + (starts[chosen] - new_starts[:-1]).repeat(sizes), new_starts
