"""Classical scaling of the distances 1 - P, where P holds the proximities.

Centring removes the constant in (1 - P)², so the matrix to decompose is P - P² / 2, squared
entry by entry and centred. It is zero wherever P is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_matrix
from scipy.sparse.linalg import LinearOperator, eigsh

from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import _is_count
from gpuforest._model.trees import Array
from gpuforest._tables import device_of, to_device
from gpuforest.inspection._leaves import Leaves, check_host_room, indicator, most_entries

EXACT_ENTRIES = 10**8  # the most proximities that are stored: all those of 10,000 rows
TREE_PAIRS = 300  # about this many stand in for all pairs of trees
DENSE_ROWS = 500  # up to here, a full decomposition is the quicker one

Product = Callable[[np.ndarray], np.ndarray]  # a symmetric matrix times a vector or a matrix


def embed(forest: BaseForest, X: Any, n_components: int = 2, oob: bool = False) -> Array:
    """Coordinates in which rows that share many leaves lie close together, as R's `MDSplot`.

    They are exact up to 10,000 rows, and beyond that while rows meet few others. Otherwise the
    proximities are still exact, and their squares are estimated from a sample of pairs of trees,
    in time and memory linear in the rows.

    Parameters
    ----------
    forest : fitted forest
    X : table of shape (n_samples, n_features)
    n_components : int, default=2
    oob : bool, default=False
        Use the out-of-bag proximities, for which `X` must be the training rows. This is always
        exact, and a MemoryError if those that are not zero might not fit.

    Returns
    -------
    float64 array of shape (n_samples, n_components)
        The widest axis comes first. An axis without a positive eigenvalue is all zeros.
        With `oob`, a row of weight zero is NaN.
    """
    leaves = Leaves.of(forest, X, oob)
    rows = leaves.kept_rows()
    if not (_is_count(n_components, 1) and n_components <= len(rows)):
        raise ValueError(
            f"n_components must be an integer from 1 to the {len(rows):,} rows, "
            f"not {n_components!r}."
        )
    points = np.full((len(leaves), n_components), np.nan)
    points[rows] = scale_leaves(leaves.take(rows), int(n_components))
    return to_device(points, device_of(X))


def scale_leaves(leaves: Leaves, n_components: int) -> np.ndarray:
    n_entries = int(most_entries(leaves.members()).sum())
    if leaves.out_of_bag is None and n_entries > EXACT_ENTRIES:
        product = _sampled_product(leaves)
    else:
        check_host_room(
            12 * n_entries,
            f"The proximities of {len(leaves):,} rows",
            "With oob=False, the memory is linear in the rows.",
        )
        product = _exact_product(leaves)
    values, vectors = _leading_axes(product, len(leaves), n_components)
    values[values < 1e-12 * len(leaves)] = 0
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(n_components)])
    return vectors * (signs * np.sqrt(values))


def _exact_product(leaves: Leaves) -> Product:
    def transform(first: int, block: csr_matrix) -> csr_matrix:
        block.data -= block.data**2 / 2
        return block

    blocks = list(leaves.map_blocks(transform))
    return lambda vectors: np.concatenate([block @ vectors for block in blocks])


def _sampled_product(leaves: Leaves) -> Product:
    """P² is the share of ordered pairs of trees in both of which two rows meet.

    The pairs of a tree with itself give P / n_trees. For the others, each tree is paired with
    the next few, which are as good as any since trees are independent.
    """
    n_trees = leaves.numbers.shape[1]
    n_shifts = min(-(-TREE_PAIRS // n_trees), n_trees // 2)
    by_tree = leaves.numbers.T.copy()
    terms = [((1 - 0.5 / n_trees) / n_trees, leaves.members())]
    for shift in range(1, n_shifts + 1):
        cells = list(map(_number_cells, by_tree, np.roll(by_tree, -shift, axis=0)))
        weight = -0.5 * (1 - 1 / n_trees) / (n_shifts * n_trees)
        terms.append((weight, indicator(np.column_stack(cells))))
    ones = np.ones(leaves.numbers.size)  # shared, or SciPy would convert them in each product
    for _, members in terms:
        members.data = ones
    return lambda vectors: np.sum(
        [weight * (members @ (members.T @ vectors)) for weight, members in terms], axis=0
    )


def _number_cells(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Equal numbers for the rows that share a leaf in both of two trees."""
    return np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)[1].astype(np.int32)


def _leading_axes(product: Product, n_rows: int, n_axes: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of the centred matrix, falling, and their vectors."""

    def shifted(vectors: np.ndarray) -> np.ndarray:
        """Adding the identity moves no eigenvector, and ARPACK fails on a matrix of zeros."""
        result = product(vectors - vectors.mean(axis=0))
        return result - result.mean(axis=0) + vectors

    if n_rows <= max(DENSE_ROWS, 4 * n_axes):
        check_host_room(40 * n_rows**2, f"{n_axes:,} axes", "Lower n_components.")
        values, vectors = eigh(shifted(np.eye(n_rows)), driver="evd")
    else:
        matrix = LinearOperator((n_rows, n_rows), shifted, dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(n_rows)
        values, vectors = eigsh(matrix, n_axes, which="LA", v0=start, tol=1e-12)
    return values[::-1][:n_axes] - 1, vectors[:, ::-1][:, :n_axes]
