"""A long data frame's columns, which a back end reads where they lie."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """A host table that has not been stacked into one array. It is never written to.

    Each column has a number dtype of its own, and `dtype` holds all their values exactly.
    """

    columns: list[np.ndarray]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    @property
    def nbytes(self) -> int:
        """Once it is stacked."""
        return len(self) * len(self.columns) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: slice | np.ndarray | tuple[slice, slice]) -> "ColumnTable":
        """Some rows, or a slice of the rows and one of the columns."""
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        return ColumnTable([values[rows] for values in self.columns[columns]], self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """A column-major copy."""
        if copy is False:
            raise ValueError("Columns cannot be stacked without a copy.")
        return np.array(self.columns, self.dtype if dtype is None else dtype).T


HostTable = np.ndarray | ColumnTable  # a dense one
