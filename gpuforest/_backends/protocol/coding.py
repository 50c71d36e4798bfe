"""The steps that turn a table's values into what growth reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array


class InfiniteValueError(ValueError):
    """A step met an infinite value. Steps look for it as they read, which saves a pass."""

    def __init__(self, column: int) -> None:
        super().__init__(column)
        self.column = column  # the first column that holds one


@dataclass(frozen=True, eq=False)
class SparseCodes:
    """A cell's code is its column's base plus the step of its entry, if any, modulo 2**16."""

    shape: tuple[int, int]
    bases: Array  # uint16 (n_features,)
    starts: Array  # int64 (n_features + 1,): column j has the entries starts[j] : starts[j + 1]
    rows: Array  # int32 (n_entries,), rising in each column
    steps: Array  # uint16 (n_entries,)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return int(self.bases.nbytes + self.starts.nbytes + self.rows.nbytes + self.steps.nbytes)

    def moved(self, move: Callable[[Array], Array]) -> "SparseCodes":
        return SparseCodes(self.shape, *map(move, (self.bases, self.starts, self.rows, self.steps)))


@dataclass(frozen=True, eq=False)
class CodedTable:
    """A table whose values are replaced by their ranks.

    `lows` and `highs` have the table's dtype (uint8 for booleans), and zeros for unused codes.
    They are one array if the table is too short for values to share a code.
    """

    # uint16 (n_rows, n_features), row-major on a GPU and column-major on the CPU; or SparseCodes
    codes: Array
    lows: Array  # (n_features, n_codes) the least value that has each code
    highs: Array  # (n_features, n_codes) the greatest
    # For a sparse table `lows` and `highs` are one row, in which column j begins at starts[j].
    starts: Array | None = None  # int64 (n_features,)

    def moved(self, move: Callable[[Array], Array]) -> "CodedTable":
        """With `move` applied to each array."""
        codes = self.codes.moved(move) if isinstance(self.codes, SparseCodes) else move(self.codes)
        lows = move(self.lows)
        highs = lows if self.highs is self.lows else move(self.highs)
        return CodedTable(codes, lows, highs, None if self.starts is None else move(self.starts))

    @cached_property
    def may_vary(self) -> np.ndarray:
        """False for columns of a host table that are constant."""
        if isinstance(self.codes, SparseCodes):
            return np.diff(self.codes.starts) > 0
        return np.asarray(self.codes.min(axis=0) != self.codes.max(axis=0))

    def first_codes(self, features: np.ndarray) -> np.ndarray:
        """Where these columns begin in the flattened `lows` and `highs` of a host table."""
        if self.starts is None:
            return np.multiply(features, self.lows.shape[1], dtype=np.int64)
        return self.starts[features]


class Coder(Protocol):
    def code_table(self, X: Array, dense: bool = False) -> CodedTable:
        """Rank each column's values. A sparse table may get SparseCodes, unless `dense` is set."""

    def standardize(self, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
        """Any table, also a sparse one, for oblique splits: float32 here, laid out as codes.

        It is `(value - centre) * factor`, held within MAX_STANDARD_VALUE, with denormals as zero.
        """
