"""One column of a pandas, polars or Arrow table, read by that library's own routines.

Common types are read without narwhals, which takes longer over a column than a forest over a row.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_polars, get_pyarrow

from gpuforest._tables.columns import (
    Column,
    ColumnError,
    Kind,
    are_exact_floats,
    missing_column,
    read_array,
    read_distinct,
    read_objects,
    read_unlisted,
)
from gpuforest._tables.text import is_worth_listing

SHORT_ROWS = 64  # Python reads this many objects before a library's routine has started
FLOAT_DIGITS = 15  # float64 tells apart all decimals this short

TABLE_TYPES = {"pandas.DataFrame", "polars.DataFrame", "pyarrow.Table"}
_COLUMN_TYPES = {"pandas.Series", "polars.Series", "pyarrow.ChunkedArray"}


def library_type(data: Any) -> str:
    """The table or column type of one of the three libraries that `data` has. Else empty."""
    kind: Any = type(data)
    return _library_base(kind)


def number_values(series: Any) -> np.ndarray | None:
    """For a column of text or categories, small integers that are equal where the values are."""
    match library_type(series):
        case "pandas.Series" if series.dtype.name == "category":
            return np.asarray(series.array.codes)
        case "pandas.Series" if series.dtype.name in ("str", "string"):
            return np.asarray(series.array.factorize()[0])
        case "polars.Series" if _is_polars_text(series):
            return _read_polars_text(series).index
        case "pyarrow.ChunkedArray" if _is_arrow_text(series):
            return _code_arrow(series)[1]
    return None


def take_rows(series: Any, rows: np.ndarray) -> Any:
    """Some rows of a column, as its own library holds them."""
    kind = library_type(series)
    if kind == "polars.Series":
        return series.gather(rows)
    return (_widen_index(series) if kind == "pyarrow.ChunkedArray" else series).take(rows)


def is_sparse_numbers(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype" and dtype.kind in "biuf" and dtype.fill_value == 0


def read_numpy(values: np.ndarray) -> Column:
    """As `read_array`, for a column of X."""
    may_be_text = type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "OUT"
    if may_be_text and not is_worth_listing(len(values), values.__getitem__):
        return read_unlisted(values.astype(object, copy=False))
    return read_array(values)


def read_pandas(series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        values = series.to_numpy()
        if dtype.kind != "O" or not isinstance(values[0], str):
            return read_numpy(values)
    elif dtype.name == "category":
        return _read_categorical(series.array)
    elif is_sparse_numbers(dtype):
        return read_array(series.array.to_dense())
    elif type(dtype).__name__ == "ArrowDtype" or getattr(dtype, "storage", None) == "pyarrow":
        return read_arrow(series.array.__arrow_array__())
    elif dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # nullable numbers
        array = series.array
        if not array.isna().any():
            return read_array(array.to_numpy(dtype.numpy_dtype))
        floats = np.float32 if dtype.name in ("boolean", "Float32") else np.float64
        if are_exact_floats(values := array.to_numpy(floats, na_value=np.nan)):
            return read_array(values)
    if dtype.kind != "O":
        return _read_series(series)
    if len(series) <= SHORT_ROWS:
        return read_objects(series.tolist())
    array = series.array
    if is_worth_listing(len(array), lambda rows: np.asarray(array[rows], object)):
        return _read_coded_pandas(array)
    return read_unlisted(np.asarray(array, object))


def read_polars(series: Any) -> Column:
    if not _is_polars_text(series):
        return _read_series(series)
    if isinstance(series.dtype, get_polars().Enum):
        levels = read_distinct(series.dtype.categories.to_list())
        return _in_declared_order(levels, _polars_index(series.to_physical()))
    if not isinstance(series.dtype, get_polars().String):
        return replace(_read_polars_text(series), is_category=True)
    if is_worth_listing(len(series), lambda rows: series[rows].to_numpy()):
        return _read_polars_text(series)
    return read_unlisted(series.to_numpy(), series.is_null().to_numpy())


def read_arrow(series: Any) -> Column:
    if not _is_arrow_text(series) or series.null_count == len(series):
        return _read_series(series)
    is_category = get_pyarrow().types.is_dictionary(series.type)
    if is_category and series.type.ordered:
        levels, index = _code_arrow(series)
        return _in_declared_order(read_distinct(levels.to_pylist()), index)
    if is_category:
        return replace(_read_coded_arrow(series), is_category=True)

    def read(rows: Any) -> np.ndarray:
        return np.asarray(series[rows] if isinstance(rows, slice) else series.take(rows))

    if is_worth_listing(len(series), read):
        return _read_coded_arrow(series)
    return read_unlisted(np.asarray(series), np.asarray(series.is_null()))


@lru_cache(64)
def _library_base(kind: type) -> str:
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next((name for name in names if name in TABLE_TYPES | _COLUMN_TYPES), "")


def _is_polars_text(series: Any) -> bool:
    return type(series.dtype).__name__ in ("String", "Categorical", "Enum")


def _is_arrow_text(series: Any) -> bool:
    """Or categories of any type."""
    types, dtype = get_pyarrow().types, series.type
    return bool(
        types.is_dictionary(dtype) or types.is_string(dtype) or types.is_large_string(dtype)
    )


def _read_categorical(array: Any) -> Column:
    levels, index = array.categories, array.codes
    # A few rows need not pay for every level.
    if len(levels) > max(len(index), 4 * SHORT_ROWS) and not array.ordered:
        used = np.unique(index[index >= 0])
        levels, index = levels.take(used), np.where(index < 0, -1, used.searchsorted(index))
    if not len(levels):
        return replace(missing_column(len(index)), is_category=True)
    if levels.dtype.kind == "O":
        column = read_distinct(levels.tolist())
    elif isinstance(levels.dtype, np.dtype):
        column = read_array(levels.to_numpy())
    else:
        column = read_pandas(levels.to_series())
    return _in_declared_order(column, index) if array.ordered else column.look_up(index, True)


def _in_declared_order(levels: Column, index: np.ndarray) -> Column:
    return replace(levels.look_up(index, is_category=True), is_ordered=True)


def _read_series(native: Any) -> Column:
    series = nw.from_native(native, series_only=True)
    dtype, n_missing = series.dtype, series.null_count()
    if n_missing == len(series):  # its type is only the library's guess
        return missing_column(len(series))
    if dtype.is_nested():
        raise ColumnError(f"is nested: it has the type {dtype}. Give each part its own column.")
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
        if not (dtype.is_integer() and n_missing) or are_exact_floats(values):
            return read_array(values)
    if series.implementation.is_pandas():
        return _read_coded_pandas(native.array)
    if dtype in (nw.Object, nw.Unknown):
        return read_objects(series.to_list())
    return (_read_coded_polars if series.implementation.is_polars() else _read_coded_arrow)(native)


def _read_coded_pandas(array: Any) -> Column:
    """Read each distinct value once, as the next three do."""
    try:
        index, distinct = array.factorize()
    except TypeError:  # unhashable objects, which the next line names
        return read_objects(array.tolist())
    values = distinct.to_numpy(object)
    is_text = array.dtype.name in ("str", "string") and len(values)
    return (Column(Kind.TEXT, values) if is_text else read_distinct(values)).look_up(index)


def _read_coded_polars(series: Any) -> Column:
    if len(series) <= SHORT_ROWS:
        return read_objects(series.to_list())
    distinct = series.drop_nulls().unique()
    places = series.replace_strict(distinct, np.arange(len(distinct)), default=None)
    return read_distinct(distinct.to_list()).look_up(_polars_index(places))


def _read_polars_text(series: Any) -> Column:
    if len(series) <= 16 * SHORT_ROWS:  # each of polars' routines plans a query
        return read_objects(series.to_list())
    polars, distinct = get_polars(), series.unique().drop_nulls()
    if isinstance(series.dtype, polars.String):
        column, series = read_distinct(distinct.to_list()), series.cast(polars.Enum(distinct))
    else:
        codes = distinct.to_physical().to_numpy()
        places = np.full(int(codes.max(initial=0)) + 1, -1, np.int32)
        places[codes] = np.arange(len(codes))
        column = read_distinct(distinct.to_list()).look_up(places)
    return column.look_up(_polars_index(series.to_physical()))


def _polars_index(places: Any) -> np.ndarray:
    if places.null_count():
        places = places.cast(get_polars().Int32).fill_null(-1)
    return np.asarray(places.to_numpy())


def _read_coded_arrow(series: Any) -> Column:
    if len(series) <= SHORT_ROWS:
        return read_objects(series.to_pylist())
    distinct, index = _code_arrow(series)
    if str(distinct.type) in ("string", "large_string") and not distinct.null_count:
        return Column(Kind.TEXT, distinct.to_numpy(zero_copy_only=False), index)
    return read_distinct(distinct.to_pylist()).look_up(index)


def _code_arrow(series: Any) -> tuple[Any, np.ndarray]:
    """An Arrow array of the values, and each row's place in it, or -1 for a null."""
    arrow = get_pyarrow()
    coded = series if arrow.types.is_dictionary(series.type) else series.dictionary_encode()
    coded = coded.chunk(0) if coded.num_chunks == 1 else _widen_index(coded).combine_chunks()
    places = coded.indices
    if places.null_count or places.type == arrow.uint64():
        places = places.cast("int32").fill_null(-1)
    return coded.dictionary, places.to_numpy()


def _widen_index(series: Any) -> Any:
    """The categories of several Arrow chunks may together outnumber what their index holds."""
    arrow = get_pyarrow()
    if series.num_chunks < 2 or not arrow.types.is_dictionary(series.type):
        return series
    if any(chunk.dictionary.null_count for chunk in series.chunks):  # Arrow cannot unite these
        return series.cast(series.type.value_type).dictionary_encode()
    return series.cast(arrow.dictionary(arrow.int32(), series.type.value_type))
