"""A user's X in any container, opened but not yet read."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, count
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse

from gpuforest._backends import get_backend
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.warn import warn_caller
from gpuforest._model.trees import Array
from gpuforest._tables.columns import (
    Column,
    ColumnError,
    ColumnTypeError,
    Warn,
    are_exact_floats,
    read_array,
    read_objects,
)
from gpuforest._tables.dlpack import as_array, device_of
from gpuforest._tables.frames import LONG_ROWS, Columns, frame_labels, native_frame, open_columns
from gpuforest._tables.series import library_type, read_numpy

MAX_THREADS = 8  # more do not copy any faster

Result = TypeVar("Result")
Labels = list[int | str]  # of columns that are not named by strings: integers, or how they print

_FORMS = '"from_dtype", None, or a list of column names, of positions or of booleans'


@dataclass(eq=False, slots=True)  # never changed, like a Column
class Source:
    """Either `block`, a table of numbers that a back end can take as it is, or columns."""

    shape: tuple[int, int]
    names: np.ndarray | None = None
    block: Array | None = None
    read_column: Callable[[int], Column] | None = None
    is_frame: bool = False
    is_mostly_sparse: bool = False  # of columns that are read one by one
    arrays: Sequence[np.ndarray | None] = ()  # columns of plain numbers need no `read_column`
    labels: Labels | None = None
    keys: Sequence[Any] = ()  # if the rows are dicts, whose columns have no order of their own
    row: Sequence[Any] = ()  # the cells, if there is one row and they are at hand

    @property
    def is_long(self) -> bool:
        return self.shape[0] >= LONG_ROWS

    def column(self, position: int) -> Column:
        """One column of a table on the host."""
        if self.arrays and (values := self.arrays[position]) is not None:
            return read_array(values)
        if self.read_column is not None:
            return self.read_column(position)
        block: Any = self.block
        is_sparse = isinstance(block, SparseTable)
        return read_array(block.column(position) if is_sparse else block[:, position])

    def take(self, rows: np.ndarray) -> "Source":
        block, shape = self.block, (len(rows), self.shape[1])
        if block is None:
            taken = replace(self, shape=shape, arrays=(), row=())
            return replace(taken, read_column=lambda j: self.column(j).take(rows))
        if isinstance(block, SparseTable):
            return replace(self, shape=shape, block=SparseTable(block.matrix[rows]))
        backend = get_backend(device_of(block) or "cpu")
        with backend.activate():
            return replace(self, shape=shape, block=backend.take(block, backend.asarray(rows)))

    def in_order(self, names: np.ndarray | None, labels: Labels | None) -> "Source":
        """Records with their columns in this order, if they have just these. Else itself."""
        if not self.keys:
            return self
        given, wanted = _headings(self.names, self.labels), _headings(names, labels)
        if given == wanted or set(given) != set(wanted):
            return self
        places = list(map(dict(zip(given, count())).__getitem__, wanted))
        return replace(
            self,
            names=names,
            labels=labels,
            keys=[self.keys[j] for j in places],
            row=self.row and [self.row[j] for j in places],
            read_column=lambda j: self.column(places[j]),
        )

    def map_columns(self, job: Callable[[int], Result], positions: Iterable[int]) -> list[Result]:
        """`job` for each position, on threads if the columns are long. Errors name the column."""

        def run(position: int) -> Result:
            try:
                return job(position)
            except ColumnError as error:
                kind = TypeError if isinstance(error, ColumnTypeError) else ValueError
                raise kind(f"Column {column_label(self.names, position)} of X {error}") from None

        with name_infinite_column(self.names):
            if not self.is_long:
                return list(map(run, positions))
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
                return list(pool.map(run, positions))


def open_table(X: Any) -> Source:
    """ValueError unless `X` is 2-D and not empty. It may be open already."""
    if isinstance(X, Source):
        return X
    if _are_records(X):
        return _open_records(X)
    if type(X) is np.ndarray or isinstance(X, np.ma.MaskedArray):
        return _open_array(X)
    if issparse(X):
        return _open_sparse(X)
    if isinstance(X, list | tuple):
        return _open_array(_read_rows(X))
    if (frame := native_frame(X)) is not None:
        return _open_frame(frame)
    if isinstance(X, Mapping):
        raise TypeError("X is a dict. Pass one row as [X], or make a data frame of its columns.")
    if library_type(X) == "pandas.Series":
        raise ValueError(
            "Expected a 2D array for X, got a Series. Reshape your data: select one row as "
            "frame.iloc[[0]], or one column as frame[[name]]."
        )
    array = as_array(X)
    if array.ndim == 0:
        raise TypeError(f"X must be an array, lists or a data frame, not {type(X).__name__}.")
    return _open_array(array)


def labels_differ(first: Labels | None, second: Labels | None) -> bool:
    """The labels 0, 1, 2, ... are what pandas gives where there are none, so only a swap counts."""
    if first is None or second is None or first == second:
        return False
    are_named = all(labels != list(range(len(labels))) for labels in (first, second))
    return are_named or set(first) == set(second)


def remember_columns(estimator: Any, n_features: int, names: np.ndarray | None) -> None:
    """Set scikit-learn's `n_features_in_`, and set or remove `feature_names_in_`."""
    estimator.n_features_in_ = n_features
    if names is not None:
        estimator.feature_names_in_ = names
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_


def column_label(names: np.ndarray | None, position: int) -> str:
    return str(position) if names is None else repr(str(names[position]))


@contextmanager
def column_warnings(names: np.ndarray | None) -> Iterator[Callable[[int], Warn]]:
    """Gives each column's `Warn`, which threads may call. The warnings come at the end."""
    notes: list[tuple[int, str]] = []
    yield lambda position: lambda note: notes.append((position, note))
    for position, note in sorted(notes):
        warn_caller(f"Column {column_label(names, position)} of X {note}")


@contextmanager
def name_infinite_column(names: np.ndarray | None) -> Iterator[None]:
    """Turn an InfiniteValueError into an error for the user."""
    try:
        yield
    except InfiniteValueError as error:
        label = column_label(names, error.column)
        raise ValueError(f"X contains infinity in column {label}.") from None


def _open_array(X: Array) -> Source:
    if X.dtype.names is not None and X.ndim == 1:
        fields = X.dtype.names
        shape = _checked_shape((len(X), len(fields)))
        return Source(shape, _as_names(fields), read_column=lambda j: read_numpy(X[fields[j]]))
    shape, dtype = _checked_shape(X.shape), X.dtype
    _refuse_complex(dtype)  # here, since a GPU array's columns are never read one by one
    if isinstance(X, np.ma.MaskedArray) and (dtype.kind == "f" or not np.ma.is_masked(X)):
        X = np.asarray(X.filled(np.nan) if dtype.kind == "f" else X)
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or isinstance(X, np.ma.MaskedArray):
        row = X[0].tolist() if len(X) == 1 and dtype.kind in "OU" else ()
        return Source(shape, read_column=lambda j: read_numpy(X[:, j]), row=row)
    return Source(shape, block=X if dtype.isnative else X.astype(dtype.newbyteorder("=")))


def _open_sparse(X: Any) -> Source:
    shape = _checked_shape(X.shape)
    _refuse_complex(X.dtype)
    if X.dtype.itemsize > 8:
        raise ValueError(f"A sparse X cannot have dtype {X.dtype}. Convert it to float64.")
    return Source(shape, block=SparseTable(X))


def _refuse_complex(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {dtype}.")


def _open_frame(frame: Any) -> Source:
    labels = frame_labels(frame)
    shape, names = _checked_shape(frame.shape), _as_names(labels)
    others = None if names is not None else _as_labels(labels)
    if isinstance(opened := open_columns(frame), Columns):
        arrays, read, is_sparse, row = opened
        return Source(shape, names, None, read, True, is_sparse, arrays, others, row=row)
    block = opened if isinstance(opened, np.ndarray) else _open_sparse(opened).block
    return Source(shape, names, block, is_frame=True, labels=others)


def _are_records(X: Any) -> bool:
    """Whether `X` lists its rows as dicts."""
    is_list = isinstance(X, list | tuple) or (type(X) is np.ndarray and X.ndim == 1)
    return is_list and len(X) > 0 and isinstance(X[0], Mapping)


def _open_records(rows: Sequence[Mapping[Any, Any]]) -> Source:
    """A key that a row lacks is a missing value."""
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        raise TypeError("Some rows of X are dicts and some are not.")
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    shape, names = _checked_shape((len(rows), len(keys))), _as_names(keys)
    return Source(
        shape,
        names,
        read_column=lambda j: read_objects(list(map(methodcaller("get", keys[j]), rows))),
        labels=None if names is not None else _as_labels(keys),
        keys=keys,
        row=list(rows[0].values()) if len(rows) == 1 else (),
    )


def _read_rows(rows: Sequence[Any]) -> np.ndarray:
    """Lists of rows as an array of numbers if that is exact, and else of their objects."""
    try:
        array = np.asarray(rows)
    except ValueError:
        if len(set(map(len, filter(lambda row: hasattr(row, "__len__"), rows)))) > 1:
            raise ValueError("The rows of X must all have the same length.") from None
        return np.array(rows, object)  # a cell is nested
    kind = array.dtype.kind
    if kind in "biuO" or are_exact_floats(array):
        return array
    if kind in "mM" and array.ndim == 2:  # an array of objects would turn nanoseconds into ints
        rows = list(map(list, rows))
    return np.array(rows, object)


def _as_names(labels: Sequence[Any]) -> np.ndarray | None:
    is_text = {issubclass(kind, str) for kind in set(map(type, labels))}
    if len(is_text) > 1:
        raise TypeError(
            "Some of X's column names are strings and some are not. "
            "Convert them all, as in X.columns = X.columns.astype(str)."
        )
    return np.array(labels, object) if True in is_text else None


def _as_labels(labels: list[Any]) -> Labels:
    return labels if set(map(type, labels)) == {int} else list(map(_as_label, labels))


def _as_label(label: Any) -> int | str:
    """What a model file can hold, and is equal where the labels are."""
    if isinstance(label, tuple):
        return f"({', '.join(str(_as_label(part)) for part in label)})"
    is_number = isinstance(label, int | float | np.integer | np.floating)
    return int(label) if is_number and float(label).is_integer() else str(label)


def _headings(names: np.ndarray | None, labels: Labels | None) -> list[Any]:
    return labels or [] if names is None else names.tolist()


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, int]:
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
    return shape[0], shape[1]


def chosen_columns(choice: Any, names: np.ndarray | None, n_features: int) -> set[int] | None:
    """The positions of the columns that the user calls categorical; None for "from_dtype"."""
    if isinstance(choice, str) and choice == "from_dtype":
        return None
    is_list = np.iterable(choice) and not isinstance(choice, str | dict)
    entries: list[Any] = list(choice) if is_list else [None]  # which is of no form below
    if choice is None or not entries:
        return set()
    if all(isinstance(entry, str) for entry in entries):
        return _by_name(entries, names)
    if all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(entries)} entries, "
                f"but X has {n_features} columns."
            )
        return set(np.flatnonzero(entries).tolist())
    if not all(isinstance(e, int | np.integer) and not isinstance(e, bool) for e in entries):
        raise ValueError(f"categorical_features must be {_FORMS}, not {choice!r}.")
    if outside := [int(entry) for entry in entries if not 0 <= entry < n_features]:
        raise ValueError(
            f"categorical_features holds the positions {outside}, "
            f"but those of X go from 0 to {n_features - 1}."
        )
    return set(map(int, entries))


def _by_name(entries: list[str], names: np.ndarray | None) -> set[int]:
    if names is None:
        raise ValueError("categorical_features holds names, but X has none. Give positions.")
    positions = {name: position for position, name in enumerate(names)}
    if unknown := [str(entry) for entry in entries if entry not in positions]:
        raise ValueError(f"categorical_features names {unknown}, which X does not have.")
    return {positions[entry] for entry in entries}
