"""pandas, polars and Arrow tables, opened by each library's own routines."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow
from narwhals.exceptions import DuplicateError

from gpuforest._tables.columns import EXACT_LIMIT, Column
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

_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_POLARS_INTEGERS = {"Boolean", *(f"{sign}Int{n}" for sign in ("", "U") for n in (8, 16, 32, 64))}


class Columns(NamedTuple):
    """A frame that is no single array."""

    arrays: list[np.ndarray | None]  # those columns that are arrays of numbers as they stand
    read: Callable[[int], Column] | None = None  # any of the others; threads may share it
    is_mostly_sparse: bool = False  # with fewer than half, a dense table is smaller


def as_frame(X: Any) -> Frame | None:
    if type(X).__name__ == "RecordBatch":
        return nw.from_arrow(X, backend="pyarrow")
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
    if kind == "pyarrow.Table":
        series, as_array, read = frame.columns, _arrow_array, read_arrow
    else:
        series, as_array, read = frame.get_columns(), _polars_array, read_polars
    arrays = [as_array(values, is_short) for values in series]
    dtype, *others = {None if values is None else values.dtype for values in arrays}
    if is_short and not others and dtype is not None and dtype.kind == "f":
        return np.array(arrays).T
    return Columns(arrays, lambda j: read(series[j]))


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
        if not (np.abs(block) >= EXACT_LIMIT).any():
            return Columns(list(map(np.ndarray.astype, block.T, dtypes)))
    series = [values for _, values in frame.items()]
    arrays = [s.values if are_numbers[j] else None for j, s in enumerate(series)]
    return Columns(arrays, lambda j: read_pandas(series[j]), 2 * n_sparse >= len(dtypes))


def _is_one_array(frame: Any) -> bool:
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy())


def _polars_array(series: Any, is_short: bool) -> np.ndarray | None:
    """The column's numbers, unless nulls would round them or a long one would be copied."""
    kind = type(series.dtype).__name__
    is_float = kind.startswith("Float")
    if not (is_float or kind in _POLARS_INTEGERS):
        return None
    if series.null_count() and not (is_short and is_float):
        return None
    return np.asarray(series.to_numpy()) if is_short or series.n_chunks() == 1 else None


def _arrow_array(series: Any, is_short: bool) -> np.ndarray | None:
    """As `_polars_array`."""
    types, kind = get_pyarrow().types, series.type
    is_float = types.is_floating(kind)
    if not (is_float or types.is_integer(kind) or types.is_boolean(kind)):
        return None
    if series.null_count and not (is_short and is_float):
        return None
    return np.asarray(series.to_numpy()) if is_short or series.num_chunks == 1 else None
