"""New rows of a table whose columns differ, made column by column in each one's own type.

A new cell is a copy of the nearer parent's, unless both parents hold numbers or times there,
or the plan names a donor. Noise moves the same cells that would be interpolated.
"""

from decimal import Decimal
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest._backends.protocol import Interpolations
from gpuforest._tables.columns import TEXTS, TICKS, Column, Kind
from gpuforest._tables.frames import Frame
from gpuforest._tables.scales import in_units
from gpuforest._tables.text import parse
from gpuforest.sampling._input import Input
from gpuforest.sampling._plan import Plan, nearer_parents

_UNIT_NAMES = {tick: name for name, tick in TICKS.items()}
_INTERPOLATED_KINDS = "iufmM"  # of NumPy's and pandas' dtypes


class Cells(NamedTuple):
    """The cells of a column that are no copies."""

    rows: np.ndarray  # in the output
    values: np.ndarray  # numbers, NumPy's times in UTC, or text that spells either


def interpolate_array(X: np.ndarray, interpolator: "Interpolator") -> np.ndarray:
    """An array of objects, of times or with fields, followed by its new rows."""
    out = X[interpolator.sources]
    for position in range(len(X.dtype.names) if X.dtype.names else X.shape[1]):
        column = out[X.dtype.names[position]] if X.dtype.names else out[:, position]
        if position in interpolator.donated:
            column[:] = column[interpolator.donated[position]]
        if cells := interpolator.interpolate(position, _kind(column)):
            column[cells.rows] = cells.values
    return out


def interpolate_frame(frame: Frame, interpolator: "Interpolator") -> Any:
    """A native frame followed by its new rows."""
    if frame.implementation.is_pandas():
        return _interpolate_pandas(frame, interpolator)
    columns: list[Any] = []
    for position, series in enumerate(frame.iter_columns()):
        part: Any = series.to_frame()
        dtype = series.dtype
        is_time = dtype in (nw.Datetime, nw.Date, nw.Duration)
        kind = "M" if is_time else "i" if dtype.is_integer() else "f" if dtype.is_float() else ""
        if cells := interpolator.interpolate(position, "T" if dtype == nw.String else kind):
            added: Any = nw.from_dict({series.name: cells.values}, backend=frame.implementation)
            if frame.implementation.is_pyarrow():  # Narwhals' types are coarser than Arrow's
                added = nw.from_native(added.to_native().cast(part.to_native().schema))
            else:
                added = added.select(added[series.name].cast(dtype))
            part = nw.concat([part, added])
        columns.append(part[interpolator.places(position, cells)])
    return nw.concat(columns, how="horizontal").to_native()


class Interpolator:
    def __init__(self, given: Input, plan: Plan) -> None:
        parents = plan.parents(given.backend)
        self._given, self._parents, self._n_rows = given, parents, given.source.shape[0]
        self._nearer, self._plan = nearer_parents(parents), plan
        self.sources = np.concatenate([np.arange(self._n_rows), self._nearer])  # if all are copies
        self.donated: dict[int, np.ndarray] = {}  # the sources of the columns that have donors
        start = self._n_rows
        for synthetic in plan.synthetic_rows:
            for position, donors in synthetic.donors.items():
                sources = self.donated.setdefault(position, self.sources.copy())
                sources[start : start + len(synthetic)] = donors
            start += len(synthetic)
        # Only the rows that are parents go to the device.
        is_parent = np.zeros(self._n_rows, bool)
        is_parent[parents.firsts] = is_parent[parents.seconds] = True
        self._used, places = np.flatnonzero(is_parent), np.cumsum(is_parent) - 1
        parts = (places[parents.firsts], places[parents.seconds], parents.steps)
        self._interpolations = Interpolations(*map(given.backend.asarray, parts))

    def interpolate(self, position: int, kind: str) -> Cells | None:
        """`kind` is NumPy's letter for the column's dtype, or "" if it can only be copied."""
        given, parents = self._given, self._parents
        is_categorical = given.is_categorical is not None and given.is_categorical[position]
        if not kind or is_categorical or not len(self._used):
            return None
        column = given.source.column(position)
        is_text = column.kind == Kind.TEXT
        if column.kind in TEXTS:
            column = parse(column, lambda _: None)  # reading X has warned already
            kind = "M" if column.kind in (Kind.DATES, Kind.INSTANTS) else "O"
        values, unit = column.values, None
        if column.kind != Kind.NUMBERS:
            if kind not in "mM":
                return None
            unit = given.scales[position].unit  # whole days stay whole days
            values = in_units(values, column.tick, unit)[0]
        if values.dtype.kind == "O":
            return None
        if column.index is None:
            is_missing = np.isnan(values)
        else:
            values = values[column.index]
            is_missing = (column.index < 0) | np.isnan(values)

        ends = values[self._used, None].astype(np.float64 if values.itemsize > 8 else values.dtype)
        interpolated = np.empty((len(parents.steps), 1), ends.dtype)
        given.backend.interpolate_rows(
            given.backend.asarray(ends), self._interpolations, interpolated
        )
        self._add_noise(interpolated[:, 0], position, values, is_missing)
        if kind in "iu" and interpolated.dtype.kind == "f":  # integers with gaps are read as floats
            known = values[~is_missing]
            interpolated = np.rint(interpolated).clip(
                known.min(initial=np.inf), known.max(initial=-np.inf)
            )
        is_new = np.ones(len(interpolated), bool)
        if kind != "f" or values.itemsize > 8:  # else a copy would be no more exact
            is_new = interpolated[:, 0] != values[self._nearer]
        if is_missing.any():
            is_new &= ~(is_missing[parents.firsts] | is_missing[parents.seconds])
        rows = np.flatnonzero(is_new)
        found = interpolated[rows, 0]
        found = _as_times(found, unit, column) if unit else found
        return Cells(self._n_rows + rows, _as_text(found, unit, column) if is_text else found)

    def _add_noise(
        self, cells: np.ndarray, position: int, column: np.ndarray, is_missing: np.ndarray
    ) -> None:
        """Move a column's new cells, in place."""
        start = 0
        for synthetic in self._plan.synthetic_rows:
            own, start = cells[start : start + len(synthetic)], start + len(synthetic)
            if synthetic.noise is not None:
                members = column[synthetic.members[~is_missing[synthetic.members]]]
                own[:] = synthetic.noise.move(own, position, members, column[~is_missing])

    def places(self, position: int, cells: Cells | None) -> np.ndarray | slice:
        """Where each output cell lies in a column that is followed by `cells.values`."""
        if cells is None:
            return self.donated.get(position, self.sources)
        if len(cells.rows) == len(self._nearer):
            return slice(None)
        places = self.sources.copy()
        places[cells.rows] = self._n_rows + np.arange(len(cells.rows))
        return places


def _interpolate_pandas(frame: Frame, interpolator: Interpolator) -> Any:
    pandas, native, columns = nw.get_native_namespace(frame), frame.to_native(), []
    for position, (_, series) in enumerate(native.items()):
        if cells := interpolator.interpolate(position, _kind(series)):
            added = pandas.Series(cells.values)
            if getattr(getattr(series.dtype, "pyarrow_dtype", series.dtype), "tz", None):
                added = added.dt.tz_localize("UTC")
            series = pandas.concat([series, added.astype(series.dtype)], ignore_index=True)
        columns.append(series.iloc[interpolator.places(position, cells)].reset_index(drop=True))
    return pandas.concat(columns, axis=1).set_axis(native.columns, axis=1)


def _as_times(counts: np.ndarray, unit: int, column: Column) -> np.ndarray:
    """Counts of a unit as NumPy's times, in the resolution that the column's library gave."""
    letter = "m" if column.kind == Kind.DURATIONS else "M"
    times = counts.view(f"{letter}8[{_UNIT_NAMES[unit]}]")
    return (
        times.astype(f"{letter}8[{_UNIT_NAMES[min(unit, column.tick)]}]")
        if column.tick in _UNIT_NAMES
        else times
    )


def _as_text(values: np.ndarray, unit: int | None, column: Column) -> np.ndarray:
    if column.kind == Kind.INSTANTS:
        return np.datetime_as_string(values, timezone="UTC")
    return (values.astype("M8[D]") if unit == TICKS["D"] else values).astype(str)


def _kind(column: Any) -> str:
    """Text can hold a new value unless its width is fixed, and so can plain objects."""
    if str(column.dtype).lower().startswith(("str", "large_string")):
        return "T"
    if column.dtype == np.object_:
        return "" if Decimal in set(map(type, np.asarray(column))) else "O"
    return str(column.dtype.kind) if column.dtype.kind in _INTERPOLATED_KINDS else ""
