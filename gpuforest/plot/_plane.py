"""Two numeric columns of a user's table, as the axes of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from matplotlib.axes import Axes

from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array
from gpuforest._tables import Schema, dense_chunks, to_host
from gpuforest.inspection._terms import ColumnFinder, column_name
from gpuforest.plot._style import PLAIN


@dataclass(frozen=True)
class Plane:
    positions: list[int]
    names: list[str]

    @classmethod
    def choose(cls, schema: Schema, features: Sequence[int | str] | None) -> "Plane":
        """By default, the first two columns of plain numbers."""
        if features is None:
            numeric = (j for j in range(schema.n_features) if j not in schema.encodings)
            if (count := len(positions := list(islice(numeric, 2)))) < 2:
                raise ValueError(f"This plot needs two numeric columns, and X has {count}.")
        else:
            positions = ColumnFinder(schema).find(features, "features")
            if len(positions) != 2 or positions[0] == positions[1]:
                raise ValueError(f"features must be two different columns, not {features!r}.")
        names = [column_name(schema, position) for position in positions]
        for position, name in zip(positions, names, strict=True):
            if position in schema.encodings:
                raise ValueError(f"Column {name!r} does not hold plain numbers.")
        return cls(positions, names)

    def points(self, table: Array) -> np.ndarray:
        """float64 (n_rows, 2), with NaN where a value is missing."""
        if isinstance(table, SparseTable):
            return np.asarray(table.matrix[:, self.positions].toarray(), np.float64)
        return to_host(table)[:, self.positions].astype(np.float64)

    def label(self, ax: Axes) -> None:
        ax.set_xlabel(self.names[0], **PLAIN)
        ax.set_ylabel(self.names[1], **PLAIN)


def typical_row(table: Array, starts: np.ndarray | None) -> np.ndarray:
    """Each column's lower median, or its commonest level; NaN if it has no value."""
    is_sparse = isinstance(table, SparseTable)
    by_column = SparseTable(table.matrix.T) if is_sparse else to_host(table).T
    row = np.full(table.shape[1], np.nan)
    for position, column in enumerate(chain.from_iterable(dense_chunks(by_column))):
        if not len(values := column[~np.isnan(column)].astype(np.float64)):
            continue
        if starts is not None and starts[position + 1] > starts[position]:
            row[position] = np.bincount(values.astype(np.intp)).argmax()
        else:
            row[position] = np.quantile(values, 0.5, method="lower")
    return row
