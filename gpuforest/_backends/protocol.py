"""The steps that run on a device. Every back end gives the same results, bit for bit."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from gpuforest._backends.importance import Permutation
from gpuforest._core.settings import GrowthSettings
from gpuforest._model.trees import Array, Trees

# "values": class shares (n_rows, n_classes) or means (n_rows,), float64, averaged over the trees
# "classes": the first maximum of those shares, int32 (n_rows,)
# "leaves": each tree's leaf number, int32 (n_rows, n_trees)
Output = Literal["values", "classes", "leaves"]


class InfiniteValueError(ValueError):
    """A step met an infinite value. Steps look for it as they read, which saves a pass."""

    def __init__(self, column: int) -> None:
        super().__init__(column)
        self.column = column  # the first column that holds one


@dataclass(frozen=True, eq=False)
class CodedTable:
    """A table whose values are replaced by their ranks.

    `lows` and `highs` have the table's dtype (uint8 for booleans), and zeros for unused codes.
    They are one array if the table is too short for values to share a code.
    """

    codes: Array  # uint16 (n_rows, n_features); row-major on a GPU, column-major on the CPU
    lows: Array  # (n_features, n_codes) the least value that has each code
    highs: Array  # (n_features, n_codes) the greatest
    # For a sparse table `lows` and `highs` are one row, in which column j begins at starts[j].
    starts: Array | None = None  # int64 (n_features,)
    # The CPU keeps these of a table that is mostly zeros, as `SparseCodes` describes them.
    steps: Any = None
    bases: Any = None

    def first_codes(self, features: np.ndarray) -> np.ndarray:
        """Where these columns begin in the flattened `lows` and `highs` of a host table."""
        if self.starts is None:
            return np.multiply(features, self.lows.shape[1], dtype=np.int64)
        return self.starts[features]


@dataclass(frozen=True, eq=False)
class ColumnRanges:
    """On the host, one entry per column. The ends are float64, and NaN for a column of NaN."""

    lows: np.ndarray
    highs: np.ndarray
    has_missing: np.ndarray


@dataclass(frozen=True, eq=False)
class Metric:
    """How a row becomes a float64 point: `(value - origin) / scale * gain`, NaN being the fill.

    The arrays are on the host, one entry per column. The gain is a power of two that keeps points
    within `2**screening.POINT_BITS`; distances are divided by it again.
    """

    fills: np.ndarray
    origins: np.ndarray
    scales: np.ndarray
    gain: float


@dataclass(frozen=True, eq=False)
class Interpolations:
    """New row i lies `steps[i] / 2**32` of the way from row `firsts[i]` to row `seconds[i]`."""

    firsts: Array  # int64
    seconds: Array  # int64
    steps: Array  # uint32


@dataclass(frozen=True, eq=False)
class GivenCells:
    """Cells that new rows take in place of interpolations. On the host."""

    columns: np.ndarray  # int64
    values: np.ndarray  # (n_new, n_columns) in the table's dtype


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What every tree of a fit learns from. Arrays are on the back end's device.

    For oblique splits, `table.codes` holds the standardised float32 values instead, in the same
    layout, and `table.lows` and `table.highs` are float64 (1, MISSING_CODE): the value that each
    code of a combination stands for.
    """

    table: CodedTable
    y: Array  # uint16 class numbers, or float64 targets without negative zeros
    weights: Array | None = None  # float64 (n_rows,), from 2**-200 to 2**50
    # Host int32 (n_features + 1,): column j has levels level_starts[j] : level_starts[j + 1],
    # none if it is numeric. Its values, and so its codes, number them from 0, and each one occurs.
    level_starts: np.ndarray | None = None

    @cached_property
    def rows_by_target(self) -> np.ndarray:
        """For the CPU's row lists. On a long table, this sort is a tree's longest step."""
        return np.argsort(self.y, kind="stable")


@dataclass(frozen=True, eq=False)
class TreePlans:
    """What sets each tree of a batch apart. All but `counts` are on the host."""

    keys: np.ndarray  # uint64 (n_trees,)
    counts: Array | None = None  # uint8 (n_trees, n_rows) draws of each row; None for one of each
    class_factors: np.ndarray | None = None  # float64 (n_trees, n_classes), from 1 to 2**31
    min_leaf_weights: np.ndarray | None = None  # float64 (n_trees,)
    subspaces: np.ndarray | None = None  # int32 (n_trees, n_columns) the columns a tree may use
    level_ranks: np.ndarray | None = None  # uint16 (n_trees, n_levels); below each column's levels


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


@dataclass(frozen=True, eq=False)
class Scoring:
    """How out-of-bag predictions are scored. On the host.

    A row weighs `ceil(weight * weight_scale)`. Its loss is that if its class is missed, or that
    times the square of `min(abs(error), span) * error_scale`, which is below 1.
    """

    y: np.ndarray  # as in TrainingSet
    weights: np.ndarray | None  # float64 (n_rows,); None if each is 1
    weight_scale: float
    hard_votes: bool
    span: float = 0.0
    error_scale: float = 1.0


@dataclass(frozen=True, eq=False)
class BaggedRows:
    """Some consecutive rows of a table, and the bags of some consecutive trees."""

    X: Array  # dense, on the host or on the device
    first_row: int
    bags: Array  # uint8 (n_trees, all the table's rows) on the device; 0 is out of bag
    first_tree: int


@dataclass(frozen=True, eq=False)
class OobSums:
    """What the votes of each tree for the rows out of its bag add up to. On the host.

    `totals[t, c]` is what tree t changes for the rows of class c (regression has one), which count
    from their first vote on, with the mean of their votes so far. `totals[t, -1]` is for the
    tree's own votes. Each is three sums: of weights, of whole parts of losses, and of the next
    LOSS_REST_BITS bits of losses.
    """

    means: np.ndarray  # float64 (n_rows, max(n_classes, 1)); NaN for a row without votes
    n_unscored: int  # such rows
    totals: np.ndarray  # int64 (n_trees, max(n_classes, 1) + 1, 3)
    confusion: np.ndarray | None  # int64 (n_classes, n_classes) weights by truth and prediction


class Predictor(Protocol):
    """Trees made ready for prediction on one device. Threads may share it."""

    def predict(self, X: Array, output: Output, hard_votes: bool = False) -> Array:
        """Host rows get a host result, and device rows a device result.

        With `hard_votes`, each leaf counts wholly for its first most probable class.
        """

    def sum_out_of_bag(self, blocks: Iterable[BaggedRows], scoring: Scoring) -> OobSums:
        """Walk the out-of-bag pairs. `blocks` bring each row to each tree once, in tree order."""

    def sum_increases(self, permutation: Permutation) -> np.ndarray:
        """Report the trees' sums, and return the rows': host int64 (n_rows or 0, columns + 1)."""


class Backend(Protocol):
    """One device. Call its methods inside `activate()`.

    A table `X` is 2-D and not empty. On the host it is a NumPy array of any boolean, integer or
    float dtype up to 64 bits, with any strides. `code_table` and a predictor also take a
    ColumnTable. On a device it comes from `asarray`.
    """

    @property
    def name(self) -> str:
        """Such as "cpu" or "cuda:0"."""

    @property
    def n_threads(self) -> int:
        """How many of the host's cores may work at once."""

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device."""

    def synchronize(self) -> None:
        """Wait for the queued work, and raise its errors."""

    def asarray(self, array: Array) -> Array:
        """A NumPy or DLPack array on this device, copied only where it has to be."""

    def to_host(self, array: Array) -> np.ndarray:
        """One of this back end's arrays, or a NumPy array, as a NumPy array."""

    def concatenate(self, arrays: list[Array]) -> Array:
        """Join this back end's arrays along the first axis."""

    def take(self, array: Array, indices: Array) -> Array:
        """`array[indices]` along the first axis, for this back end's arrays."""

    def code_table(self, X: Array) -> CodedTable:
        """Rank each column's values."""

    def standardize(self, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
        """Any table, also a sparse one, for oblique splits: float32 here, laid out as codes.

        It is `(value - centre) * factor`, held within MAX_STANDARD_VALUE, with denormals as zero.
        """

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

    def trees_per_batch(self, data: TrainingSet, settings: GrowthSettings) -> int:
        """How many trees to grow in one call, given the memory that is free now; at least 1."""

    def grow_trees(self, data: TrainingSet, settings: GrowthSettings, plans: TreePlans) -> Trees:
        """Grow one tree for each plan. No bag is empty. The caller adds the `Trees.columns`."""

    def has_room_for(self, n_bytes: int) -> bool:
        """Whether finished trees of this size may stay on the device while more are grown."""

    def predictor(self, trees: Trees) -> Predictor:
        """Prepare trees that lie on the host or on this device."""

    def free_bytes(self) -> int:
        """An upper bound on what can still be allocated on this device."""

    def column_ranges(self, X: Array) -> ColumnRanges:
        """Measure a table on this device. Infinite values count as ends."""

    def sum_columns(self, X: Array, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Sum each column's known values in units, `trunc((value - low) / step)` < 2**32.

        The result is host uint64 (4, n_features): the count, the sum of the units, and the sums
        of the upper and of the lower 32 bits of their squares.
        """

    def find_neighbors(
        self, X: Array, queries: Array | None, k: int, metric: Metric
    ) -> tuple[Array, Array]:
        """Each query's k nearest rows: float64 distances and int64 rows, all on this device.

        Ties go to the lower row. Without queries, each row asks for the nearest other rows.
        """

    def interpolate_rows(
        self,
        X: Array,
        interpolations: Interpolations,
        out: np.ndarray | None = None,
        is_categorical: np.ndarray | None = None,
        given: GivenCells | None = None,
    ) -> Array:
        """New rows of X's dtype, on this device, or in the C-ordered host array `out`.

        Integers go to the nearest. Where either end is NaN, and in the columns that the host mask
        `is_categorical` marks, the nearer end is copied.
        """
