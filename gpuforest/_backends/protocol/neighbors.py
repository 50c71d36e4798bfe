"""The steps that measure a table, find its rows' neighbours and make rows between them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array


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


class NeighborFinder(Protocol):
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
