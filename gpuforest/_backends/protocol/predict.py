"""The steps that send rows down fitted trees, for predictions and out-of-bag results."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from gpuforest._backends.importance import Permutation
from gpuforest._model.trees import Array

# "values": the leaves' values, averaged over the trees: float64 (n_rows, width), or (n_rows,) for
#     a single mean
# "classes": the first maximum of a single output's shares, int32 (n_rows,)
# "leaves": each tree's leaf number, int32 (n_rows, n_trees)
# "nodes": that leaf's number among its tree's nodes, as in `node_numbers`, int32 (n_rows, n_trees)
Output = Literal["values", "classes", "leaves", "nodes"]


@dataclass(frozen=True, eq=False)
class Scoring:
    """How out-of-bag predictions are scored. On the host.

    A row weighs `ceil(weight * weight_scale)`. Its loss is that if its class is missed, or that
    times the square of `min(abs(error), span) * error_scale`, which is below 1. With several
    outputs, a miss is one in any output, and the square is the mean of theirs, added in order.
    """

    y: np.ndarray  # as in TrainingSet
    weights: np.ndarray | None  # float64 (n_rows,); None if each is 1
    weight_scale: float
    hard_votes: bool
    span: float = 0.0
    error_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class BaggedRows:
    """A table, and the bags of some consecutive trees."""

    X: Array  # any table, on the host or on the device
    bags: Array  # uint8 (n_trees, n_rows) on the device; 0 is out of bag
    first_tree: int


@dataclass(frozen=True, eq=False)
class OobSums:
    """What the votes of each tree for the rows out of its bag add up to. On the host.

    `totals[t, c]` is what tree t changes for the rows of class c (with regression or several
    outputs, for all rows), which count from their first vote on, with the mean of their votes so
    far. `totals[t, -1]` is for the tree's own votes. Each is three sums: of weights, of whole parts
    of losses, and of the next LOSS_REST_BITS bits of losses.
    """

    means: np.ndarray  # float64 (n_rows, width); NaN for a row without votes
    n_unscored: int  # such rows
    totals: np.ndarray  # int64 (n_trees, max(n_classes, 1) + 1, 3)
    confusion: Array  # int64 (n_classes, n_classes) weights by truth and prediction; may be sparse


class Predictor(Protocol):
    """Trees made ready for prediction on one device. Threads may share it."""

    def predict(self, X: Array, output: Output, hard_votes: bool = False) -> Array:
        """Host rows, also sparse ones, get a host result, and device rows a device result.

        With `hard_votes`, each leaf counts wholly for its first most probable class.
        """

    def sweep(self, X: np.ndarray, column: int, values: np.ndarray, hard_votes: bool) -> np.ndarray:
        """The "values" of host rows with `column` set to each of `values`, which have their dtype.

        The result is on the host: (n_rows, len(values), width).
        """

    def sum_out_of_bag(self, blocks: Iterable[BaggedRows], scoring: Scoring) -> OobSums:
        """Walk the out-of-bag pairs. `blocks` bring each row to each tree once, in tree order."""

    def sum_increases(self, permutation: Permutation) -> np.ndarray:
        """Report the trees' sums, and return the rows': host int64 (n_rows or 0, columns + 1)."""
