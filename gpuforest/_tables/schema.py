"""From a user's X to one table of numbers, and what a fit must keep to read later tables alike.

A table of plain numbers passes through unread: the back ends look for inf as they work.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np

from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.by_column import HostTable
from gpuforest._core.constants import MAX_ROWS
from gpuforest._model.trees import Array
from gpuforest._tables.assembly import Encoder, assemble
from gpuforest._tables.categories import Levels, learn_levels, learn_order, with_index
from gpuforest._tables.columns import SECOND, TEXTS, Column, ColumnError, Kind, Warn, is_wide
from gpuforest._tables.dlpack import device_of, to_host
from gpuforest._tables.one_row import encode_cell
from gpuforest._tables.rows import find_copied_levels, find_totals
from gpuforest._tables.scales import PLAIN, Scale, float_dtype, learn_scale
from gpuforest._tables.sources import (
    Labels,
    Source,
    chosen_columns,
    column_label,
    column_warnings,
    labels_differ,
    open_table,
)
from gpuforest._tables.spelling import Form, Texts
from gpuforest._tables.targets import check_sample_counts
from gpuforest._tables.text import interpret, parse

MAX_FEATURES = 2**24
MAX_TOTAL_LEVELS = 2**31 - 1  # `level_starts` is int32
TELLING_ROWS = 10  # fewer may all have new levels by chance

Encoding = Scale | Levels
EMPTY = Levels(Kind.NOTHING, {})  # no tree can use the column, so anything may stand in it later


@dataclass(frozen=True, eq=False)
class Schema:
    names: np.ndarray | None  # object (n_features,), if the columns had strings for names
    n_features: int
    encodings: dict[int, Encoding] = field(default_factory=dict)  # none for plain numbers
    raw_integers: bool = False  # the trees saw 64-bit integers, which floats may not tell apart
    chosen: set[int] | None = None  # what `categorical_features` named
    labels: Labels | None = None  # if the columns had other names than strings

    @property
    def level_starts(self) -> np.ndarray | None:
        """As in TrainingSet."""
        starts = np.zeros(self.n_features + 1, np.int32)
        for position, encoding in self.encodings.items():
            starts[position + 1] = _n_levels(encoding)
        return starts.cumsum(dtype=np.int32) if starts.any() else None

    def read(
        self,
        X: Any,
        model_name: str = "gpuforest",
        keep: np.ndarray | None = None,
        by_column: bool = False,
    ) -> Array:
        """`X`, or the rows that `keep` marks, as a table for the fitted trees.

        Columns go by position: check their names first. `by_column` allows a ColumnTable.
        """
        source = open_table(X)
        if source.shape[1] != self.n_features:
            raise ValueError(
                f"X has {source.shape[1]} features, but {model_name} is expecting "
                f"{self.n_features} features as input."
            )
        if keep is not None:
            source = source.take(np.flatnonzero(keep))
        if source.block is not None and not self.encodings:
            return source.block
        if source.row:
            return self._read_row(source)
        return self._assemble(source, self._encode, by_column)

    def read_more(
        self, X: Any, categorical_features: Any, keep: np.ndarray | None, warns: bool = True
    ) -> tuple[Array, "Schema", np.ndarray | None]:
        """As `read_training_table` by column, for trees that will join the fitted ones.

        It also gives a mask of the levels that occur, as `level_starts` lists them; None if all do.
        """
        source = _open_training_rows(X, keep).in_order(self.names, self.labels)
        held: dict[int, np.ndarray] = {}

        def encode(position: int, column: Column, warn: Warn) -> np.ndarray:
            values = self._encode(position, column, warn if warns else lambda _: None)
            if n_levels := _n_levels(self.encodings.get(position, PLAIN)):
                held[position] = mark_levels(values, n_levels)
            return values

        if source.shape[1] != self.n_features or not self.has_headings(source.names, source.labels):
            needed = "columns as the fitted trees, in number and in name"
        elif chosen_columns(categorical_features, self.names, self.n_features) != self.chosen:
            needed = "categorical_features as the fitted trees"
        elif source.block is not None and not self.encodings:
            _refuse_totals(source.block, source.names, ())
            schema = replace(self, raw_integers=self.raw_integers or has_raw_integers(source))
            return source.block, schema, None
        else:
            table = self._assemble(source, encode, by_column=True)
            _refuse_totals(table, source.names, self.encodings)
            masks = [held[position] for position in sorted(held)]
            return table, self, None if all(map(np.all, masks)) else np.concatenate(masks)
        raise ValueError(f"A warm start needs the same {needed}. Set warm_start=False to refit.")

    def has_headings(self, names: np.ndarray | None, labels: Labels | None) -> bool:
        same_names = np.array_equal(np.asarray(names), np.asarray(self.names))
        return same_names and not labels_differ(labels, self.labels)

    def _read_row(self, source: Source) -> np.ndarray:
        encodings = map(self.encodings.get, range(self.n_features), repeat(PLAIN))
        numbers = list(map(encode_cell, source.row, encodings))
        if rest := [j for j, number in enumerate(numbers) if number is None]:
            with column_warnings(source.names) as warn:
                read = source.map_columns(
                    lambda j: self._encode(j, source.column(j), warn(j)), rest
                )
            for position, values in zip(rest, read, strict=True):
                numbers[position] = values.astype(float_dtype(values))[0]
        return np.array([numbers])

    def _assemble(self, source: Source, encode: Encoder, by_column: bool) -> Array:
        checks_all = self.raw_integers and source.block is None
        special = range(self.n_features) if checks_all else sorted(self.encodings)
        return assemble(source, special, encode, by_column)

    def _encode(self, position: int, column: Column, warn: Warn) -> np.ndarray:
        encoding = self.encodings.get(position, PLAIN)
        takes_text = isinstance(encoding, Levels) and encoding.kind in (Kind.NUMBERS, *TEXTS)
        if column.kind in TEXTS and not takes_text and encoding.kind != Kind.NOTHING:
            try:
                column = parse(column, warn)
            except ColumnError as error:
                raise ColumnError(f"{error} The forest was fitted on {encoding.kind}.") from None
        if encoding.kind == Kind.NOTHING or column.is_empty():
            return np.full(len(column), np.nan, np.float32)
        if column.kind != encoding.kind and not (
            isinstance(encoding, Levels) and _is_comparable(column, encoding)
        ):
            raise ColumnError(
                f"holds {_describe(column)}, but the forest was fitted on {encoding.kind}."
            )
        if self.raw_integers and is_wide(column.values):
            raise ColumnError(
                "holds integers beyond 2**53, which would lose precision beside missing values or "
                "floats. Pass an array of integers, as in the fit, or fit on a data frame."
            )
        if not isinstance(encoding, Levels):
            return encoding.encode(column)
        _refuse_infinity(position, column)
        values = encoding.encode(column)
        _warn_if_all_new(column, values, encoding, warn)
        return values


def read_training_table(
    X: Any,
    categorical_features: Any = "from_dtype",
    keep: np.ndarray | None = None,
    by_column: bool = False,
    interprets: bool = True,
) -> tuple[Array, Schema]:
    """The rows of `X` that the boolean mask `keep` marks, and no others, as a back end's table.

    ValueError unless the mask has one entry per row. The table has `shape` and `dtype`.
    `by_column` allows a ColumnTable, which spares a long data frame a copy. Unless it
    `interprets`, all text is levels.
    """
    source = _open_training_rows(X, keep)
    n_features, labels = source.shape[1], source.labels
    chosen = chosen_columns(categorical_features, source.names, n_features)
    block, special = source.block, chosen or set()
    if block is not None and (chosen or source.is_frame):
        special = special | _wide_columns(block)
    if block is not None and not special:
        _refuse_totals(block, source.names, ())
        return block, Schema(source.names, n_features, {}, has_raw_integers(source), chosen, labels)

    learned: dict[int, Encoding] = {}

    def learn(position: int, column: Column, warn: Warn) -> np.ndarray:
        learned[position], values = learn_column(position, column, warn, chosen, interprets)
        return values

    if block is None:  # those that are no arrays are read in any case
        special = special | {j for j, values in enumerate(source.arrays) if not _is_plain(values)}
    table = assemble(source, sorted(special), learn, by_column)
    table = _count_copies_once(source, table, learned, by_column)
    schema = make_schema(Schema(source.names, n_features, chosen=chosen, labels=labels), learned)
    _refuse_totals(table, source.names, schema.encodings)
    return table, schema


def make_schema(bare: Schema, learned: dict[int, Encoding]) -> Schema:
    encodings = {j: learned[j] for j in sorted(learned) if learned[j] != PLAIN}
    _check_limit(sum(map(_n_levels, encodings.values())), MAX_TOTAL_LEVELS, "levels in all")
    return replace(bare, encodings=encodings)


def mark_levels(values: np.ndarray, n_levels: int) -> np.ndarray:
    """A mask of the level numbers that an encoded column holds."""
    return np.bincount(values[values == values].astype(np.intp), minlength=n_levels) > 0


def dense_chunks(table: Array) -> Iterator[Array]:
    """The rows of a table in dense pieces; a dense table in one."""
    return table.dense_chunks() if isinstance(table, SparseTable) else iter([table])


def learn_column(
    position: int, column: Column, warn: Warn, chosen: set[int] | None, interprets: bool = True
) -> tuple[Encoding, np.ndarray]:
    """A training column's encoding, and the column in it."""
    is_named = chosen is not None and position in chosen
    is_chosen = column.is_category if chosen is None else is_named
    is_declared = is_named or column.is_category
    if column.kind in TEXTS and interprets and not is_declared:
        column = interpret(column, warn)
    if column.is_empty():
        return EMPTY, np.full(len(column), np.nan, np.float32)
    if column.is_ordered and not is_named:
        _refuse_infinity(position, column)
        return (order := learn_order(column)), order.encode(column)
    if is_chosen or column.kind in TEXTS:
        column = with_index(column)
        _refuse_infinity(position, column)
        return learn_levels(column, warn, is_declared)
    return (scale := learn_scale(column)), scale.encode(column)


def _count_copies_once(
    source: Source, table: Array, learned: dict[int, Encoding], by_column: bool
) -> Array:
    """The table, after `learned` has learnt anew the levels that only copied rows make common."""
    with_rare = {
        j: found
        for j, found in learned.items()
        if isinstance(found, Levels) and (found.n_dropped or found.rare) and _n_levels(found)
    }
    if not with_rare or isinstance(table, SparseTable):
        return table
    on_host = to_host(table) if device_of(table) else table
    if not (counted := find_copied_levels(on_host, with_rare)):
        return table
    first = np.asarray(on_host)

    def learn_again(position: int, column: Column, _: Warn) -> np.ndarray:
        if position not in counted:
            return first[:, position]
        originals = column.take(counted[position])
        learned[position] = learn_levels(originals, lambda _: None, is_declared=True)[0]
        return learned[position].encode(column)

    return assemble(source, sorted(learned), learn_again, by_column)


def _open_training_rows(X: Any, keep: np.ndarray | None) -> Source:
    source = open_table(X)
    _check_limit(source.shape[0], MAX_ROWS, "rows")
    _check_limit(source.shape[1], MAX_FEATURES, "columns")
    if keep is None:
        return source
    check_sample_counts(source.shape[0], len(keep))
    return source.take(np.flatnonzero(keep))


def has_raw_integers(source: Source) -> bool:
    """`Schema.raw_integers`, for a block that passes through unread."""
    block: Any = source.block
    return bool(not source.is_frame and block.dtype.kind in "iu" and block.dtype.itemsize == 8)


def _is_plain(values: np.ndarray | None) -> bool:
    """Whether a glance shows that a frame's column of numbers needs no encoding."""
    return values is None or (values.dtype.kind == "f" and values[0] == values[0])


def _wide_columns(block: Array) -> set[int]:
    """The columns that hold integers which float64 may round."""
    if block.dtype.kind not in "iu" or block.dtype.itemsize < 8:
        return set()
    if isinstance(block, SparseTable):
        if not is_wide(block.matrix.data):
            return set()
        block = block.by_columns()
        return {j for j in range(block.shape[1]) if is_wide(block.column(j))}
    block = to_host(block)
    return {j for j, values in enumerate(block.T) if is_wide(values)} if is_wide(block) else set()


def _n_levels(encoding: Encoding) -> int:
    return len(encoding) if isinstance(encoding, Levels) and not encoding.order else 0


def _is_comparable(column: Column, levels: Levels) -> bool:
    """Whether a column of another kind than the levels can still hold some of them."""
    kinds = {column.kind, levels.kind}
    if not kinds <= {Kind.NUMBERS, *TEXTS}:
        return False
    if Kind.MIXED in kinds:
        return True
    if column.kind == Kind.NUMBERS:
        return levels.has_numbers() or (bool(levels.n_dropped or levels.rare) and not levels.order)
    return bool((Texts(column.values).forms <= Form.TRUTH).any())


def _warn_if_all_new(column: Column, values: np.ndarray, levels: Levels, warn: Warn) -> None:
    """New values are the rule in a column that was mostly rare ones."""
    if values[0] == values[0] or levels.n_dropped >= len(levels.numbers) or (values >= 0).any():
        return
    column = with_index(column)
    is_filled = (column.values == column.values) & (column.values.astype(object) != "")
    if np.nansum(column.spread(is_filled.astype(np.float32))) >= TELLING_ROWS:
        given = column.values[(column.counts() * is_filled).argmax()]
        warn(
            f"has none of its fitted levels, so every row counts as missing. It holds "
            f"{_show(given, column.kind, column.tick)}, and the fit saw values such as "
            f"{_show(next(iter(levels.numbers)), levels.kind, 1)}."
        )


def _show(value: Any, kind: Kind, tick: int) -> str:
    if kind in (Kind.NUMBERS, *TEXTS):
        return repr(value[:40]) if isinstance(value, str) else str(value)
    unit = "M8[s]" if kind in (Kind.DATES, Kind.INSTANTS) else "m8[s]"
    return str(np.int64(int(value) * tick // SECOND).astype(unit))


def _describe(column: Column) -> str:
    if column.kind not in TEXTS:
        return column.kind
    example = next(value for value in column.values if isinstance(value, str))
    return f"{column.kind} (such as {example[:40]!r})"


def _refuse_totals(table: Array, names: np.ndarray | None, encoded: Collection[int]) -> None:
    """Spreadsheets give neither sparse tables nor GPU arrays."""
    columns = range(table.shape[1])
    numeric = [j for j in columns if j not in encoded] if encoded else columns
    if isinstance(table, HostTable) and (found := find_totals(table, numeric)):
        end, position, total = found
        raise ValueError(
            f"The {end} row of X holds totals: its {total:.10g} in column "
            f"{column_label(names, position)} is the sum of the other rows. Drop that row."
        )


def _refuse_infinity(position: int, column: Column) -> None:
    """For categorical columns, whose values no back end sees."""
    if column.kind in (Kind.NUMBERS, Kind.MIXED) and column.values.dtype.kind in "fO":
        infinite = (column.values == np.inf) | (column.values == -np.inf)
        if infinite.any() and column.counts()[infinite].any():
            raise InfiniteValueError(position)


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"X has {count:,} {what}, and the limit is {limit:,}.")
