"""The rows that were explained, as shap's plots take them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest._backends.sparse import SparseTable
from gpuforest._tables import Schema, device_of, to_host
from gpuforest._tables.categories import Levels, with_index
from gpuforest._tables.columns import SECOND, TEXTS, Column, Kind, missing_column, pick
from gpuforest._tables.scales import PLAIN
from gpuforest._tables.sources import Source
from gpuforest._tables.text import parse
from gpuforest.inspection._terms import as_times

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
    columns: list[Column]  # `is_category` marks those that the forest reads as levels

    def for_plots(self) -> tuple[np.ndarray, np.ndarray | None]:
        """shap's `data`, which places and colours the points, and its `display_data` for labels."""
        if self.block is not None:
            return self.block if isinstance(self.block, np.ndarray) else self.block.toarray(), None
        data, shown = zip(*map(_for_plots, self.columns), strict=True)
        if all(labels.dtype != object for labels in shown):
            return np.column_stack(data), None
        # Unlike `astype`, this keeps NumPy's floats, which shap rounds.
        return np.column_stack(data), np.column_stack([np.fromiter(s, object) for s in shown])


def read_cells(source: Source, schema: Schema) -> Cells:
    if isinstance(source.block, SparseTable):
        return Cells(source.block.matrix.copy(), [])
    has_levels = any(isinstance(encoding, Levels) for encoding in schema.encodings.values())
    if source.block is not None and (device_of(source.block) or not has_levels):
        return Cells(to_host(source.block).copy(), [])
    return Cells(None, [_read_column(source, schema, j) for j in range(schema.n_features)])


class DrawnName(str):
    """A column's name, with its dollar signs escaped for drawing. It still equals the name."""

    name: str

    @classmethod
    def of(cls, name: str) -> str:
        if name.count("$") < 2:
            return name
        drawn = cls(_as_text(name))
        drawn.name = name
        return drawn

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, str) and self.name == other) or super().__eq__(other)

    def __hash__(self) -> int:
        return hash(self.name)

    __ne__ = object.__ne__


class _Labelled(float):
    """A place on an axis that prints as the user's value.

    shap gives each string a tick of its own, and most of its plots fail on any third type.
    """

    label: str

    @classmethod
    def of(cls, place: float, label: object) -> "_Labelled":
        labelled = cls(place)
        labelled.label = str(label)
        return labelled

    def __str__(self) -> str:
        return self.label


def _as_text(label: str) -> str:
    """Matplotlib reads a formula between two dollar signs."""
    return label.replace("$", r"\$")


def _read_column(source: Source, schema: Schema, position: int) -> Column:
    """Text that the forest reads as numbers or times is drawn as those."""
    column, encoding = source.column(position), schema.encodings.get(position, PLAIN)
    if column.is_empty():
        return missing_column(len(column))
    is_levels = isinstance(encoding, Levels)
    takes_text = is_levels and encoding.kind in (Kind.NUMBERS, *TEXTS)
    if column.kind in TEXTS and not takes_text and encoding.kind != Kind.NOTHING:
        column = parse(column, lambda _: None)  # reading the table has warned already
    if column.values.dtype == bool:  # two labels serve all rows
        flags = Column(Kind.NUMBERS, np.array([False, True]), column.values.astype(np.int8))
        column = column.relisted(flags)
    elif is_levels:
        column = with_index(column)
    index = None if column.index is None else column.index.copy()
    return replace(column, values=column.values.copy(), index=index, is_category=is_levels)


def _for_plots(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """shap needs all or none of a column's labels to be strings."""

    def spread(per_value: Any, missing: Any) -> np.ndarray:
        values = np.fromiter(per_value, object)
        return values if column.index is None else pick(values, column.index, missing)

    if column.kind in TEXTS or (column.is_category and column.kind == Kind.NUMBERS):
        texts = list(map(_spell, column.values))
        return spread(_in_order(texts, column), MISSING), spread(map(_level_label, texts), MISSING)
    places = column.values.astype(np.float64)
    if column.kind in _AXES:
        unit, zero = _AXES[column.kind]
        places = places * (column.tick / SECOND / unit) + zero
        values = as_times(column.values.tolist(), column.tick, column.kind)
    elif column.values.dtype == bool:
        values = column.values
    else:
        return column.spread(places), column.spread(places)
    return column.spread(places), spread(map(_Labelled.of, places, values), np.nan)


def _in_order(texts: list[str], column: Column) -> list[str]:
    """shap sorts text, and takes numerals for amounts. A rank in front puts both right."""
    ranks = np.arange(len(texts))
    if not column.is_ordered:
        try:
            ranks = column.values.astype(np.float64).argsort().argsort()
        except ValueError:
            return texts
    width = len(str(len(texts)))
    return [t if t == MISSING else f"{r:0{width}}: {t}" for r, t in zip(ranks, texts, strict=True)]


def _spell(level: Any) -> str:
    """Blanks turn a column of integers into floats."""
    if not isinstance(level, float | np.floating):
        return str(level)
    return MISSING if np.isnan(level) else str(level).removesuffix(".0")


def _level_label(text: str) -> str:
    """shap's bar plot drops a label's last zeros, as if it were a fraction, unless more follows."""
    return _as_text(text) + " " * text.endswith("0")
