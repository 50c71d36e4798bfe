"""How rows become points: what stands in for NaN and for levels, and each column's unit."""

import math
from collections.abc import Collection
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.moments import column_moments, finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, InfiniteValueError, Metric
from gpuforest._backends.screening import MAX_COLUMNS, POINT_BITS
from gpuforest._core.constants import MIN_EXPONENT
from gpuforest._model.trees import Array
from gpuforest._tables.columns import EXACT_LIMIT
from gpuforest.sampling._plan import hashes_of

MAX_AXES = 64  # for one categorical column; the bits of a hash


def shift_wide_integers(
    backend: Backend, X: Array, queries: Array | None = None
) -> tuple[Array, Array | None]:
    """Tables with the same distances, in which no integer is too large for float64."""
    tables = [X] if queries is None else [X, queries]
    is_wide = np.zeros(X.shape[1], bool)
    for table in tables:
        if table.dtype.kind in "iu" and table.dtype.itemsize == 8:
            ranges = backend.column_ranges(table)
            is_wide |= np.maximum(-ranges.lows, ranges.highs) >= EXACT_LIMIT
    if not is_wide.any():
        return X, queries
    tables = [backend.to_host(table) for table in tables]
    shifted = [table.astype(np.float64) for table in tables]
    for j in np.flatnonzero(is_wide):
        columns = [
            (table if table.dtype.itemsize == 8 else copy)[:, j]
            for table, copy in zip(tables, shifted, strict=True)
        ]
        known = [column[np.isfinite(column)] for column in columns]
        ends = [Fraction(end.item()) for v in known if len(v) for end in (v.min(), v.max())]
        if max(ends) - min(ends) > EXACT_LIMIT:
            raise ValueError(
                f"Column {j} holds integers, and values more than 2**53 apart, so distances in "
                "float64 would round them. Use a coarser unit, or convert it to float64 yourself."
            )
        for copy, column, values in zip(shifted, columns, known, strict=True):
            if len(values):  # each table subtracts in its own dtype, where that is exact
                low = values.min()
                copy[:, j] = (column - low) + float(Fraction(low.item()) - min(ends))
    return backend.asarray(shifted[0]), None if queries is None else backend.asarray(shifted[1])


def choose_metric(
    backend: Backend, X: Array, queries: Array | None = None, scale: bool = False
) -> Metric:
    """NaN counts as its column's mean in `X`. With `scale`, columns are standardised over `X`."""
    n_features = X.shape[1]
    if n_features > MAX_COLUMNS:
        raise ValueError(f"X has {n_features:,} columns, and the limit is {MAX_COLUMNS:,}.")
    ranges = [finite_ranges(backend, [X])]
    if queries is not None:
        try:
            ranges.append(finite_ranges(backend, [queries]))
        except InfiniteValueError as error:
            raise ValueError(f"queries contains infinity in column {error.column}.") from None
    ends = np.array([end for found in ranges for end in (found.lows, found.highs)])
    refuse_large_values(ends, "distances")
    fills, origins, scales = np.zeros(n_features), np.zeros(n_features), np.ones(n_features)
    if scale or any(found.has_missing.any() for found in ranges):
        fills, deviations = column_moments(backend, [X], ranges[0])
        if scale:
            origins, scales = fills, np.where(deviations > 0, deviations, 1.0)
    reach = np.fmax.reduce(np.abs(ends - origins) / scales, axis=None, initial=0)
    gain = math.ldexp(1, min(POINT_BITS - math.frexp(reach)[1], -MIN_EXPONENT))
    return Metric(fills, origins, scales, gain)


class Space(NamedTuple):
    points: Array  # a table of numbers on the device, a row for each row
    metric: Metric


def make_space(
    backend: Backend,
    rows: Array,
    is_categorical: np.ndarray | None,
    scale: bool,
    ignored: Collection[int] = (),
) -> Space:
    """`rows` lie on the host or the device. With `scale`, numbers are standardised over them.

    The `ignored` categorical columns add nothing to distances.
    """
    if is_categorical is not None and is_categorical.any():
        rows, scale = _spread_levels(backend.to_host(rows), is_categorical, scale, ignored), False
    points, _ = shift_wide_integers(backend, backend.asarray(rows))
    return Space(points, choose_metric(backend, points, scale=scale))


def _spread_levels(
    rows: np.ndarray, is_categorical: np.ndarray, scale: bool, ignored: Collection[int]
) -> np.ndarray:
    """Levels become axes, on which any two lie the median deviation of the numbers apart."""
    host = get_backend("cpu")
    # Zeros keep the columns' positions, which errors name.
    numbers, _ = shift_wide_integers(host, np.where(is_categorical, rows.dtype.type(0), rows))
    ranges = finite_ranges(host, [numbers])
    refuse_large_values(np.array([ranges.lows, ranges.highs]), "distances")
    means, deviations = column_moments(host, [numbers], ranges)
    gap = 1.0
    if scale:
        numbers = (numbers - means) / np.where(deviations > 0, deviations, 1.0)
    elif deviations.any():
        gap = float(np.median(deviations[deviations > 0]))
    parts = [numbers]
    for column in np.setdiff1d(np.flatnonzero(is_categorical), list(ignored)):
        levels, places = np.unique(rows[:, column], return_inverse=True)  # NaN is one more level
        parts.append((gap * _level_points(len(levels)))[places])
    return np.concatenate(parts, axis=1, dtype=np.float64)


def _level_points(n_levels: int) -> np.ndarray:
    """Points that are 1 apart: exactly if they are few, and else about, to keep memory linear."""
    if n_levels <= MAX_AXES:
        return np.eye(n_levels) * np.sqrt(0.5)
    bits = hashes_of(np.uint64(0), n_levels)[:, None] >> np.arange(MAX_AXES, dtype=np.uint64) & 1
    return bits * np.sqrt(2 / MAX_AXES)  # two hashes differ in half their bits
