"""The space in which a sampler measures distances between rows of numbers and levels."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._backends.moments import column_moments, finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend, Metric
from gpuforest._model.trees import Array
from gpuforest.sampling._metric import choose_metric, shift_wide_integers
from gpuforest.sampling._plan import draws

MAX_AXES = 64  # for one categorical column; the bits of a hash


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
    bits = draws(np.uint64(0), n_levels)[:, None] >> np.arange(MAX_AXES, dtype=np.uint64) & 1
    return bits * np.sqrt(2 / MAX_AXES)  # two hashes differ in half their bits
