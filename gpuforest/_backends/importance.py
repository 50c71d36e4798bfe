"""What back ends take to measure out-of-bag importance. See docs/internals/specification.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from gpuforest._model.trees import Array, Trees

BATCH_DRAWS = 2**27  # trees times rows
BATCH_SUMS = 2**22


@dataclass(frozen=True, eq=False)
class Permutation:
    """Each tree predicts its out-of-bag rows, with one column at a time taken from another row.

    A leaf's *loss* is its squared error, or half the Brier score of its class shares:
    `(1 + sum of their squares, in class order) / 2 - the true class's share`. For a leaf of one
    class, that is 0 or 1. With several outputs, it is the sum in order of the squared differences
    between the leaf's values and the row's targets, divided by `loss_divisor`.

    An *increase* is the loss with the permuted value, less that without. From -1 to 1, it is
    multiplied and rounded to an integer before it is added. The *sums* have one more column than
    the table, in which every increase is 1. All arrays but `table` are on the host.
    """

    table: Array  # on the host or on the back end's device; only the CPU takes a sparse one
    noise: np.ndarray | None  # float64 rows to permute, in place of the out-of-bag rows
    # float64 (n_rows,) class numbers, or targets times `unit`. For several outputs it is (n_rows,
    # width), and classes have a 1 or a 0.
    targets: np.ndarray
    unit: float  # multiplies a regression leaf
    weights: np.ndarray  # float64 (n_rows,) multiply an increase in the trees' sums
    local_scale: float | None  # multiplies an increase in the rows' sums; None for no such sums
    keys: np.ndarray  # uint64 (n_trees, n_repeats)
    bags: Callable[[int, int], Array]  # the draws of each row, given a first tree and a count
    # Is given each batch of trees' sums in turn: int64 (n_trees, n_features + 1, width).
    on_batch: Callable[[np.ndarray], object]
    hard_votes: bool  # whether each leaf counts wholly for its first most probable class
    # int32 (n_features,) the first column of each column's group, or None if all are alone. A group
    # is taken from one row, and is counted under that column.
    leaders: np.ndarray | None = None
    # The columns' places in the fit, which decide their shuffles. A GPU needs all columns.
    positions: np.ndarray | None = None

    def batches(self, width: int, most_draws: int) -> Iterator[range]:
        """Runs of trees whose bags and sums are small enough to hold together."""
        (n_rows, n_features), n_trees = self.table.shape, len(self.keys)
        by_rows = min(most_draws, BATCH_DRAWS) // n_rows
        size = max(min(by_rows, BATCH_SUMS // ((n_features + 1) * width)), 1)
        return (range(first, min(first + size, n_trees)) for first in range(0, n_trees, size))


def loss_divisor(trees: Trees) -> int:
    """What makes a leaf's loss the mean of its outputs' losses."""
    return trees.n_outputs * (2 if trees.output_classes else 1)


def cast_noise(noise: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest finite values of `dtype`. For integers, the noise is whole already."""
    if dtype.kind == "f":
        return np.asarray(noise.clip(np.finfo(dtype).min, np.finfo(dtype).max), dtype)
    greatest = np.nextafter(float(np.iinfo(dtype).max), 0)
    return np.asarray(noise.clip(float(np.iinfo(dtype).min), greatest), dtype)
