"""The values at which partial dependence is found, as users write them and as trees read them."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._backends.sparse import SparseTable
from gpuforest._model.trees import Array
from gpuforest._tables import Schema, name_infinite_column, to_host
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import TEXTS, Column, Kind, are_exact_floats, is_wide
from gpuforest._tables.scales import PLAIN, Scale
from gpuforest._tables.sources import Source, open_table
from gpuforest.inspection._terms import as_times, column_name, named_levels


@dataclass(frozen=True, eq=False)
class Grid:
    position: int
    name: str
    values: np.ndarray  # the user's
    numbers: np.ndarray  # the trees', with NaN for missing
    is_levels: bool

    @classmethod
    def of_values(cls, schema: Schema, position: int, values: Any) -> "Grid":
        """Values are read as they would be in a table to predict."""
        name = column_name(schema, position)
        values = np.array(values, object) if isinstance(values, list | tuple) else to_host(values)
        if values.ndim != 1 or not len(values):
            raise ValueError(f"custom_values needs a list of one or more values for {name!r}.")
        are_flags = isinstance(values[0], bool | np.bool_)
        if values.dtype == object and not are_flags and all(isinstance(v, Real) for v in values):
            native = np.array(values.tolist())
            values = native if native.dtype.kind in "iu" or are_exact_floats(native) else values
        names, encoding = np.array([name], object), schema.encodings.get(position)
        alone = Schema(names, 1, {0: encoding} if encoding is not None else {}, schema.raw_integers)
        numbers = alone.read(replace(open_table(values[:, None]), names=names))[:, 0]
        if np.isinf(numbers).any():
            raise ValueError(f"custom_values holds infinity for {name!r}.")
        return cls(position, name, values, numbers, are_flags or isinstance(encoding, Levels))

    @classmethod
    def of_column(
        cls,
        schema: Schema,
        position: int,
        source: Source,
        table: Array,
        resolution: int,
        percentiles: tuple[float, float],
    ) -> "Grid":
        """The levels that occur, or numbers across their range, and then any missing value."""
        cells = table.column(position) if isinstance(table, SparseTable) else table[:, position]
        with name_infinite_column(schema.names):
            if np.isinf(cells).any():
                raise InfiniteValueError(position)
        encoding, column = schema.encodings.get(position, PLAIN), source.column(position)
        (filled,) = (cells == cells).nonzero()
        if isinstance(encoding, Levels):
            numbers, firsts = np.unique(cells[filled], return_index=True)
            names, levels = named_levels(encoding), zip(numbers, filled[firsts], strict=True)
            listed = [names[n] if n in names else _cell(column, row) for n, row in levels]
            values = np.array(listed, object if encoding.kind in TEXTS else None)
        else:
            chosen = _choose_numbers(np.sort(cells[filled]), resolution, percentiles)
            values = _decode(chosen, encoding, column.values.dtype)
        if len(filled) < len(cells):
            values = _with_missing(values)
        return cls.of_values(schema, position, values)


def _choose_numbers(
    ordered: np.ndarray, resolution: int, percentiles: tuple[float, float]
) -> list[Any]:
    """All if they are few. Else even steps between Cunnane's quantiles, as in scikit-learn."""
    if len(distinct := np.unique(ordered)) < resolution:
        return distinct.tolist()
    if is_wide(ordered):
        steps = _choose_numbers(
            (ordered - ordered[0]).view(np.uint64) * 1.0, resolution, percentiles
        )
        return [min(int(ordered[0]) + round(step), int(ordered[-1])) for step in steps]
    places = np.multiply(percentiles, len(ordered) + 0.2) - 0.6
    low, high = np.interp(places, np.arange(len(ordered)), ordered)
    if low == high:  # nearly all rows have one value
        low, high = float(ordered[0]), float(ordered[-1])
    return np.linspace(low, high, resolution).tolist()


def _decode(numbers: list[Any], scale: Scale, dtype: np.dtype) -> np.ndarray:
    """The distinct values nearest to `numbers` that a column of this dtype can hold."""
    if scale.kind == Kind.NUMBERS and dtype.kind not in "biu":
        return np.unique(np.array(numbers, dtype if dtype.kind == "f" else float) + scale.offset)
    counts = sorted({round(number) + scale.offset for number in numbers})
    if scale.kind != Kind.NUMBERS:
        return as_times(counts, scale.unit, scale.kind)
    return np.array(counts, bool if dtype.kind == "b" else None)


def _cell(column: Column, row: int) -> Any:
    value = column.values[row if column.index is None else column.index[row]]
    is_time = column.kind not in (Kind.NUMBERS, *TEXTS)
    return as_times([int(value)], column.tick, column.kind)[0] if is_time else value


def _with_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "mM":
        return np.append(values, np.array("NaT", values.dtype))
    if values.dtype.kind == "f":
        return np.append(values, values.dtype.type("nan"))
    is_exact = values.dtype.kind in "iu" and not is_wide(values)
    return np.append(values if is_exact else values.astype(object), np.nan)
