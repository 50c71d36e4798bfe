"""The columns of pandas, polars and Arrow tables, read by each library's own routines."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from gpuforest._tables.columns import (
    EXACT_LIMIT,
    Column,
    ColumnError,
    Kind,
    missing_column,
    read_array,
    read_distinct,
    read_objects,
)

Frame = nw.DataFrame[Any]

SHORT_ROWS = 64  # Python reads this many objects before a library's routine has started
LONG_ROWS = 2**15  # longer columns are copied faster on threads than by pandas or Arrow
FLOAT_DIGITS = 15  # float64 tells apart all decimals this short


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


def frame_block(frame: Frame) -> Any:
    """The frame as one array or sparse matrix, if its columns share a number dtype. Or None.

    A long frame is not copied here: that is faster column by column.
    """
    native, is_short = frame.to_native(), len(frame) < LONG_ROWS
    if not frame.implementation.is_pandas():
        dtype, *others = set(frame.schema.values())
        return frame.to_numpy() if is_short and not others and dtype.is_float() else None
    dtype, *others = dtypes = set(native.dtypes.tolist())
    if all(_is_sparse_numbers(dtype) for dtype in dtypes):
        return native.sparse.to_coo() if not others else None
    if others or not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
        return None
    if is_short or np.may_share_memory(native.iloc[:1].to_numpy(), native.iloc[:1, 0].to_numpy()):
        return native.to_numpy()
    return None


def is_mostly_sparse(frame: Frame) -> bool:
    """Whether half the columns or more store no zeros. With fewer, a dense table is smaller."""
    if not frame.implementation.is_pandas():
        return False
    dtypes = frame.to_native().dtypes.tolist()
    return 2 * sum(map(_is_sparse_numbers, dtypes)) >= len(dtypes)


def column_reader(frame: Frame) -> Callable[[int], Column]:
    """A function from a position to that column, which threads may call at once."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        # Narwhals would triple the time that one row takes.
        series = [values for _, values in native.items()]
        return lambda position: _read_pandas(series[position])
    columns: list[Any] = list(frame.iter_columns())
    return lambda position: _read_series(columns[position])


def _is_sparse_numbers(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype" and dtype.kind in "biuf" and dtype.fill_value == 0


def _read_pandas(series: Any) -> Column:
    dtype = series.dtype
    if dtype.name == "category":
        return replace(_read_categorical(series.array), is_category=True)
    if isinstance(dtype, np.dtype) and (dtype.kind != "O" or not isinstance(series.iloc[0], str)):
        return read_array(series.to_numpy())
    if _is_sparse_numbers(dtype):
        return read_array(series.array.to_dense())
    if type(dtype).__name__ == "ArrowDtype":
        return _read_series(nw.from_native(series.array.__arrow_array__(), series_only=True))
    if dtype.kind == "O" and len(series) <= SHORT_ROWS:
        return read_objects(series.tolist())
    return _read_series(nw.from_native(series, series_only=True))


def _read_categorical(array: Any) -> Column:
    levels, index = array.categories, array.codes
    if len(index) < len(levels):  # a few rows need not pay for every level
        used = np.unique(index[index >= 0])
        levels, index = levels.take(used), np.where(index < 0, -1, used.searchsorted(index))
    if not len(levels):
        return missing_column(len(index))
    if levels.dtype.kind == "O":
        return read_distinct(levels.tolist()).look_up(index)
    return _read_pandas(levels.to_series()).look_up(index)


def _read_series(series: nw.Series[Any]) -> Column:
    dtype, n_missing = series.dtype, series.null_count()
    if n_missing == len(series):  # its type is only the library's guess
        return missing_column(len(series))
    if dtype.is_nested():
        raise ColumnError(f"is nested: it has the type {dtype}. Give each part its own column.")
    if dtype in (nw.Categorical, nw.Enum):
        return replace(_read_coded(series), is_category=True)
    if dtype == nw.Datetime and getattr(dtype, "time_zone", None) is not None:
        return replace(read_array(series.to_numpy()), kind=Kind.INSTANTS)  # these are in UTC
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return read_array(series.to_numpy())
    if dtype == nw.Time:  # Python's own times have no nanoseconds
        nanoseconds = series.cast(nw.Time).cast(nw.Int64).cast(nw.Duration("ns"))
        return replace(read_array(nanoseconds.to_numpy()), kind=Kind.CLOCK)
    if dtype == nw.Boolean and n_missing:
        return read_array(series.cast(nw.Float32).to_numpy())
    if dtype == nw.Decimal:
        # Through text, since the libraries' casts to float do not all give the nearest.
        text = series.cast(nw.String)
        if text.str.len_chars().max() <= FLOAT_DIGITS:
            return read_array(text.cast(nw.Float64).to_numpy())
    elif (dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        values = series.to_numpy()  # floats, if any are missing
        if not (dtype.is_integer() and n_missing and np.nanmax(np.abs(values)) >= EXACT_LIMIT):
            return read_array(values)
    return _read_coded(series)


def _read_coded(series: nw.Series[Any]) -> Column:
    """Read each distinct value once."""
    native = series.to_native()
    if series.implementation.is_pandas():
        try:
            index, distinct = native.factorize()
        except TypeError:  # unhashable objects, which the next line names
            return read_objects(native.tolist())
        return read_distinct(distinct.to_numpy(object).tolist()).look_up(index)
    if len(series) <= SHORT_ROWS or series.dtype in (nw.Object, nw.Unknown):
        return read_objects(series.to_list())
    library = nw.get_native_namespace(series)
    if series.implementation.is_polars():
        distinct = native.drop_nulls().unique()
        if series.dtype in (nw.String, nw.Categorical, nw.Enum):
            places = native.cast(library.Enum(distinct.cast(library.String))).to_physical()
        else:
            places = native.replace_strict(distinct, np.arange(len(distinct)), default=None)
        index = places.cast(library.Int32).fill_null(-1).to_numpy()
        return read_distinct(distinct.to_list()).look_up(index)
    coded = native.dictionary_encode().combine_chunks()
    index = coded.indices.cast("int32").fill_null(-1).to_numpy()
    return read_distinct(coded.dictionary.to_pylist()).look_up(index)
