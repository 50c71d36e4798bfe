"""Refuse a spreadsheet's row of totals, which would be the greatest outlier of any fit."""

import numpy as np

from gpuforest._core.by_column import HostTable

PROBE = 64  # rows, and columns; they rule out nearly every table
MIN_TERMS = 8  # fewer values that are not zero add up to another by chance
MIN_RATIO = 3  # of a total to its greatest term; 1, 2, 4, 8, ... reach 2
LONE_RATIO = 10  # if no second column confirms it; the end of a sorted long tail can reach less
MAX_ROUNDING = 0.002  # of a total
MAX_DECIMALS = 6


def find_totals(table: HostTable, numeric: list[int] | range) -> tuple[str, int, float] | None:
    """The "first" or "last" row if it sums the others, a `numeric` column that shows it, its sum.

    It must do so in two columns, unless it fills only one, and in half of those where it is large.
    """
    n_rows = len(table)
    if n_rows <= MIN_TERMS or not (numeric := numeric[:: len(numeric) // PROBE + 1]):
        return None
    step = n_rows // PROBE + 1
    rows = np.arange(0, n_rows + step - 1, step)
    rows[-1] = n_rows - 1
    if isinstance(table, np.ndarray):
        sample = table[rows[:, None], numeric]
    else:
        sample = np.array([table.columns[j][rows] for j in numeric]).T
    sizes = np.abs(sample, dtype=np.float64)
    are_large = sizes[:: len(rows) - 1] / MIN_RATIO > np.fmax.reduce(sizes[1:-1], initial=0)
    for end in (0, -1) if are_large.any() else ():
        large = [numeric[j] for j in np.flatnonzero(are_large[end])]
        needed = max(min(np.count_nonzero(sizes[end] > 0), 2), len(large) / 2)
        if not large or len(large) < needed:
            continue
        ratio, sums = LONE_RATIO if needed <= 1 else MIN_RATIO, []
        for position in large:
            values = np.asarray(table[:, position : position + 1], np.float64)[:, 0]
            if _is_sum(values[end], np.delete(values, end), ratio):
                sums.append((position, values[end]))
        if len(sums) >= needed:
            return "last" if end else "first", *sums[0]
    return None


@np.errstate(all="ignore")  # infinity is refused later
def _is_sum(total: float, terms: np.ndarray, ratio: int) -> bool:
    """The terms may have been rounded, to decimals or to float32, after they were added."""
    terms = terms[np.abs(terms) > 0]
    if len(terms) < MIN_TERMS or not ratio * np.abs(terms).max() <= abs(total) < np.inf:
        return False
    if not (error := abs(terms.sum() - total)) <= MAX_ROUNDING * abs(total):
        return False
    shown = (10.0**-n for n in range(MAX_DECIMALS) if np.allclose(terms.round(n), terms, 1e-7, 0))
    return bool(error <= next(shown, 0) * (1 + len(terms) ** 0.5) + 1e-5 * abs(total))
