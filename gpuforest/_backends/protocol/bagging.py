"""The steps that draw bags, add up their rows, and reweigh rows for boosting."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array


@dataclass(frozen=True, eq=False)
class BagRule:
    """How bags are drawn from *units*: rows, or whole groups. Arrays are on the device."""

    n_units: int
    n_draws: int
    replace: bool
    drops: Array | None = None  # uint16 (n_units,) a draw's chance, in DROP_STEPS, to be discarded
    groups: Array | None = None  # int32 (n_rows,) each row's unit
    row_drops: Array | None = None  # uint16 (n_rows,) the share of its group's draws that it loses


@dataclass(frozen=True, eq=False)
class LevelTargets:
    """The 16-bit target that each tree orders levels by. All but `y` are on the host.

    It is the tree's value for the row's class, or for regression
    `trunc((y - centre) * scale + 32768)`, held within 0 and 65535.
    """

    y: Array  # as in TrainingSet
    classes: np.ndarray | None = None  # uint16 (n_trees, n_classes)
    centres: np.ndarray | None = None  # float64 (n_trees,)
    scales: np.ndarray | None = None  # float64 (n_trees,)

    def __len__(self) -> int:
        return next(len(array) for array in (self.classes, self.centres) if array is not None)


class Bagger(Protocol):
    def draw_bags(self, keys: np.ndarray, rule: BagRule) -> Array:
        """`TreePlans.counts`, for uint64 keys on the host."""

    def thin_bags(
        self, keys: np.ndarray, counts: Array | None, labels: Array, rates: np.ndarray
    ) -> Array:
        """Multiply each row's draws by its class's rate, and round at random.

        `rates` are host uint64 (n_trees, n_classes), with 32 bits of fraction.
        """

    def extend_bags(
        self, keys: np.ndarray, counts: Array, labels: Array, parents: Array, rates: np.ndarray
    ) -> Array:
        """Append draws of new rows: their class's rate, or 0 unless both parents are in the bag."""

    def sample_bags(self, counts: Array, strip_rows: int) -> np.ndarray:
        """Each bag's first row in each strip of rows, or -1: host int32 (n_trees, n_strips)."""

    def sum_classes(
        self,
        y: Array,
        weights: Array | None,
        n_classes: int,
        counts: Array | None,
        weight_scale: float,
    ) -> np.ndarray:
        """Each bag's draws times `ceil(weight * weight_scale)`: host int64 (n_trees, n_classes).

        Regression has one class, no counts are one bag, and without weights a row weighs 1.
        """

    def mark_distinct_rows(self, table: Array, factors: np.ndarray, y: Array | None) -> Array:
        """uint8 (n_rows,): 1 where no earlier row of codes or standardised values has this hash.

        It is the sum of the cells' bits times their columns' host uint64 `factors`, and of `mix64`
        of the bits of `y`.
        """

    def gather_levels(self, table: Array, columns: np.ndarray, is_counted: Array | None) -> Array:
        """Some int32 `columns` of codes or standardised levels, as uint16 (n_columns, n_rows).

        A row has no levels where the uint8 mask `is_counted` is 0.
        """

    def sum_levels(
        self,
        levels: Array,
        starts: np.ndarray,
        targets: LevelTargets,
        counts: Array | None,
        weights: Array | None,
        weight_scale: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sums over each bag's distinct rows that have a level, as host int64.

        The first is (2, n_trees, n_levels): weights, rounded as in `sum_classes`, and weights times
        targets. The second is (n_trees, n_columns): squared targets. Column j has the levels
        `starts[j] : starts[j + 1]`.
        """

    def weigh_votes(
        self, votes: Array, labels: Array, weights: Array, scale: float
    ) -> tuple[int, int]:
        """Sum `trunc(weight * scale)` over the rows whose int32 vote is right, and the others."""

    def reweigh_rows(
        self, votes: Array, labels: Array, weights: Array, factors: tuple[float, float]
    ) -> None:
        """Multiply the weights of right and of wrong rows in place, and raise them to 1."""

    def draw_by_weight(self, weights: Array, key: np.uint64) -> tuple[Array, Array]:
        """Draw as many rows as there are, by the whole parts of their weights.

        Returns a bag that holds each drawn row once, and weights: the row's draws, or else 1.
        """
