"""The steps that run on a device. Every back end gives the same results, bit for bit."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from gpuforest._trees.nodes import Array, Trees
from gpuforest._trees.settings import GrowthSettings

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
class Blends:
    """New row i lies `steps[i] / 2**32` of the way from row `firsts[i]` to row `seconds[i]`."""

    firsts: Array  # int64
    seconds: Array  # int64
    steps: Array  # uint32


class Predictor(Protocol):
    """Trees made ready for prediction on one device. Threads may share it."""

    def predict(self, X: Array, output: Output) -> Array:
        """Host rows get a host result, and device rows a device result."""


class Backend(Protocol):
    """One device. Call its methods inside `activate()`.

    A table `X` is 2-D and not empty. On the host it is a NumPy array of any boolean, integer or
    float dtype up to 64 bits, with any strides. On a device it comes from `asarray`.
    """

    @property
    def name(self) -> str:
        """Such as "cpu" or "cuda:0"."""

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device."""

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

    def trees_per_batch(self, table: CodedTable, settings: GrowthSettings) -> int:
        """How many trees to grow in one call, given the memory that is free now; at least 1."""

    def grow_trees(
        self, table: CodedTable, y: Array, settings: GrowthSettings, tree_keys: np.ndarray
    ) -> Trees:
        """Grow one tree for each uint64 key.

        `y` is on this device: uint16 class numbers, or float64 targets without negative zeros.
        """

    def has_room_for(self, n_bytes: int) -> bool:
        """Whether finished trees of this size may stay on the device while more are grown."""

    def predictor(self, trees: Trees) -> Predictor:
        """Prepare trees that lie on the host or on this device."""

    def free_bytes(self) -> int:
        """An upper bound on what can still be allocated on this device."""

    def column_ranges(self, X: Array) -> ColumnRanges:
        """Measure a table on this device. Infinite values count as ends."""

    def sum_columns(self, X: Array, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Sum each column's known values as levels, `trunc((value - low) / step)` < 2**32.

        The result is host uint64 (4, n_features): the count, the sum of the levels, and the sums
        of the upper and of the lower 32 bits of their squares.
        """

    def find_neighbors(
        self, X: Array, queries: Array | None, k: int, metric: Metric
    ) -> tuple[Array, Array]:
        """Each query's k nearest rows: float64 distances and int64 rows, all on this device.

        Ties go to the lower row. Without queries, each row asks for the nearest other rows.
        """

    def blend_rows(self, X: Array, blends: Blends, out: np.ndarray | None = None) -> Array:
        """New rows of X's dtype, on this device, or in the C-ordered host array `out`.

        Integers go to the nearest. Where either end is NaN, the nearer end is copied.
        """
