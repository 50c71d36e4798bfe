"""How often rows share a leaf, and which rows are far from the rest of their class."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, vstack

from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import _is_count
from gpuforest._model.trees import Array
from gpuforest._tables import check_sample_counts, device_of, encode_labels, to_device
from gpuforest._tables.sources import open_table
from gpuforest.inspection._leaves import Leaves, check_host_room, rows_of_entries

LARGE_LEAVES = 5  # from this many rows per tree of the forest, pairs of trees are the quicker way
CROWDED_SHARE = 0.008  # if a leaf holds this share of the rows, comparing all pairs is quicker
N_BINS = 64  # of the histogram that finds roughly where a row's largest entries begin
# These turn the median and the mean absolute deviation of normal data into its standard deviation.
MEDIAN_TO_SIGMA, MEAN_TO_SIGMA = 1.4826, 1.2533


def proximity(
    forest: BaseForest, X: Any, oob: bool = False, top_k: int | None = None, *, Y: Any = None
) -> Array | csr_matrix:
    """For each pair of rows, the share of trees in which they reach the same leaf.

    Parameters
    ----------
    forest : fitted forest
    X : table of shape (n_samples, n_features)
        Any rows, or with `oob` the training rows.
    oob : bool, default=False
        Count only the trees in which both rows are out of bag. A pair without one gets 0.
    top_k : int, default=None
        Keep this many entries in each row: the row itself, and the nearest others, with ties
        going to the earlier row. Zeros are not stored.
    Y : table of shape (n_new, n_features), default=None
        New rows, each of which is compared with the rows of `X`. They are out of every bag.

    Returns
    -------
    float64 array of shape (n_samples, n_samples), or a SciPy CSR matrix with `top_k`
        The diagonal is 1. With `Y`, the shape is (n_new, n_samples). A matrix that is larger than
        the machine's memory is a MemoryError.
    """
    n_columns = open_table(X).shape[0]
    n_rows = n_columns if Y is None else open_table(Y).shape[0]
    what = f"The proximities of {n_rows:,} rows" + ("" if Y is None else f" to {n_columns:,}")

    def find_leaves() -> Leaves:
        leaves = Leaves.of(forest, X, oob)
        return leaves if Y is None else leaves.with_new_rows(Leaves.of(forest, Y, oob=False))

    if top_k is None:
        advice = "Pass top_k=10, say, for a sparse matrix of each row's nearest rows."
        check_host_room(8 * n_rows * n_columns, what, advice)
        return to_device(dense_proximities(find_leaves()), device_of(Y) or device_of(X))
    if not _is_count(top_k, 1):
        raise ValueError(f"top_k must be None or an integer of at least 1, not {top_k!r}.")
    n_kept = min(int(top_k), n_columns)
    check_host_room(24 * n_rows * n_kept, f"{what} with top_k={top_k}", "Lower top_k.")
    return top_proximities(find_leaves(), n_kept)


def outlier_scores(forest: BaseForest, X: Any, y: Any = None, oob: bool = False) -> Array:
    """How far each row is from the other rows of its class. Above 10 is worth a look.

    The score is one over the sum of the row's squared proximities within its class, less the
    class's median, in units of the class's median absolute deviation. It is exact at any size.

    Parameters
    ----------
    forest : fitted forest
    X : table of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), default=None
        Class labels. Without them, as for a regressor, all rows form one class.
    oob : bool, default=False
        Use the out-of-bag proximities, for which `X` must be the training rows.

    Returns
    -------
    float64 array of shape (n_samples,)
        With `oob`, NaN for a row of weight zero.
    """
    leaves = Leaves.of(forest, X, oob)
    if y is not None and not hasattr(forest, "classes_"):
        raise ValueError("A regressor has no classes to score rows within. Leave y out.")
    labels = np.zeros(len(leaves), np.uint16) if y is None else encode_labels(y)[1]
    check_sample_counts(len(leaves), len(labels))
    return to_device(score_outliers(leaves, labels), device_of(X))


def dense_proximities(leaves: Leaves) -> np.ndarray:
    matrix = np.empty(leaves.shape)

    def fill(first: int, block: csr_matrix) -> None:
        block.toarray(out=matrix[first : first + block.shape[0]])

    list(leaves.map_blocks(fill))
    return matrix


def top_proximities(leaves: Leaves, top_k: int) -> csr_matrix:
    def keep_largest(first: int, block: csr_matrix) -> csr_matrix:
        return _largest_entries(None if leaves.n_new else first, block, top_k)

    if leaves.out_of_bag is None and leaves.mean_size() >= CROWDED_SHARE * len(leaves):
        return vstack(list(leaves.map_contenders(keep_largest, top_k)), format="csr")
    return vstack(list(leaves.map_blocks(keep_largest)), format="csr")


def score_outliers(leaves: Leaves, labels: np.ndarray) -> np.ndarray:
    scores, kept = np.full(len(leaves), np.nan), leaves.kept_rows()
    by_class = kept[np.argsort(labels[kept], kind="stable")]
    for rows in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        scores[rows] = _standardize(len(kept) / _sum_squares(leaves.take(rows)))
    return scores


def _sum_squares(leaves: Leaves) -> np.ndarray:
    """Each row's sum of squared proximities."""
    n_rows, n_trees = leaves.numbers.shape
    if leaves.out_of_bag is not None or leaves.mean_size() < LARGE_LEAVES * n_trees:
        sums = leaves.map_blocks(lambda _, block: np.add.reduceat(block.data**2, block.indptr[:-1]))
        return np.concatenate(list(sums))  # `reduceat` is right, as no row is empty
    # A squared count of trees is a count of pairs of trees, which takes time linear in the rows.
    by_tree, counts = leaves.numbers.T.astype(np.int64, order="C"), np.zeros(n_rows, np.int64)
    for first, second in combinations_with_replacement(range(n_trees), 2):
        cells = by_tree[first] * (by_tree[second].max() + 1) + by_tree[second]
        if cells.max() > 16 * n_rows:
            cells = np.unique(cells, return_inverse=True)[1]
        counts += np.bincount(cells)[cells] * (1 if first == second else 2)
    return counts / n_trees**2


def _largest_entries(first: int | None, block: csr_matrix, top_k: int) -> csr_matrix:
    """A histogram rules out most entries of each row, so that only a few are sorted.

    `first` is the column of the block's first row, if its rows are among the columns.
    """
    n_rows, rows = block.shape[0], rows_of_entries(block)
    bins = ((1 - block.data) * (N_BINS - 1)).astype(np.uint8)  # 0 is nearest
    counts = np.bincount(rows * N_BINS + bins, minlength=n_rows * N_BINS)
    last_bins = (counts.reshape(n_rows, N_BINS).cumsum(axis=1) < top_k).sum(axis=1)
    near = np.flatnonzero(bins <= last_bins.astype(np.uint8).repeat(np.diff(block.indptr)))
    rows, columns, values = rows[near], block.indices[near], block.data[near]

    ties = columns if first is None else np.where(columns == first + rows, -1, columns)
    order = np.lexsort((ties, -values, rows))
    ranks = np.arange(len(rows)) - np.searchsorted(rows, np.arange(n_rows))[rows]
    kept = order[ranks < top_k]
    return csr_matrix((values[kept], (rows[kept], columns[kept])), block.shape)


def _standardize(values: np.ndarray) -> np.ndarray:
    """If most values are equal, their median deviation is 0, and the mean one stands in."""
    median = np.median(values)
    deviations = values - median
    deviations[np.abs(deviations) < 1e-12 * median] = 0  # equal sums, added in another order
    distances = np.abs(deviations)
    spread = MEDIAN_TO_SIGMA * np.median(distances) or MEAN_TO_SIGMA * distances.mean()
    return deviations / (spread or 1)
