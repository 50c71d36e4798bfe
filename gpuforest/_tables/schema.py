"""From a user's X to one table of numbers, and what a fit must keep to read later tables alike.

A table of plain numbers passes through unread: the back ends look for inf as they work.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpuforest._backends import get_backend
from gpuforest._backends.by_column import ColumnTable
from gpuforest._backends.constants import MAX_ROWS
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._tables.choice import chosen_columns
from gpuforest._tables.columns import COMMON_ROWS, Column, ColumnError, Kind, is_wide
from gpuforest._tables.dlpack import device_of, to_device, to_host
from gpuforest._tables.levels import Levels, learn_levels, with_index
from gpuforest._tables.scales import PLAIN, Scale, float_dtype, learn_scale
from gpuforest._tables.sources import Source, column_label, open_table
from gpuforest._tables.targets import check_sample_counts
from gpuforest._trees.nodes import Array

MAX_FEATURES = 2**24
MAX_TOTAL_LEVELS = 2**31 - 1  # `level_starts` is int32

Encoding = Scale | Levels
Encoder = Callable[[int, Column], np.ndarray]  # takes a column's position too
EMPTY = Levels(Kind.NOTHING, {})  # no tree can use the column, so anything may stand in it later


@dataclass(frozen=True, eq=False)
class Schema:
    names: np.ndarray | None  # object (n_features,), if the columns had strings for names
    n_features: int
    encodings: dict[int, Encoding] = field(default_factory=dict)  # none for plain numbers
    raw_integers: bool = False  # the trees saw 64-bit integers, which floats may not tell apart
    chosen: set[int] | None = None  # what `categorical_features` named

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
            source = _take_rows(source, np.flatnonzero(keep))
        if source.block is not None and not self.encodings:
            return source.block
        return self._assemble(source, self._encode, by_column)

    def read_more(
        self, X: Any, categorical_features: Any, keep: np.ndarray | None
    ) -> tuple[Array, "Schema"]:
        """As `read_training_table` by column, for trees that will join the fitted ones."""
        source = _open_training_rows(X, keep)
        if source.shape[1] != self.n_features or not np.array_equal(
            np.asarray(source.names), np.asarray(self.names)
        ):
            needed = "columns as the fitted trees, in number and in name"
        elif chosen_columns(categorical_features, self.names, self.n_features) != self.chosen:
            needed = "categorical_features as the fitted trees"
        elif source.block is not None and not self.encodings:
            return source.block, replace(self, raw_integers=self.raw_integers or _is_raw(source))
        else:
            return self._assemble(source, self._encode_every_level, by_column=True), self
        raise ValueError(f"A warm start needs the same {needed}. Set warm_start=False to refit.")

    def _assemble(self, source: Source, encode: Encoder, by_column: bool) -> Array:
        checks_all = self.raw_integers and source.block is None
        special = range(self.n_features) if checks_all else sorted(self.encodings)
        return _assemble(source, special, encode, by_column)

    def _encode_every_level(self, position: int, column: Column) -> np.ndarray:
        """Growth takes a categorical column's codes for its level numbers, so all must occur."""
        values, encoding = self._encode(position, column), self.encodings.get(position)
        if isinstance(encoding, Levels):
            found = set(np.unique(values).tolist())
            if absent := [key for key, number in encoding.numbers.items() if number not in found]:
                raise ColumnError(
                    f"lacks {len(absent):,} of its fitted levels, such as {absent[0]!r}. A warm "
                    "start needs a row of each: add some, or set warm_start=False to refit."
                )
        return values

    def _encode(self, position: int, column: Column) -> np.ndarray:
        encoding = self.encodings.get(position, PLAIN)
        if encoding.kind == Kind.NOTHING or column.is_empty():
            return np.full(len(column), np.nan, np.float32)
        kinds = {column.kind, encoding.kind}
        is_partly_text = Kind.MIXED in kinds and kinds <= {Kind.MIXED, Kind.TEXT, Kind.NUMBERS}
        if len(kinds) > 1 and not (is_partly_text and isinstance(encoding, Levels)):
            raise ColumnError(
                f"holds {_describe(column)}, but the forest was fitted on {encoding.kind}."
            )
        if self.raw_integers and is_wide(column.values):
            raise ColumnError(
                "holds integers beyond 2**53, which would lose precision beside missing values or "
                "floats. Pass an array of integers, as in the fit, or fit on a data frame."
            )
        if isinstance(encoding, Levels):
            _refuse_infinity(position, column)
        return encoding.encode(column)


def read_training_table(
    X: Any,
    categorical_features: Any = "from_dtype",
    keep: np.ndarray | None = None,
    by_column: bool = False,
) -> tuple[Array, Schema]:
    """The rows of `X` that the boolean mask `keep` marks, and no others, as a back end's table.

    ValueError unless the mask has one entry per row. The table has `shape` and `dtype`.
    `by_column` allows a ColumnTable, which spares a long data frame a copy.
    """
    source = _open_training_rows(X, keep)
    n_features = source.shape[1]
    chosen = chosen_columns(categorical_features, source.names, n_features)
    block, special = source.block, chosen or set()
    if block is not None and (chosen or source.is_frame):
        special = special | _wide_columns(block)
    if block is not None and not special:
        return block, Schema(source.names, n_features, {}, _is_raw(source), chosen)

    learned: dict[int, Encoding] = {}

    def learn(position: int, column: Column) -> np.ndarray:
        is_chosen = column.is_category if chosen is None else position in chosen
        if column.is_empty():
            learned[position] = EMPTY
            return np.full(len(column), np.nan, np.float32)
        if column.kind == Kind.MIXED and not (is_chosen or column.is_category):
            raise ColumnError(
                f"holds {_describe(column)}. Convert the text to numbers or to NaN, "
                "or list the column in categorical_features."
            )
        if is_chosen or column.kind in (Kind.TEXT, Kind.MIXED):
            column = with_index(column)
            _refuse_infinity(position, column)
            learned[position] = learn_levels(column)
        else:
            learned[position] = learn_scale(column)
        return learned[position].encode(column)

    positions = range(n_features) if block is None else sorted(special)
    table = _assemble(source, positions, learn, by_column)
    encodings = {j: learned[j] for j in sorted(learned) if learned[j] != PLAIN}
    _check_limit(sum(map(_n_levels, encodings.values())), MAX_TOTAL_LEVELS, "levels in all")
    _warn_of_dropped_levels(source.names, encodings)
    if isinstance(X, np.ndarray) and X.dtype.kind in "SUT":
        _warn_of_numbers_as_text({j: encodings[j] for j in encodings.keys() - (chosen or set())})
    return table, Schema(source.names, n_features, encodings, chosen=chosen)


def dense_chunks(table: Array) -> Iterator[Array]:
    """The rows of a table in dense pieces; a dense table in one."""
    return table.dense_chunks() if isinstance(table, SparseTable) else iter([table])


def _open_training_rows(X: Any, keep: np.ndarray | None) -> Source:
    source = open_table(X)
    _check_limit(source.shape[0], MAX_ROWS, "rows")
    _check_limit(source.shape[1], MAX_FEATURES, "columns")
    if keep is None:
        return source
    check_sample_counts(source.shape[0], len(keep))
    return _take_rows(source, np.flatnonzero(keep))


def _is_raw(source: Source) -> bool:
    """`Schema.raw_integers`, for a block that passes through unread."""
    block: Any = source.block
    return bool(not source.is_frame and block.dtype.kind in "iu" and block.dtype.itemsize == 8)


def _assemble(source: Source, special: Sequence[int], encode: Encoder, by_column: bool) -> Array:
    """A table of floats. Plain numbers go through `encode` only in the `special` columns."""
    block = source.block
    if device := device_of(block):
        on_host = replace(source, block=to_host(block))
        table = _assemble(on_host, special, encode, by_column)
        return block if table is on_host.block else to_device(table, device)

    def read(position: int) -> np.ndarray:
        return encode(position, source.column(position))

    def pack(position: int) -> Any:
        values = read(position)
        return SparseTable.pack(values.astype(float_dtype(values), copy=False))

    def change(position: int) -> np.ndarray | None:
        column = source.column(position)
        column = replace(column, values=np.ascontiguousarray(column.values))
        values = encode(position, column)
        is_same = column.values.dtype.kind == "f" and np.array_equal(values, column.values, True)
        return None if is_same else values

    if isinstance(block, SparseTable):
        source = replace(source, block=(block := block.by_columns()))
        return block.with_columns(special, source.map_columns(pack, special))
    if source.is_mostly_sparse:
        return SparseTable(sparse.hstack(source.map_columns(pack, range(source.shape[1])), "csc"))
    if block is not None:
        changes = zip(special, source.map_columns(change, special), strict=True)
        changed = {position: values for position, values in changes if values is not None}
        return source.with_columns(changed, float_dtype(block, *changed.values()))

    columns: list[Any] = list(source.arrays) or [None] * source.shape[1]
    unread = sorted({*special, *(j for j, values in enumerate(columns) if values is None)})
    for position, values in zip(unread, source.map_columns(read, unread), strict=True):
        columns[position] = values
    table = ColumnTable(columns, float_dtype(*columns))
    return table if by_column and source.is_long else source.stack(table)


def _take_rows(source: Source, rows: np.ndarray) -> Source:
    block, shape = source.block, (len(rows), source.shape[1])
    if block is None:
        return replace(
            source, shape=shape, arrays=(), read_column=lambda j: source.column(j).take(rows)
        )
    if isinstance(block, SparseTable):
        return replace(source, shape=shape, block=SparseTable(block.matrix[rows]))
    backend = get_backend(device_of(block) or "cpu")
    with backend.activate():
        return replace(source, shape=shape, block=backend.take(block, backend.asarray(rows)))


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
    return len(encoding.numbers) if isinstance(encoding, Levels) else 0


def _describe(column: Column) -> str:
    if column.kind not in (Kind.TEXT, Kind.MIXED):
        return column.kind
    example = next(value for value in column.values if isinstance(value, str))
    return f"{column.kind} (such as {example[:40]!r})"


def _refuse_infinity(position: int, column: Column) -> None:
    """For categorical columns, whose values no back end sees."""
    if column.kind == Kind.NUMBERS and (column.values.dtype.kind in "fO"):
        infinite = np.abs(column.values) == np.inf
        if infinite.any() and column.counts()[infinite].any():
            raise InfiniteValueError(position)


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"X has {count:,} {what}, and the limit is {limit:,}.")


def _warn_of_dropped_levels(names: np.ndarray | None, encodings: dict[int, Encoding]) -> None:
    for position, encoding in encodings.items():
        if isinstance(encoding, Levels) and encoding.n_dropped:
            warnings.warn(
                f"Column {column_label(names, position)} of X looks like an identifier, so its "
                f"{encoding.n_dropped:,} values that occur fewer than {COMMON_ROWS} times count as "
                "missing. Drop the column, or convert it if it holds numbers or dates.",
                UserWarning,
                stacklevel=4,
            )


def _warn_of_numbers_as_text(encodings: dict[int, Encoding]) -> None:
    """NumPy turns numbers into text when it stacks them beside text."""
    if positions := sorted(j for j in encodings if _spells_numbers(encodings[j])):
        warnings.warn(
            f"X is an array of strings, so the numbers in columns {positions} count as categories, "
            "with no order. Pass a data frame, or list those columns in categorical_features.",
            UserWarning,
            stacklevel=4,
        )


def _spells_numbers(encoding: Encoding) -> bool:
    if not isinstance(encoding, Levels) or not encoding.numbers:
        return False
    try:
        np.array(list(encoding.numbers), np.float64)
    except ValueError:
        return False
    return True
