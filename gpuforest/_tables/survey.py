"""One schema for a table that comes in parts, from tallies whose size does not grow with its rows.

The tallies are turned back into short columns, which are then learnt as any column is.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuforest._backends.sparse import SparseTable
from gpuforest._tables.categories import MAX_LEVELS, Levels, with_index
from gpuforest._tables.columns import (
    COMMON_ROWS,
    TEXTS,
    Column,
    ColumnError,
    Kind,
    exact_numbers,
    list_objects,
    missing_column,
)
from gpuforest._tables.dlpack import to_host
from gpuforest._tables.schema import Encoding, Schema, has_raw_integers, learn_column, make_schema
from gpuforest._tables.sources import Source, chosen_columns

MOST_LISTED = 2 * MAX_LEVELS  # values that may be levels. Of so many, only common ones become any.
MOST_SAMPLED = 2**14  # values that choose a scale. It can measure the others too.
MOST_ROWS = 2**20  # of a column that stands for the table's, apart from its rare values


@dataclass(frozen=True, eq=False)
class Tally:
    """A column's values, each once, and the rows that hold them."""

    column: Column  # without an index
    counts: np.ndarray
    is_listed: bool = False  # the values may be levels, so the commonest are the ones to keep
    is_sample: bool = False  # some were left out, however common


_NO_VALUES = Tally(Column(Kind.NOTHING, np.empty(0)), np.empty(0, np.intp))
_PLAIN_NUMBERS = Tally(Column(Kind.NUMBERS, np.zeros(1)), np.ones(1, np.intp), is_sample=True)


@dataclass(frozen=True, eq=False)
class Survey:
    """What some parts of a table hold."""

    schema: Schema  # without encodings
    tallies: dict[int, Tally]  # none for plain numbers

    @classmethod
    def of(cls, source: Source, categorical_features: Any) -> "Survey":
        n_features, block = source.shape[1], source.block
        chosen = chosen_columns(categorical_features, source.names, n_features)
        schema = Schema(source.names, n_features, chosen=chosen, labels=source.labels)
        positions: Sequence[int] = range(n_features)
        if block is not None:
            if not (chosen or source.is_frame):
                return cls(replace(schema, raw_integers=has_raw_integers(source)), {})
            if block.dtype.kind == "f" or block.dtype.itemsize < 8:  # else they may be wide
                positions = sorted(chosen or ())
            is_sparse = isinstance(block, SparseTable)
            source = replace(source, block=block.by_columns() if is_sparse else to_host(block))

        def tally(position: int) -> Tally:
            return _tally(source.column(position), is_named=position in (chosen or ()))

        found = zip(positions, source.map_columns(tally, positions), strict=True)
        return cls(schema, {j: tally for j, tally in found if tally is not _PLAIN_NUMBERS})

    @classmethod
    def join(cls, surveys: Sequence["Survey"]) -> "Survey":
        first = surveys[0].schema
        for other in (survey.schema for survey in surveys):
            same_names = first.has_headings(other.names, other.labels)
            if other.n_features != first.n_features or not same_names:
                raise ValueError("The partitions of X have different columns, or another order.")

        def add(position: int) -> Tally:
            return _add([survey.tallies.get(position, _PLAIN_NUMBERS) for survey in surveys])

        positions = sorted({position for survey in surveys for position in survey.tallies})
        tallies = dict(zip(positions, _bare(first).map_columns(add, positions), strict=True))
        raw_integers = any(survey.schema.raw_integers for survey in surveys)
        return cls(replace(first, raw_integers=raw_integers), tallies)

    def learn(self) -> tuple[Schema, list[tuple[int, str]]]:
        """The schema, and each column's warnings, which another process may have to give."""
        schema, notes = self.schema, []

        def learn(position: int) -> Encoding:
            tally = self.tallies[position]
            encoding, _ = learn_column(
                position,
                _rows_of(tally),
                lambda note: notes.append((position, note)),
                schema.chosen,
            )
            if tally.is_sample and isinstance(encoding, Levels):
                raise ColumnError(
                    "holds numbers in some partitions and levels in others. Give it one dtype, or "
                    "name it in categorical_features."
                )
            return encoding

        learned = _bare(schema).map_columns(learn, self.tallies)
        return make_schema(schema, dict(zip(self.tallies, learned, strict=True))), notes


def _bare(schema: Schema) -> Source:
    """A table without rows, whose `map_columns` names the columns in errors."""
    return Source((0, schema.n_features), schema.names)


def _tally(column: Column, is_named: bool) -> Tally:
    if column.is_empty():
        return _NO_VALUES
    is_listed = is_named or column.is_category or column.kind in TEXTS
    dtype = column.values.dtype
    is_exact = dtype.kind != "O" and dtype.itemsize <= (8 if dtype.kind == "f" else 4)
    if column.kind == Kind.NUMBERS and is_exact and not is_listed:
        return _PLAIN_NUMBERS
    column = with_index(column)
    values, index = column.values, np.arange(len(column)) if column.index is None else column.index
    counts = np.bincount(index[index >= 0], minlength=len(values))
    column = replace(column, index=None, is_ordered=column.is_ordered and not is_named)
    tally = Tally(column, counts, is_listed)
    return tally if column.is_ordered else _thin(_take(tally, (counts > 0) & (values == values)))


def _add(tallies: list[Tally]) -> Tally:
    tallies = [tally for tally in tallies if tally.column.kind != Kind.NOTHING] or [_NO_VALUES]
    if len(tallies) == 1:
        return tallies[0]
    columns = [tally.column for tally in tallies]
    first, kinds = columns[0], {column.kind for column in columns}
    if len(kinds) > 1 and not kinds <= {Kind.NUMBERS, *TEXTS}:
        held = " and ".join(sorted(kinds))
        raise ColumnError(f"holds {held} in different partitions. Convert them to one type.")
    if any(column.is_ordered for column in columns):
        if not all(c.is_ordered and np.array_equal(c.values, first.values) for c in columns):
            raise ColumnError(
                "has other ordered categories in some partitions. Give it one CategoricalDtype."
            )
        return replace(tallies[0], counts=np.sum([tally.counts for tally in tallies], axis=0))

    kind, tick, parts = kinds.pop() if len(kinds) == 1 else Kind.MIXED, first.tick, []
    if len({(column.values.dtype, column.tick) for column in columns}) == 1:
        parts = [column.values for column in columns]
    else:  # Python's numbers are exact
        tick, parts = 1, [column.values.astype(object) * column.tick for column in columns]
    if (joined := np.concatenate(parts)).dtype.kind == "O":
        distinct, places = list_objects(joined.tolist())
        values = np.array(distinct, object) if kind in TEXTS else exact_numbers(distinct)
    else:
        values, places = np.unique(joined, return_inverse=True)
    counts = np.bincount(places, np.concatenate([tally.counts for tally in tallies]))
    column = Column(kind, values, None, tick, any(column.is_category for column in columns))
    is_listed, is_sample = (
        any(vars(t)[key] for t in tallies) for key in ("is_listed", "is_sample")
    )
    return _thin(Tally(column, counts.astype(np.int64), is_listed, is_sample))


def _thin(tally: Tally) -> Tally:
    values = tally.column.values
    if len(values) <= (MOST_LISTED if tally.is_listed else MOST_SAMPLED):
        return tally
    if not tally.is_listed:
        spaced = np.arange(MOST_SAMPLED) * (len(values) - 1) // (MOST_SAMPLED - 1)
        return replace(_take(tally, values.argsort()[spaced]), is_sample=True)
    # All parts prefer the same values, whose rows thus still add up.
    hashes = [zlib.crc32(str(value).encode(errors="replace")) for value in values.tolist()]
    return _take(tally, np.lexsort([np.array(hashes), -tally.counts])[:MOST_LISTED])


def _take(tally: Tally, places: np.ndarray) -> Tally:
    column = replace(tally.column, values=tally.column.values[places])
    return replace(tally, column=column, counts=tally.counts[places])


def _rows_of(tally: Tally) -> Column:
    """A column with the tally's values, in its proportions. Those that are common stay so."""
    if not (n_rows := int(tally.counts.sum())):
        return missing_column(1)
    fewer = np.maximum(np.ceil(tally.counts * (MOST_ROWS / n_rows)), COMMON_ROWS).astype(np.intp)
    index = np.arange(len(fewer)).repeat(np.minimum(tally.counts, fewer))
    return replace(tally.column, index=index)
