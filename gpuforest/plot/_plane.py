"""Two numeric columns of a user's table, as the axes of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from gpuforest._model.trees import Array
from gpuforest._tables import Schema, dense_chunks, to_host
from gpuforest.inspection._terms import ColumnFinder
from gpuforest.plot._style import PLAIN


@dataclass(frozen=True)
class Plane:
    positions: list[int]
    names: list[str]

    @classmethod
    def choose(cls, schema: Schema, features: Sequence[int | str] | None) -> "Plane":
        """By default, the first two columns of plain numbers."""
        finder = ColumnFinder(schema)
        names = finder.names
        numeric = [j for j in range(schema.n_features) if j not in schema.encodings]
        if features is None:
            if len(numeric) < 2:
                raise ValueError(f"This plot needs two numeric columns, and X has {len(numeric)}.")
            positions = numeric[:2]
        else:
            positions = finder.find(features, "features")
            if len(positions) != 2 or positions[0] == positions[1]:
                raise ValueError(f"features must be two different columns, not {features!r}.")
            for position in set(positions) - set(numeric):
                raise ValueError(f"Column {names[position]!r} does not hold plain numbers.")
        return cls(positions, [names[position] for position in positions])

    def points(self, table: Array) -> np.ndarray:
        """float64 (n_rows, 2), with NaN where a value is missing."""
        chunks = [to_host(chunk)[:, self.positions] for chunk in dense_chunks(table)]
        return np.concatenate(chunks, dtype=np.float64)

    def label(self, ax: Axes) -> None:
        ax.set_xlabel(self.names[0], **PLAIN)
        ax.set_ylabel(self.names[1], **PLAIN)


def typical_row(table: Array, schema: Schema) -> np.ndarray:
    """Each column's lower median, or its commonest level; NaN if it has no value."""
    rows = np.concatenate([to_host(chunk) for chunk in dense_chunks(table)])
    starts = schema.level_starts
    row = np.full(schema.n_features, np.nan)
    for position, column in enumerate(rows.T):
        if not len(values := column[~np.isnan(column)].astype(np.float64)):
            continue
        if starts is not None and starts[position + 1] > starts[position]:
            row[position] = np.bincount(values.astype(np.intp)).argmax()
        else:
            row[position] = np.quantile(values, 0.5, method="lower")
    return row
