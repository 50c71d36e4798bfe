"""From a user's X to one numeric 2-D array that holds every value exactly.

A numeric array passes through unread: the back ends look for inf as they work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._tables.dlpack import as_array
from gpuforest._trees.nodes import Array

_NOT_NUMERIC = "Only numbers are supported: encode text, categories and dates as numbers first."


def as_table(X: Any) -> Array:
    """A 2-D, non-empty, numeric array, on the host or on the GPU that held `X`."""
    return read_table(X)[0]


def read_table(X: Any, time_dtype: np.dtype | None = None) -> tuple[Array, np.dtype | None]:
    """`as_table(X)`, and the dtype that its numbers count in if `X` holds dates or durations.

    These count in `time_dtype` where that is of their kind.
    """
    if type(X) is np.ndarray:
        array = X
    elif issparse(X):
        raise TypeError("X is sparse, and sparse input is not supported. Pass X.toarray().")
    elif (frame := _as_frame(X)) is not None:
        _check_shape(frame.shape)
        array = _read_frame(frame)
    elif isinstance(X, np.ma.MaskedArray):
        array = _with_nan(_read_numbers(X.filled(0), "X"), np.ma.getmaskarray(X), "X")
    elif isinstance(X, list | tuple):
        array = _read_lists(X, "X")
    else:
        array = as_array(X)
        if array.ndim == 0:
            raise TypeError(f"X must be an array, lists or a data frame, not {type(X).__name__}.")
    _check_shape(array.shape)
    if array.dtype.kind in "mM":
        return _read_times(array, time_dtype)
    return _read_numbers(array, "X"), None


def column_names(X: Any) -> np.ndarray | None:
    """The names of a data frame's columns, if they are strings."""
    if type(X) is np.ndarray or (frame := _as_frame(X)) is None:
        return None
    is_text = {isinstance(name, str) for name in frame.columns}
    if len(is_text) > 1:
        raise TypeError(
            "Some of X's column names are strings and some are not. "
            "Convert them all, as in X.columns = X.columns.astype(str)."
        )
    return np.array(frame.columns, object) if True in is_text else None


@contextmanager
def name_infinite_column(names: np.ndarray | None) -> Iterator[None]:
    """Turn a back end's InfiniteValueError into an error for the user."""
    try:
        yield
    except InfiniteValueError as error:
        column = error.column if names is None else repr(str(names[error.column]))
        raise ValueError(f"X contains infinity in column {column}.") from None


def _as_frame(X: Any) -> nw.DataFrame[Any] | None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array for X, got shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if 0 in shape:
        raise ValueError(
            f"X is empty: found 0 {'feature' if shape[0] else 'sample'}(s) (shape={shape}) "
            "while a minimum of 1 is required."
        )


def _read_numbers(array: Array, what: str) -> Array:
    """`array` in a native boolean, integer or float dtype of at most 64 bits."""
    if array.dtype.kind == "O":
        array = _read_lists(array.tolist(), what)
    dtype = array.dtype
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} has dtype {dtype}.")
    if dtype.kind not in "biuf":
        held = "text" if dtype.kind in "SUT" else f"values of dtype {dtype}"
        raise ValueError(f"{what} holds {held}. {_NOT_NUMERIC}")
    if dtype.itemsize > 8:
        return _exact_floats(array, what)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def _read_lists(values: Any, what: str) -> np.ndarray:
    """Nested lists as an array. None is a missing value."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {what} must all have the same length.") from error
    if array.dtype.kind == "O":
        if any(issubclass(kind, str | bytes) for kind in set(map(type, array.flat))):
            raise ValueError(f"{what} holds text. {_NOT_NUMERIC}")
        array = array.astype(np.float64)
    if array.dtype == np.float64 and (large := np.abs(array) >= 2**53).any():
        given = np.array(values, object)[large]
        if any(isinstance(v, int | np.integer) and int(v) != float(v) for v in given):
            raise _inexact(what)
    return array


def _read_frame(frame: nw.DataFrame[Any]) -> np.ndarray:
    dtypes = set(frame.schema.values())
    if len(dtypes) == 1 and ((dtype := dtypes.pop()).is_float() or dtype.is_integer()):
        array = frame.to_numpy()  # a view, where the frame is one block
        if array.dtype.kind in ("f" if dtype.is_float() else "iu"):
            return array
    columns = {f"Column {c.name!r} of X": c for c in frame.iter_columns()}
    arrays = {what: _read_column(column, what) for what, column in columns.items()}
    common = np.result_type(*{array.dtype for array in arrays.values()})
    exact = [_exact_floats(a, what) if common == np.float64 else a for what, a in arrays.items()]
    return np.stack(exact, dtype=common).T


def _read_column(column: Any, what: str) -> np.ndarray:
    dtype, missing = column.dtype, column.is_null().to_numpy()
    if missing.all():  # its type is only the library's guess
        return np.full(len(column), np.nan, np.float32)
    if dtype in (nw.String, nw.Categorical, nw.Enum) or dtype.is_temporal() or dtype.is_nested():
        raise ValueError(f"{what} has the type {dtype}. {_NOT_NUMERIC}")
    if not missing.any():
        return np.asarray(_read_numbers(column.to_numpy(), what))
    present = _read_numbers(column.drop_nulls().to_numpy(), what)
    values = np.zeros(len(column), present.dtype)
    values[~missing] = present
    return _with_nan(values, missing, what)


def _read_times(times: np.ndarray, dtype: np.dtype | None) -> tuple[np.ndarray, np.dtype]:
    missing = np.isnat(times)
    if dtype is None or dtype.kind != times.dtype.kind:
        dtype = times.dtype.newbyteorder("=")
    converted = times.astype(dtype, copy=False)
    if converted is not times and not np.array_equal(
        converted.astype(times.dtype), times, equal_nan=True
    ):
        raise ValueError(
            f"X holds {times.dtype} values that the fitted unit, {dtype}, cannot hold. "
            "Round them with X.astype, or fit in the finer unit."
        )
    return _with_nan(converted.view(np.int64), missing, "X"), dtype


def _with_nan(values: np.ndarray, missing: np.ndarray, what: str) -> np.ndarray:
    if not missing.any():
        return values
    floats = values if values.dtype.kind == "f" else _exact_floats(values, what)
    return np.where(missing, np.nan, floats)


def _exact_floats(values: np.ndarray, what: str) -> np.ndarray:
    """`values` as float64, which must not round them."""
    with np.errstate(invalid="ignore", over="ignore"):
        floats = values.astype(np.float64, copy=False)
        may_round = floats is not values and values.dtype.itemsize >= 8
        if may_round and not np.array_equal(floats.astype(values.dtype), values, equal_nan=True):
            raise _inexact(what)
    return floats


def _inexact(what: str) -> ValueError:
    return ValueError(
        f"{what} holds values that would lose precision in float64, the only dtype that suits "
        "the whole table. Subtract an offset or use a coarser unit, or convert them to float64 "
        "yourself."
    )
