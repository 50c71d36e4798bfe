"""The steps that list the training rows in each leaf, and find quantiles of their targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array

PLACE_BITS = 27  # of a row's place in order of target, and of a leaf's number in a batch of trees
SHARE_BITS = 31  # a leaf's members share 2**SHARE_BITS
# Takes off what rounding added to a quantile, so that 0.1 is reached by one of ten equal rows.
SHORTFALL = 1 - 2.0**-50


@dataclass(frozen=True, eq=False)
class Reached:
    """The rows of one fit, and their leaves in its trees. On the back end's device."""

    leaves: Array  # int32 (n_rows, n_trees)
    places: Array  # int32 (n_rows,) in `Members.targets`
    weights: Array | None  # int64 by place, at least 1 and at most 2**54 together; None if equal


@dataclass(frozen=True, eq=False)
class Members:
    """The rows of its tree's bag that each leaf holds, in order of target. On the device.

    An entry has the row's place in `targets` in its upper half. Its lower half is the share of the
    leaf's weight that this row and those before it hold, times 2**SHARE_BITS, rounded up.
    """

    entries: Array  # int64
    starts: Array  # int64 (n_leaves + 1,) in `entries`, with leaves counted through the forest
    first_leaves: Array  # int64 (n_trees,)
    targets: Array  # float64, sorted

    @cached_property
    def keys(self) -> np.ndarray:
        """For the CPU's searches: each entry's leaf and place, which rise through the forest."""
        leaves = np.arange(len(self.starts) - 1) << PLACE_BITS
        return leaves.repeat(np.diff(self.starts)) | self.entries >> 32


class QuantileFinder(Protocol):
    def list_members(
        self, rows: Reached, first_tree: int, bags: Array, n_leaves: np.ndarray, first_entry: int
    ) -> tuple[Array, Array]:
        """The `entries` of some consecutive trees, and where each of their leaves ends.

        `bags` is uint8 (n_trees, n_rows), and `n_leaves` (n_trees,) is on the host. The trees have
        at most 2**PLACE_BITS leaves together, and their entries follow `first_entry` others.
        """

    def find_quantiles(self, members: Members, leaves: Array, levels: np.ndarray) -> Array:
        """For each query, the least targets at which its leaves' mean share reaches the `levels`.

        `leaves` is int32 (n_queries, n_trees), and -1 leaves a tree out. The result is float64
        (n_queries, n_quantiles), and NaN for a query whose leaves hold no row.
        """

    def sum_shares(self, members: Members, leaves: Array, limits: Array) -> Array:
        """Add up, over each query's leaves, the share of the rows before each of its int32 places.

        `limits` is (n_queries, n_limits), and the result is int64 of that shape.
        """
