"""Trees laid out for walking. The twin of `kernels/prediction_nodes.cu`."""

from dataclasses import dataclass

import numpy as np

from gpuforest._trees.nodes import Trees


def comparison_dtype(dtype: np.dtype) -> np.dtype:
    """The first of float32, float64 and the 64-bit integers that holds each value of `dtype`."""
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return dtype.newbyteorder("=")
    return np.promote_types(dtype, np.float32)


@dataclass(frozen=True, eq=False)
class Nodes:
    """Slots 2j and 2j + 1 hold the children of the forest's split j. The roots come last.

    A step goes from a slot to `child[slot] + (value > limit[slot])`. A leaf leads to itself.
    """

    roots: np.ndarray  # intp (n_trees,) slots
    feature: np.ndarray  # intp (n_slots,)
    missing_right: np.ndarray  # bool (n_slots,)
    limit: np.ndarray  # (n_slots,) in the comparison dtype
    child: np.ndarray  # intp (n_slots,)
    leaf: np.ndarray  # intp (n_slots,) a leaf's number in the forest


def pack_nodes(trees: Trees, dtype: np.dtype) -> Nodes:
    """Lay out the trees for rows of a comparison dtype."""
    tree_numbers = np.arange(len(trees))
    links = np.concatenate([trees.children.ravel(), trees.root])
    tree = np.concatenate([tree_numbers.repeat(2 * np.diff(trees.split_starts)), tree_numbers])
    start = trees.split_starts[tree]
    slots = np.flatnonzero(links >= 0)
    splits = start[slots] + links[slots]
    limits, all_right = round_down(trees.threshold, trees.threshold_rest, dtype)

    nodes = Nodes(
        roots=trees.children.size + tree_numbers,
        feature=np.zeros(len(links), np.intp),
        missing_right=np.zeros(len(links), bool),
        limit=np.full(len(links), np.inf if dtype.kind == "f" else np.iinfo(dtype).max, dtype),
        child=np.arange(len(links)),
        leaf=start + tree + ~links,
    )
    nodes.feature[slots] = trees.feature[splits]
    nodes.missing_right[slots] = trees.missing_left[splits] == 0
    nodes.limit[slots] = limits[splits]
    nodes.child[slots] = 2 * splits + all_right[splits]
    return nodes


def round_down(
    threshold: np.ndarray, rest: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The greatest value of `dtype`, short of +inf, that is at most `threshold + rest`.

    Also says where an integer dtype has no such value. There the limit is the dtype's maximum.
    """
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        # Knuth's two-sum: nearest + error is exactly threshold + rest. The error of inf is NaN.
        nearest = threshold + rest
        rest_part = nearest - threshold
        error = (threshold - (nearest - rest_part)) + (rest - rest_part)
        below = np.where(error < 0, np.nextafter(nearest, -np.inf), nearest)
        if dtype.kind == "f":
            limit = below.astype(dtype)
            limit = np.where(limit > below, np.nextafter(limit, dtype.type(-np.inf)), limit)
            return np.minimum(limit, np.finfo(dtype).max), np.zeros(len(limit), bool)

        bounds = np.iinfo(dtype)
        whole = np.floor(below)
        all_right = whole < bounds.min
        in_range = ~all_right & (whole < float(bounds.max + 1))
        # Only from 2**53 on can whole numbers lie between two floats.
        beyond = np.where(np.abs(whole) < 2.0**53, 0, (nearest - whole) + np.floor(error))
        limit = whole.astype(dtype) + beyond.astype(dtype)
        return np.where(in_range, limit, dtype.type(bounds.max)), all_right
