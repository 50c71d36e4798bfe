"""Rows of noise that stand in for a table's columns."""

import numpy as np

from gpuforest._backends.moments import column_moments, finite_ranges, refuse_large_values
from gpuforest._backends.protocol import Backend
from gpuforest._model.trees import Array
from gpuforest._tables import dense_chunks

MOST_ROWS, LEAST_ROWS, CELLS = 4096, 256, 2**22
BINOMIAL_SD = 64  # of the binomial distribution that stands for the normal one


def noise_rows(
    backend: Backend,
    table: Array,
    level_starts: np.ndarray | None,
    gaussian: bool,
    is_held: np.ndarray | None = None,
) -> np.ndarray:
    """Evenly spaced quantiles of each column's noise, for a table on the back end's device.

    `is_held` marks which of the fitted columns it has.
    """
    is_held = np.ones(table.shape[1], bool) if is_held is None else is_held
    ranges = finite_ranges(backend, dense_chunks(table))
    ends = np.zeros((2, len(is_held)))  # so that an error names the user's column
    lows, highs = ends[:, is_held] = np.nan_to_num([ranges.lows, ranges.highs])
    refuse_large_values(ends, "noise")
    n_rows = min(max(CELLS // len(is_held), LEAST_ROWS), MOST_ROWS)
    shares = ((np.arange(n_rows) + 0.5) / n_rows)[:, None]
    if gaussian:
        means, deviations = column_moments(backend, dense_chunks(table), ranges)
        noise = means + deviations * normal_quantiles(shares)
    else:
        noise = lows + (highs - lows) * shares
    if table.dtype.kind != "f":
        noise = np.rint(noise)
    if level_starts is not None:
        n_levels = np.diff(level_starts)[is_held]
        noise = np.where(n_levels > 0, np.floor(shares * n_levels), noise)
    return np.asarray(noise)


def normal_quantiles(shares: np.ndarray) -> np.ndarray:
    """To three decimals, by arithmetic alone, since library functions differ between machines."""
    half, steps = 2 * BINOMIAL_SD**2, np.arange(1, 8 * BINOMIAL_SD)
    side = np.cumprod((half - steps + 1) / (half + steps))
    totals = np.concatenate([[0], side[::-1], [1], side]).cumsum()
    totals /= totals[-1]
    cells = totals.searchsorted(shares, "right") - 1
    within = (shares - totals[cells]) / (totals[cells + 1] - totals[cells])
    return np.asarray((cells + within - (len(side) + 0.5)) / BINOMIAL_SD)
