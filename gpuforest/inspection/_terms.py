"""Columns and their values in the user's terms, from the numbers that trees read."""

import datetime as dt
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest._ensemble.base import BaseEnsemble, type_name
from gpuforest._ensemble.parameters import _is_count
from gpuforest._tables import Schema
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import TEXTS, TICKS, Kind
from gpuforest.forest import from_sklearn


def as_ensemble(forest: Any) -> BaseEnsemble:
    """A model of ours as it is, and a forest of scikit-learn's converted."""
    if isinstance(forest, BaseEnsemble):
        return forest
    if not hasattr(forest, "bootstrap"):
        raise TypeError(
            "forest must be a model of gpuforest, or scikit-learn's random forest or extra-trees, "
            f"not {type_name(forest)}."
        )
    return from_sklearn(forest)


def column_name(schema: Schema, position: int) -> str:
    """Where the table had no names, they are "x0", "x1" and so on."""
    return f"x{position}" if schema.names is None else str(schema.names[position])


def column_names(schema: Schema) -> list[str]:
    return [column_name(schema, position) for position in range(schema.n_features)]


class ColumnFinder:
    """Finds the columns that a parameter gives by name or by position."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: j for j, name in reversed(list(enumerate(column_names(self._schema))))}

    def find(self, columns: Any, parameter: str) -> list[int]:
        """The positions of one column, or of a sequence of them."""
        is_sequence = np.iterable(columns) and not isinstance(columns, str)
        return [self._find(column, parameter) for column in (columns if is_sequence else [columns])]

    def _find(self, column: Any, parameter: str) -> int:
        n_columns = self._schema.n_features
        if isinstance(column, str) and column in self._by_name:
            return self._by_name[column]
        if _is_count(column, -n_columns) and column < n_columns:
            return int(column) % n_columns
        raise ValueError(
            f"{parameter} holds {column!r}, which is none of the {n_columns} columns of X."
        )


def named_levels(levels: Levels) -> dict[int, Any]:
    """By level number. A model does not spell its rare levels, so those are left out."""
    keys: Any = list(levels.numbers)
    if levels.kind not in (Kind.NUMBERS, *TEXTS):
        keys = as_times(keys, 1, levels.kind)
    return dict(zip(levels.numbers.values(), keys, strict=True))


def as_times(counts: list[int], tick: int, kind: Kind) -> np.ndarray:
    """Counts of `tick` attoseconds as NumPy's times, or as Python's if NumPy lacks the kind."""
    lengths = [count * tick for count in counts]
    units = ("D", "s", "ms", "us", "ns", "as")
    unit = next(unit for unit in units if not any(length % TICKS[unit] for length in lengths))
    if kind in (Kind.DATES, Kind.DURATIONS):
        dtype = f"{'M' if kind == Kind.DATES else 'm'}8[{unit}]"
        return np.array([length // TICKS[unit] for length in lengths], dtype)
    times = np.array([length // TICKS["us"] for length in lengths], "M8[us]")
    if kind == Kind.CLOCK:
        return np.array([time.time() for time in times.tolist()], object)
    return np.array(list(map(_in_utc, times)), object)


def _in_utc(time: np.datetime64) -> Any:
    """Python's years end with 9999, whose last evening may be later than that in UTC."""
    known = time.item()
    return known.replace(tzinfo=dt.UTC) if isinstance(known, dt.datetime) else time
