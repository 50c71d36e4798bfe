"""pandas, polars and Arrow tables, opened by each library's own routines."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from gpuforest._tables.columns import Column, are_exact_floats
from gpuforest._tables.series import (
    TABLE_TYPES,
    is_sparse_numbers,
    library_type,
    read_arrow,
    read_pandas,
    read_polars,
)

Frame = nw.DataFrame[Any]

LONG_ROWS = 2**15  # longer columns are read on threads, and never copied by their library
FEW_ROWS = 2**11  # pandas converts this many rows in the time that it takes to hand out a column
ROW_CELLS = 64  # it hands out this many cells in the time that a column of categories takes to read
MANY_COLUMNS = 16  # of numbers; it hands out fewer sooner than it picks them together

_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_INTEGERS = [f"{sign}Int{n_bits}" for sign in ("", "U") for n_bits in (8, 16, 32, 64)]
_POLARS_NUMBERS = {"Boolean", "Float32", "Float64", *_INTEGERS}
_POLARS_CELLS = {*_POLARS_NUMBERS, "String", "Categorical", "Enum"}
_ARROW_FLOATS = {"float", "double"}
_ARROW_NUMBERS = {"bool", *_ARROW_FLOATS, *map(str.lower, _INTEGERS)}


class Columns(NamedTuple):
    """A frame that is no single array."""

    arrays: list[np.ndarray | None]  # those columns that are arrays of numbers as they stand
    read: Callable[[int], Column] | None = None  # any of the others; threads may share it
    is_mostly_sparse: bool = False  # with fewer than half, a dense table is smaller
    row: Sequence[Any] = ()  # as in Source


def as_frame(X: Any) -> Frame | None:
    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(X, backend="pyarrow")
    if type(X).__name__ == "DataFrame" and type(X).__module__.startswith("dask"):
        raise TypeError("X is a Dask frame. Compute it first, or use gpuforest.distributed.")
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError as error:
        raise ValueError(f"X has duplicate column names. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect or compute it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    library = frame.implementation
    if library.is_pandas() or library.is_polars() or library.is_pyarrow():
        return frame
    return nw.from_native(frame.to_pandas())


def native_frame(X: Any) -> Any:
    """`X` as a table of one of the three libraries, or None. Theirs need not wait for narwhals."""
    if library_type(X) in TABLE_TYPES:
        return X
    return None if (frame := as_frame(X)) is None else frame.to_native()


def frame_labels(frame: Any) -> list[Any]:
    kind = library_type(frame)
    given = frame.schema.names if kind == "pyarrow.Table" else frame.columns
    labels: list[Any] = given.tolist() if kind == "pandas.DataFrame" else given
    if len(set(labels)) < len(labels):
        repeated = [label for label, count in Counter(labels).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {repeated[:5]}.")
    return labels


def open_columns(frame: Any) -> Any:
    """The frame as one array or sparse matrix, if that is cheap and keeps its dtype. Or Columns."""
    kind, is_short = library_type(frame), len(frame) < LONG_ROWS
    if kind == "pandas.DataFrame":
        return _open_pandas(frame, is_short)
    return (_open_arrow if kind == "pyarrow.Table" else _open_polars)(frame, is_short)


def _open_pandas(frame: Any, is_short: bool) -> Any:
    dtypes = frame.dtypes.tolist()
    are_numbers = [isinstance(dtype, np.dtype) and dtype in _NUMBERS for dtype in dtypes]
    n_sparse = 0 if all(are_numbers) else sum(map(is_sparse_numbers, dtypes))
    if n_sparse == len(dtypes) and len(set(dtypes)) == 1:
        return frame.sparse.to_coo()
    if all(are_numbers) and len(set(dtypes)) == 1 and (is_short or _is_one_array(frame)):
        return frame.to_numpy()
    if all(are_numbers) and len(frame) <= FEW_ROWS:
        block = frame.to_numpy(np.float64)
        if are_exact_floats(block):
            return Columns(list(map(np.ndarray.astype, block.T, dtypes)))
    if len(frame) == 1 and not n_sparse and len(dtypes) <= ROW_CELLS * are_numbers.count(False):
        cells = frame.iat  # unlike a whole row, these keep their types
        with suppress(OverflowError):  # Arrow holds dates that Python cannot
            row = [cells[0, j] for j in range(len(dtypes))]
            return Columns([], lambda j: read_pandas(frame.iloc[:, j]), row=row)
    arrays: list[np.ndarray | None] = [None] * len(dtypes)
    rest = list(range(len(dtypes)))
    if len(frame) <= FEW_ROWS and sum(are_numbers) >= MANY_COLUMNS:
        for dtype in set(compress(dtypes, are_numbers)):
            alike = [j for j in compress(rest, are_numbers) if dtypes[j] == dtype]
            for j, values in zip(alike, frame.take(alike, axis=1).to_numpy().T, strict=True):
                arrays[j] = values
        rest = [j for j in rest if not are_numbers[j]]
        frame = frame.take(rest, axis=1)
    series = {j: values for j, (_, values) in zip(rest, frame.items(), strict=True)}
    for j in (j for j in rest if are_numbers[j]):
        arrays[j] = series[j].values
    return Columns(arrays, lambda j: read_pandas(series[j]), 2 * n_sparse >= len(dtypes))


def _is_one_array(frame: Any) -> bool:
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy())


def _open_polars(frame: Any, is_short: bool) -> Any:
    types = [type(dtype).__name__ for dtype in frame.dtypes]
    if is_short and len(set(types)) == 1 and types[0].startswith("Float"):
        return frame.to_numpy()
    series = frame.get_columns()
    if len(frame) == 1:
        row = list(map(_polars_cell, series, types))
        return Columns([], lambda j: read_polars(series[j]), row=row)
    arrays = [
        _as_array(values, values.null_count(), is_short)
        if name in _POLARS_NUMBERS and (is_short or values.n_chunks() == 1)
        else None
        for values, name in zip(series, types, strict=True)
    ]
    return Columns(arrays, lambda j: read_polars(series[j]))


def _polars_cell(series: Any, name: str) -> Any:
    """Its only cell. Or the column itself, if Python's type may hold less, as with nanoseconds."""
    if name not in _POLARS_CELLS:
        return series
    cell = series[0]
    return np.float32(cell) if name == "Float32" and cell is not None else cell


def _open_arrow(frame: Any, is_short: bool) -> Any:
    series, types = frame.columns, list(map(str, frame.schema.types))
    if is_short and len(set(types)) == 1 and types[0] in _ARROW_FLOATS:
        return np.array([values.to_numpy() for values in series]).T
    arrays = [
        _as_array(values, values.null_count, is_short)
        if name in _ARROW_NUMBERS and (is_short or values.num_chunks == 1)
        else None
        for values, name in zip(series, types, strict=True)
    ]
    return Columns(arrays, lambda j: read_arrow(series[j]))


def _as_array(series: Any, n_missing: int, is_short: bool) -> np.ndarray | None:
    """A column's numbers, unless NaN for its nulls would round them, or copy a long one."""
    if n_missing and not is_short:
        return None
    values: np.ndarray = series.to_numpy()
    return values if not n_missing or are_exact_floats(values) else None
