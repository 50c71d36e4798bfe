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

import numpy as np
from scipy.special import roots_legendre

from gpuforest._backends.prediction import comparison_dtype, kind_of_splits
from gpuforest._model.leaves import leaf_table
from gpuforest._model.trees import Trees


def exact_dtype(trees: Trees, dtype: np.dtype) -> np.dtype:
    """The 64-bit dtype in which rows of `dtype` are compared."""
    return np.dtype(f"{comparison_dtype(kind_of_splits(trees), dtype).kind}8")


def explained_columns(trees: Trees) -> slice:
    """Of the leaves' table. Two classes have opposite SHAP values, so the second is enough."""
    return slice(1 if trees.n_classes == 2 else 0, trees.width)


def count_points(n_columns: int) -> int:
    """Half as many as a path has columns make the rule exact.

    Long paths need fewer, since the error of n points falls as exp(-2 * n**2 / n_columns).
    """
    return max(min(math.ceil(n_columns / 2), math.ceil(4.5 * math.sqrt(n_columns))), 1)


def quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's odds `t / (1 - t)`, so that doubt is `1 / (odds + z)`, and a root's reach."""
    roots, weights = roots_legendre(n_points)
    return (1 + roots) / (1 - roots), 2 * weights / (1 - roots) ** 2


def read_leaves(trees: Trees, group: slice, hard_votes: bool) -> tuple[np.ndarray, np.ndarray]:
    """The explained values of a group's leaves, and the group's part of `Explainer.expected`."""
    starts = trees.leaf_starts[group.start : group.stop + 1]
    leaves = slice(starts[0], starts[-1])
    table, weights = leaf_table(trees, hard_votes, leaves), trees.leaf_weight[leaves]
    totals = np.add.reduceat(weights, starts[:-1] - starts[0]) * len(trees)
    return table[:, explained_columns(trees)], weights / totals.repeat(np.diff(starts)) @ table
