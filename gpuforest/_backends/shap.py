"""What both back ends know of the trees before they compute SHAP values.

Let each column of a row be known with chance t. A split on a known column sends the row its own
way, and any other split divides it by the shares of training weight. A column's SHAP value is the
integral, over t from 0 to 1, of how the expected prediction changes when that column is known.
The integrand is a polynomial, so a few Gauss-Legendre points give the integral.

A row that arrives at a split is in one of three *cases*. It takes the first child, or it takes the
second, or it has *strayed*: an earlier split on the same column would have sent it elsewhere, so
that column cannot be known here. With z for the product of those earlier splits' shares, r1 and r2
for this split's shares, and `doubt = (1 - t) / (t + z * (1 - t))`:

    case      offset   slope       chance = offset + slope * doubt, of going on to the second child
    first     0        z * r2
    second    1        -z * r1
    strayed   r2       0

    down   reach = the product of the chances on the way from the root, times w / (1 - t)**2
    up     mean = first child's mean + chance * gap,  where gap = second's mean - first's mean
           the split's column gets  -slope * sum(reach * doubt**2 * gap)  over the points

Every mean lies between leaf values, and nothing is divided by a share, so the walk is stable at
any depth. For interactions, each edge has a *lift*: `slope * doubt**2 / (1 - t)**2` over its own
chance, negated for a second child. The terms of a split's sum, times the lift of an earlier edge
of another column, add to that pair of columns, half on each side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy.special import roots_legendre

from gpuforest._backends.prediction import comparison_dtype, kind_of_splits
from gpuforest._core.floats import round_down
from gpuforest._model.leaves import leaf_table
from gpuforest._model.traversal import splits_by_depth, tree_of_splits
from gpuforest._model.trees import Array, Trees, take_trees

FIRST, SECOND, STRAYED = range(3)  # the cases
NO_EDGE = -1


@dataclass(frozen=True, eq=False)
class Readout:
    """The last axis of a result: entry i is `factors[i]` times the value of `sources[i]`."""

    sources: np.ndarray  # int32, among the explained values
    factors: np.ndarray  # float64


class Explainer(Protocol):
    """Trees made ready for SHAP values on one device, for one `exact_dtype`."""

    @property
    def expected(self) -> np.ndarray:
        """The mean prediction over the training weight, float64 (trees.width,) on the host."""

    def chunk_rows(self, n_features: int, interactions: bool) -> int:
        """How many rows one call should take."""

    def shap_values(self, X: Array, interactions: bool, readout: Readout) -> Array:
        """float64 (n_rows, n_features, n_entries), where `X` lies.

        With `interactions`, the axis of the features comes twice.
        """


@dataclass(frozen=True, eq=False)
class Paths:
    """The splits of some trees, depth by depth. Edges 2i and 2i + 1 lead out of split i."""

    trees: Trees
    depths: list[slice]
    tree: np.ndarray
    feature: np.ndarray
    limit: np.ndarray  # a greater value takes the second child
    all_second: np.ndarray  # bool; the rows' dtype has no such limit
    missing_second: np.ndarray  # bool
    children: np.ndarray  # (n_splits, 2) a split, or ~(a leaf of these trees)
    parent: np.ndarray  # the edge that leads here
    previous: np.ndarray  # the path's last edge out of a split on the same column
    shares: np.ndarray  # (n_splits, 2) of the split's training weight
    cover: np.ndarray  # z
    n_columns: int  # the most distinct ones on a path
    values: np.ndarray  # (n_leaves, n_explained)
    expected: np.ndarray  # (trees.width,) summed over the trees

    def __len__(self) -> int:
        return len(self.feature)


def exact_dtype(trees: Trees, dtype: np.dtype) -> np.dtype:
    """The 64-bit dtype in which rows of `dtype` are compared."""
    return np.dtype(f"{comparison_dtype(kind_of_splits(trees), dtype).kind}8")


def explained_columns(trees: Trees) -> slice:
    """Of the leaves' table. Two classes have opposite SHAP values, so the second is enough."""
    return slice(1 if trees.n_classes == 2 else 0, trees.width)


def count_points(n_columns: int) -> int:
    """Half of a path's columns make the rule exact. The error of n is below exp(-2 n**2 / them)."""
    return max(min(math.ceil(n_columns / 2), math.ceil(4.5 * math.sqrt(n_columns))), 1)


def quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's odds `t / (1 - t)`, so that doubt is `1 / (odds + z)`, and a root's reach."""
    roots, weights = roots_legendre(n_points)
    return (1 + roots) / (1 - roots), 2 * weights / (1 - roots) ** 2


def trace_groups(
    trees: Trees, dtype: np.dtype, hard_votes: bool, group_leaves: int
) -> Iterator[Paths]:
    """The paths of consecutive trees, in groups of about this many leaves."""
    firsts = np.flatnonzero(np.diff(trees.leaf_starts[:-1] // max(group_leaves, 1), prepend=-1))
    for first, stop in pairwise([*firsts, len(trees)]):
        yield _trace(take_trees(trees, slice(first, stop)), dtype, hard_votes)


def _trace(trees: Trees, dtype: np.dtype, hard_votes: bool) -> Paths:
    by_depth = [splits for splits, _ in splits_by_depth(trees)]
    depths = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, by_depth)]).tolist())]
    order = np.concatenate([np.empty(0, np.intp), *by_depth])
    tree, feature = tree_of_splits(trees).take(order), trees.feature.take(order)
    children = trees.children.take(order, axis=0) - trees.leaf_starts.take(tree)[:, None]
    # In this order, the splits below the roots follow one another as the edges into them do.
    inner_edges = np.flatnonzero(trees.children.take(order, axis=0) >= 0)
    n_roots = len(order) - len(inner_edges)
    children.ravel()[inner_edges] = np.arange(n_roots, len(order))
    parent = np.concatenate([np.full(n_roots, NO_EDGE), inner_edges])

    weights = np.concatenate([np.empty(len(order)), trees.leaf_weight[::-1]])  # by split or ~leaf
    for depth in reversed(depths):
        weights[depth] = weights.take(children[depth, 0]) + weights.take(children[depth, 1])
    totals = weights[: len(order), None]
    shares = np.divide(
        weights.take(children), totals, out=np.full(children.shape, 0.5), where=totals > 0
    )

    previous = _previous_edges(parent, feature)
    cover, n_columns = np.ones(len(order)), np.ones(len(order), np.int32)
    for depth in depths[1:]:
        edges = previous[depth]
        cover[depth] = np.where(edges == NO_EDGE, 1, cover.take(edges >> 1) * shares.take(edges))
        n_columns[depth] = n_columns.take(parent[depth] >> 1) + (edges == NO_EDGE)

    table, starts = leaf_table(trees, hard_votes), trees.leaf_starts
    tree_weights = np.add.reduceat(trees.leaf_weight, starts[:-1]).repeat(np.diff(starts))
    limit, all_second = round_down(
        trees.threshold.take(order), trees.threshold_rest.take(order), dtype
    )
    return Paths(
        trees, depths, tree, feature, limit, all_second, trees.missing_left.take(order) == 0,
        children, parent, previous, shares, cover, int(n_columns.max(initial=0)),
        table[:, explained_columns(trees)], trees.leaf_weight / tree_weights @ table,
    )  # fmt: skip


def _previous_edges(parent: np.ndarray, feature: np.ndarray) -> np.ndarray:
    """All splits climb together, each until it meets its own column or passes its root."""
    previous = np.full(len(parent), NO_EDGE)
    splits = np.flatnonzero(parent != NO_EDGE)
    edges, wanted = parent.take(splits), feature.take(splits)
    while len(splits):
        above = edges >> 1
        met = feature.take(above) == wanted
        found = np.flatnonzero(met)
        previous[splits.take(found)] = edges.take(found)
        edges = parent.take(above)
        rest = np.flatnonzero(~met & (edges != NO_EDGE))
        splits, edges, wanted = splits.take(rest), edges.take(rest), wanted.take(rest)
    return previous
