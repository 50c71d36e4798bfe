"""The steps that turn a table's values into what growth reads."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpuforest._model.trees import Array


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


class Coder(Protocol):
    def code_table(self, X: Array) -> CodedTable:
        """Rank each column's values."""

    def standardize(self, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
        """Any table, also a sparse one, for oblique splits: float32 here, laid out as codes.

        It is `(value - centre) * factor`, held within MAX_STANDARD_VALUE, with denormals as zero.
        """
