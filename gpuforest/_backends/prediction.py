"""The dtypes and shapes that both back ends predict with."""

from enum import IntEnum

import numpy as np

from gpuforest._backends.protocol import Output
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array, Trees

SPARSE_COLUMNS = 2**11  # a sparse table with fewer is walked faster once it is dense


class Splits(IntEnum):
    """What a forest's splits compare with their thresholds. The SPLITS of `walk.cuh`."""

    NUMERIC = 0  # a value
    RANKED = 1  # a value, or the tree's rank of a level
    OBLIQUE = 2  # a combination of standardised values and ranks


def kind_of_splits(trees: Trees) -> Splits:
    if trees.term_features.shape[1]:
        return Splits.OBLIQUE
    return Splits.NUMERIC if trees.columns.level_starts is None else Splits.RANKED


def walks_entries(splits: Splits, X: Array) -> bool:
    """Whether walks search a sparse table's entries. Else some rows at a time are dense."""
    is_wide = isinstance(X, SparseTable) and X.shape[1] >= SPARSE_COLUMNS
    return is_wide and X.is_mostly_zeros and splits == Splits.NUMERIC


def cells_per_row(splits: Splits, X: Array) -> int:
    """How many a row holds while it is walked, on average."""
    return int(X.n_entries // len(X) + 1 if walks_entries(splits, X) else X.shape[1])


def check_voting(trees: Trees, hard_votes: bool) -> None:
    if hard_votes and not trees.class_counts:
        raise ValueError("Regression trees have no classes to cast hard votes for.")


def comparison_dtype(splits: Splits, dtype: np.dtype) -> np.dtype:
    """The first of float32, float64 and the 64-bit integers that holds each value of `dtype`.

    Tables with categorical columns are floats, and standardised ones are float32.
    """
    if splits == Splits.OBLIQUE:
        return np.dtype(np.float32)
    if splits == Splits.NUMERIC and dtype.kind in "iu" and dtype.itemsize == 8:
        return dtype.newbyteorder("=")
    return np.promote_types(dtype, np.float32)


def result_layout(trees: Trees, output: Output) -> tuple[tuple[int, ...], np.dtype]:
    """The shape of one row's result, and its dtype."""
    if output == "values":
        return (trees.n_classes,) if trees.n_classes else trees.leaf_mean.shape[1:], np.dtype(float)
    return () if output == "classes" else (len(trees),), np.dtype(np.int32)
