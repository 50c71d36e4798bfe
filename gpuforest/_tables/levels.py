"""Categorical columns as level numbers. Levels are matched by value."""

from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np

from gpuforest._backends.constants import MISSING_CODE
from gpuforest._tables.columns import COMMON_ROWS, Column, ColumnError, Kind

MAX_LEVELS = MISSING_CODE
# A column names its rows if more than this many of them, and this share, have a value of their own.
# It then keeps only its common values.
IDENTIFIER_ROWS = 1000
IDENTIFIER_SHARE = 0.9


@dataclass(frozen=True)
class Levels:
    kind: Kind
    numbers: dict[Any, int]  # from text, a Python number or attoseconds, in sorted order
    n_dropped: int = 0  # rare values that count as missing

    def encode(self, column: Column) -> np.ndarray:
        """Each row's level number, which float32 holds; NaN if it is missing or was not seen."""
        column = with_index(column)
        keys, index = _keys(column, column.values), column.index
        numbers = list(map(self.numbers.get, keys, repeat(np.nan)))
        if index is not None and numbers == list(range(len(keys))) and index.min() >= 0:
            return index
        found = np.array(numbers, np.float32)
        if column.kind != Kind.TEXT and np.nan in numbers:
            unseen = [i for i in np.flatnonzero(np.isnan(found)) if _is_fraction(keys[i])]
            found[unseen] = self._match_rounded([keys[i] for i in unseen]) if unseen else []
        return column.spread(found)

    def _match_rounded(self, fractions: list[float]) -> list[float]:
        """Level numbers, where either the level or the fraction is the other one as a float32."""
        rounded = {_as_float32(key): n for key, n in self.numbers.items() if _is_fraction(key)}
        exact = {key: n for key, n in self.numbers.items() if _is_fraction(key)}
        return [rounded.get(key, exact.get(_as_float32(key), np.nan)) for key in fractions]


def learn_levels(column: Column) -> Levels:
    column = with_index(column)
    counts = column.counts()
    if column.values.dtype.kind == "f":
        counts[np.isnan(column.values)] = 0
    n_values, n_single = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    is_identifier = n_single > max(IDENTIFIER_ROWS, IDENTIFIER_SHARE * counts.sum())
    kept = counts >= (COMMON_ROWS if is_identifier or n_values > MAX_LEVELS else 1)
    if (n_kept := np.count_nonzero(kept)) > MAX_LEVELS:
        raise ColumnError(
            f"has {n_kept:,} levels that each occur {COMMON_ROWS} times or more, and the limit is "
            f"{MAX_LEVELS:,}. Group the rarer ones, or drop the column."
        )
    keys = set(_keys(column, column.values[kept]))
    ordered = sorted(keys, key=lambda key: (isinstance(key, str), key))
    numbers = dict(zip(ordered, range(len(ordered)), strict=True))
    return Levels(column.kind, numbers, int(n_values - n_kept))


def with_index(column: Column) -> Column:
    """The same column, with each of its values listed once."""
    values = column.values
    if values.dtype.kind == "O" and column.index is not None:  # the readers list objects once
        return column
    if column.kind in (Kind.TEXT, Kind.MIXED) or column.is_category or not len(values):
        return column
    distinct, index = _list_values(values)
    listed = replace(column, values=distinct, index=index)
    return listed if column.index is None else listed.look_up(column.index)


def _list_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value once, perhaps among others, and each row's place in that list."""
    top = np.nan if values.dtype.kind == "O" else float(np.fmax.reduce(values))
    if 0 <= top < len(values):  # the usual codes 0, 1, 2, ... need no sort
        is_missing = values != values
        codes = np.where(is_missing, -1, values) if is_missing.any() else values
        if np.fmin.reduce(values) >= 0:
            index = codes.astype(np.min_scalar_type(-int(top) - 1))
            if (index == codes).all():
                return np.arange(int(top) + 1), index
    return np.unique(values, return_inverse=True)


def _is_fraction(key: Any) -> bool:
    return isinstance(key, float) and key % 1 > 0


def _as_float32(fraction: float) -> float:
    return float(np.float32(fraction))


def _keys(column: Column, values: np.ndarray) -> list[Any]:
    """Python objects that are equal, and hash alike, where the values are equal."""
    if column.kind == Kind.TEXT:
        return values.tolist()
    if column.kind not in (Kind.NUMBERS, Kind.MIXED):
        return (values.astype(object) * column.tick).tolist()
    if values.dtype.kind != "O":
        return values.tolist()
    return [
        float(v) if isinstance(v, Decimal) and v != v.to_integral_value() else v for v in values
    ]
