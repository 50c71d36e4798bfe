"""The way back: from a column's numbers to cells, and from those into the user's container."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import TEXTS, TICKS
from gpuforest._tables.dlpack import device_of, to_device, to_host
from gpuforest._tables.frames import as_frame
from gpuforest._tables.scales import Scale
from gpuforest._tables.schema import Encoding
from gpuforest._tables.sources import Source, column_label
from gpuforest._tables.spelling import numbers_in

MOST_EXAMPLES = 1024  # of a column whose values have an order, but cannot be computed

_EPOCH = dt.datetime(1970, 1, 1)


class Form(StrEnum):
    """How a column's cells are made."""

    FLOAT = "float"
    WHOLE = "whole"
    DATE = "date"
    DATETIME = "datetime"
    INSTANT = "instant"
    DURATION = "duration"
    EXAMPLE = "example"  # copied from the fit: levels, booleans, decimals, text that spells numbers


_STARTS: dict[Form, Any] = {
    Form.DATE: _EPOCH.date(),
    Form.DATETIME: _EPOCH,
    Form.INSTANT: _EPOCH.replace(tzinfo=dt.UTC),
    Form.DURATION: dt.timedelta(0),
}
# What stands for the cells of a frame's column that has a type, but only blanks.
_SPECIMENS = {nw.Boolean: False, nw.Time: dt.time(), nw.Date: _EPOCH.date(), nw.Datetime: _EPOCH}


@dataclass(frozen=True, eq=False)
class Decoder:
    """Undoes a column's encoding."""

    form: Form
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0))  # rising, of the `examples`
    examples: Sequence[Any] = ()

    def decode(self, numbers: np.ndarray, encoding: Encoding) -> np.ndarray:
        """float64, or Python objects. Times keep the column's unit, so whole days stay whole."""
        if self.form == Form.EXAMPLE:
            return np.fromiter(self.examples, object)[self.nearest(numbers)]
        assert isinstance(encoding, Scale)
        if self.form == Form.FLOAT:
            return numbers.astype(np.float64) + float(encoding.offset)
        cells: Iterable[Any] = (int(n) + encoding.offset for n in np.rint(numbers).tolist())
        if self.form != Form.WHOLE:
            ticks = (count * encoding.unit // TICKS["us"] for count in cells)
            cells = (_STARTS[self.form] + dt.timedelta(microseconds=count) for count in ticks)
        return np.fromiter(cells, object)

    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        """Places among the examples."""
        return (self.numbers[:-1] / 2 + self.numbers[1:] / 2).searchsorted(numbers)


class Patch(NamedTuple):
    """The new cells of one column."""

    position: int
    rows: np.ndarray
    cells: np.ndarray


def learn_decoder(
    X: Any, source: Source, position: int, encoding: Encoding, rows: np.ndarray, numbers: np.ndarray
) -> Decoder:
    """From the `rows` of a training column that hold these `numbers`. `source` is `X`, opened."""
    if isinstance(encoding, Scale) and source.block is not None:
        forms = {"f": Form.FLOAT, "b": None}
        if form := forms.get(source.block.dtype.kind, Form.WHOLE):
            return Decoder(form)
    elif isinstance(encoding, Scale):
        column, spaced = source.column(position), rows[:: len(rows) // MOST_EXAMPLES + 1]
        found = set(map(_form_of, _read_cells(X, source, position, spaced)))
        found = {Form.FLOAT} if found == {Form.FLOAT, Form.WHOLE} else found
        form = found.pop() if len(found) == 1 else Form.EXAMPLE
        if form != Form.EXAMPLE and not (column.kind in TEXTS or column.is_category):
            return Decoder(form)
    if isinstance(encoding, Levels) or len(np.unique(numbers)) <= MOST_EXAMPLES:
        chosen = np.arange(len(rows))
    else:
        chosen = numbers.argsort()[np.linspace(0, len(rows) - 1, MOST_EXAMPLES).astype(np.intp)]
    cells = _read_cells(X, source, position, rows[chosen])
    pairs = Counter(zip(numbers[chosen].tolist(), cells, strict=True))
    spellings = dict(pair for pair, _ in reversed(pairs.most_common()))  # the commonest stays
    distinct = sorted(spellings)
    return Decoder(Form.EXAMPLE, np.array(distinct), [spellings[number] for number in distinct])


def make_patch(
    X: Any,
    source: Source,
    position: int,
    is_blank: np.ndarray,
    numbers: np.ndarray,
    decoder: Decoder,
    encoding: Encoding,
) -> Patch:
    """The blanks' `numbers` as cells. What the fit had as text takes the type that `X` has."""
    cells = decoder.decode(numbers, encoding)
    patch = Patch(position, np.flatnonzero(is_blank), cells)
    if not isinstance(cells[0], str) or (like := _specimen(X, source, position, is_blank)) is None:
        return patch
    if isinstance(encoding, Scale):
        numbers = decoder.numbers[decoder.nearest(numbers)]
        if isinstance(like, bool):
            return patch._replace(cells=numbers.astype(bool).astype(object))
        if isinstance(like, dt.time):
            times = Decoder(Form.DATETIME).decode(numbers, encoding)
            return patch._replace(cells=np.fromiter(map(dt.datetime.time, times), object))
        is_fraction = isinstance(like, int) and (numbers % 1).any()  # lists may hold both kinds
        if (form := Form.FLOAT if is_fraction else _form_of(like)) != Form.EXAMPLE:
            return patch._replace(cells=Decoder(form).decode(numbers, encoding))
    elif source.is_frame and _dtype_of(X, position).is_numeric():
        texts = {cell for cell in cells if isinstance(cell, str)}
        if words := texts - numbers_in(list(texts)).keys():
            raise ValueError(
                f"Column {column_label(source.names, position)} of X has a type for numbers, but "
                f"a blank in it is to be filled with {min(words)!r}. Read it as text."
            )
    return patch


def fill(X: Any, source: Source, patches: list[Patch]) -> Any:
    """A copy of `X` with these cells. Lists of rows become an array."""
    if source.keys:
        records = list(map(dict, X))
        for position, rows, cells in patches:
            for row, cell in zip(rows.tolist(), cells.tolist(), strict=True):
                records[row][source.keys[position]] = cell
        return records
    if source.is_frame:
        return _fill_frame(X, patches)
    if issparse(X):
        matrix = X.tocsc(copy=True)
        matrix.sum_duplicates()
        for position, rows, cells in patches:  # a missing cell is an entry, which holds NaN
            start, stop = matrix.indptr[position : position + 2]
            matrix.data[start + matrix.indices[start:stop].searchsorted(rows)] = cells
        return matrix.asformat(X.format)
    array = _as_array(X, source).copy()
    if any(_is_text(patch.cells) for patch in patches) and not array.dtype.names:
        array = array.astype(object) if array.dtype.kind in "fSU" else array
    for position, rows, cells in patches:
        column = _column_of(array, position)
        column[rows] = (
            np.rint(cells) if column.dtype.kind in "biu" and cells.dtype == float else cells
        )
    return to_device(array, device_of(X))


def _specimen(X: Any, source: Source, position: int, is_blank: np.ndarray) -> Any:
    """A cell of the column's type. None if that is text, or if the column has no type."""
    if is_blank.all():
        return _SPECIMENS.get(type(_dtype_of(X, position))) if source.is_frame else None
    if source.column(position).kind in TEXTS:
        return None
    return _read_cells(X, source, position, is_blank.argmin(0, keepdims=True))[0]


def _dtype_of(X: Any, position: int) -> Any:
    frame: Any = as_frame(X)
    return frame[:, position].dtype


def _form_of(cell: Any) -> Form:
    match cell:
        case bool():
            return Form.EXAMPLE
        case int():
            return Form.WHOLE
        case float() | np.floating():
            return Form.FLOAT
        case dt.datetime():
            return Form.DATETIME if cell.tzinfo is None else Form.INSTANT
        case dt.date():
            return Form.DATE
        case dt.timedelta():
            return Form.DURATION
    return Form.EXAMPLE


def _read_cells(X: Any, source: Source, position: int, rows: np.ndarray) -> list[Any]:
    """As Python's objects."""
    if source.keys:
        cells = [X[row][source.keys[position]] for row in rows.tolist()]
    elif source.is_frame and (frame := as_frame(X)) is not None:
        cells = np.fromiter(frame[:, position].to_list(), object)[rows].tolist()
    elif issparse(X):
        cells = source.column(position).values[rows].tolist()
    else:
        cells = list(_column_of(_as_array(X, source), position)[rows])
    return [_as_python(cell) if isinstance(cell, np.generic) else cell for cell in cells]


def _as_python(cell: np.generic) -> Any:
    is_fine = cell.dtype.kind in "mM" and type(cell.item()) is int  # as nanoseconds are
    return (cell.astype(f"{cell.dtype.kind}8[us]") if is_fine else cell).item()


def _as_array(X: Any, source: Source) -> np.ndarray:
    if isinstance(X, list | tuple):
        return np.array(X, object) if source.block is None else source.block
    return X if isinstance(X, np.ma.MaskedArray) else to_host(X)


def _column_of(array: np.ndarray, position: int) -> np.ndarray:
    return array[array.dtype.names[position]] if array.dtype.names else array[:, position]


def _is_text(cells: np.ndarray) -> bool:
    """Or anything else that a column of floats cannot hold."""
    return not isinstance(cells[0], int | float)


def convert_frame(X: Any, library: str) -> Any:
    """A frame of any library as one of "pandas" or "polars", with its columns' types."""
    frame: Any = as_frame(X)
    return frame.to_pandas() if library == "pandas" else frame.to_polars()


def _fill_frame(X: Any, patches: list[Patch]) -> Any:
    frame: Any = as_frame(X)
    native = frame.to_native()
    if frame.implementation.is_pandas():
        native = native.copy()
        for patch in patches:
            native.isetitem(patch.position, _fill_pandas(native.iloc[:, patch.position], patch))
        return native if isinstance(native, type(X)) else type(X)(native)
    if frame.implementation.is_polars():
        return native.with_columns(_fill_polars(native[:, p.position], p) for p in patches)
    columns, fields, arrow = list(X.columns), list(X.schema), nw.get_native_namespace(frame)
    for patch in patches:
        columns[patch.position] = filled = _fill_arrow(native.column(patch.position), patch)
        fields[patch.position] = fields[patch.position].with_type(filled.type)
    return X.from_arrays(columns, schema=arrow.schema(fields, X.schema.metadata))


def _fill_pandas(series: Any, patch: Patch) -> Any:
    pandas, cells, dtype = import_module("pandas"), patch.cells, series.dtype
    if isinstance(dtype, pandas.ArrowDtype):  # pandas would lose the order of a dictionary
        cells = _fill_arrow(series.array.__arrow_array__(), patch)
        return pandas.Series(pandas.arrays.ArrowExtensionArray(cells), series.index)
    if isinstance(dtype, pandas.CategoricalDtype):
        new = [cell for cell in dict.fromkeys(cells) if cell not in dtype.categories]
        dtype = (series := series.cat.add_categories(new) if new else series).dtype
    elif dtype.kind == "f" and len(cells) == len(series) and _is_text(cells):
        return pandas.Series(cells.tolist(), series.index)  # blanks alone have no type of their own
    elif dtype.kind in "biu" and cells.dtype == float:
        cells = np.rint(cells)
    if isinstance(dtype, pandas.SparseDtype):
        return _fill_pandas(series.sparse.to_dense(), patch).astype(dtype)
    filled = series.copy()
    filled.iloc[patch.rows] = pandas.Series(cells, dtype=cells.dtype).astype(dtype).array
    return filled


def _fill_polars(series: Any, patch: Patch) -> Any:
    polars = import_module("polars")
    added = polars.Series(series.name, patch.cells.tolist(), strict=False)
    is_untyped = series.dtype.is_float() and _is_text(patch.cells)
    if len(added) == len(series) and (is_untyped or series.dtype == polars.Null):
        return added
    added = added.round() if series.dtype.is_integer() and added.dtype.is_float() else added
    return polars.concat([series, added.cast(series.dtype)])[_places(len(series), patch)]


def _fill_arrow(column: Any, patch: Patch) -> Any:
    arrow, dtype, cells = import_module("pyarrow"), column.type, patch.cells
    cells = np.rint(cells) if arrow.types.is_integer(dtype) and cells.dtype == float else cells
    is_unsigned = type(cells[0]) is int and max(cells) >= 2**63  # Arrow infers only int64
    added = arrow.array(cells.tolist(), arrow.uint64() if is_unsigned else None)
    is_untyped = arrow.types.is_floating(dtype) and _is_text(cells)
    if len(cells) == len(column) and (is_untyped or arrow.types.is_null(dtype)):
        return added
    if arrow.types.is_dictionary(dtype):
        added = added.cast(dtype.value_type).dictionary_encode()
    # Arrow cannot take rows from views of text.
    views = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    plain = views.get(str(dtype), dtype)
    joined = arrow.concat_arrays([*column.cast(plain).chunks, added.cast(plain, safe=False)])
    return joined.take(_places(len(column), patch)).cast(dtype)


def _places(n_rows: int, patch: Patch) -> np.ndarray:
    """Where each cell lies in a column that is followed by the new cells."""
    places = np.arange(n_rows)
    places[patch.rows] = n_rows + np.arange(len(patch.rows))
    return places
