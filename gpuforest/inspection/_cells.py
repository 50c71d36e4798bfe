"""The rows that were explained, as shap's plots take them."""

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest._backends.sparse import SparseTable
from gpuforest._tables import Schema, to_host
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import SECOND, TEXTS, Column, Kind, missing_column, pick
from gpuforest._tables.scales import PLAIN
from gpuforest._tables.sources import Source
from gpuforest._tables.text import parse

MISSING = "missing"
DAY = 86_400  # seconds
# The unit of each kind of time on a plot's axis, in seconds, and where its zero lies.
_AXES = {
    Kind.DATES: (365.2425 * DAY, 1970),
    Kind.INSTANTS: (365.2425 * DAY, 1970),
    Kind.DURATIONS: (DAY, 0),
    Kind.CLOCK: (3600, 0),
}


@dataclass(frozen=True, eq=False)
class Cells:
    """A copy of a table on the host: a dense or sparse block of numbers, or else its columns."""

    block: Any
    columns: list[Column]

    def for_plots(self) -> tuple[np.ndarray, np.ndarray | None]:
        """shap's `data`, which places and colours the points, and its `display_data` for labels."""
        if self.block is not None:
            return self.block if isinstance(self.block, np.ndarray) else self.block.toarray(), None
        data, shown = zip(*map(_for_plots, self.columns), strict=True)
        if all(column.kind in (Kind.NUMBERS, Kind.NOTHING) for column in self.columns):
            return np.column_stack(data), None
        return np.column_stack(data), np.column_stack(shown)


def read_cells(source: Source, schema: Schema) -> Cells:
    if isinstance(source.block, SparseTable):
        return Cells(source.block.matrix.copy(), [])
    if source.block is not None:
        return Cells(to_host(source.block).copy(), [])
    return Cells(None, [_read_column(source, schema, j) for j in range(schema.n_features)])


def as_text(label: str) -> str:
    """Matplotlib reads a formula between two dollar signs."""
    return label.replace("$", r"\$")


def _read_column(source: Source, schema: Schema, position: int) -> Column:
    """Text that the forest reads as numbers or times is drawn as those."""
    column, encoding = source.column(position), schema.encodings.get(position, PLAIN)
    if column.is_empty():
        return missing_column(len(column))
    takes_text = isinstance(encoding, Levels) and encoding.kind in (Kind.NUMBERS, *TEXTS)
    if column.kind in TEXTS and not takes_text and encoding.kind != Kind.NOTHING:
        column = parse(column, lambda _: None)  # reading the table has warned already
    index = None if column.index is None else column.index.copy()
    return replace(column, values=column.values.copy(), index=index)


def _for_plots(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """shap gives each string a tick of its own, and needs all or none of a column to be strings."""

    def spread(per_value: Any, missing: Any) -> np.ndarray:
        values = np.fromiter(per_value, object)  # keeps NumPy's floats, which shap rounds
        return values if column.index is None else pick(values, column.index, missing)

    if column.kind in TEXTS:
        texts = list(map(str, column.values))
        return spread(texts, MISSING), spread(map(as_text, texts), MISSING)
    numbers = column.values.astype(np.float64)
    if column.kind not in _AXES:
        return column.spread(numbers), spread(numbers, np.nan)
    unit, zero = _AXES[column.kind]
    times = (_as_time(int(ticks) * column.tick, column.kind) for ticks in column.values)
    return column.spread(numbers * (column.tick / SECOND / unit) + zero), spread(times, np.nan)


def _as_time(attoseconds: int, kind: Kind) -> Any:
    microseconds = attoseconds // (SECOND // 10**6)
    if kind == Kind.DURATIONS:
        return dt.timedelta(microseconds=microseconds)
    if kind == Kind.DATES and attoseconds % (DAY * SECOND) == 0:
        return np.datetime64(attoseconds // (DAY * SECOND), "D").item()
    time = np.datetime64(microseconds, "us").item()  # a number, beyond Python's years
    if kind == Kind.DATES or not isinstance(time, dt.datetime):
        return time
    return time.time() if kind == Kind.CLOCK else time.replace(tzinfo=dt.UTC)
