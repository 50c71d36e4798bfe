"""Rows that are not what they seem: totals, copies, and rows that their index pairs otherwise."""

import sys
from typing import Any

import numpy as np

from gpuforest._backends.cpu.bagging import mark_distinct_rows
from gpuforest._core.by_column import HostTable
from gpuforest._core.random import hash64
from gpuforest._core.warn import warn_caller
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import COMMON_ROWS, pick

PROBE = 64  # rows, and columns; they rule out nearly every table
MIN_TERMS = 8  # fewer values that are not zero add up to another by chance
MIN_RATIO = 3  # of a total to its greatest term; 1, 2, 4, 8, ... reach 2
LONE_RATIO = 10  # if no second column confirms it; the end of a sorted long tail can reach less
MAX_ROUNDING = 0.002  # of a total
MAX_DECIMALS = 6

SAMPLE_ROWS = 2**13  # if these are all distinct, copies are too few to matter
MIN_DISTINCT_ROWS = 30


def find_totals(table: HostTable, numeric: list[int] | range) -> tuple[str, int, float] | None:
    """The "first" or "last" row if it sums the others, a `numeric` column that shows it, its sum.

    It must do so in two columns, unless it fills only one, and in half of those where it is large.
    """
    n_rows = len(table)
    if n_rows <= MIN_TERMS or not (numeric := numeric[:: len(numeric) // PROBE + 1]):
        return None
    step = n_rows // PROBE + 1
    if isinstance(table, np.ndarray):
        columns = slice(None, None, numeric.step) if isinstance(numeric, range) else numeric
        ends, others = table[:: n_rows - 1, columns], table[step:-1:step, columns]
    else:
        ends = np.array([table.columns[j][:: n_rows - 1] for j in numeric]).T
        others = np.array([table.columns[j][step:-1:step] for j in numeric]).T
    sizes = np.abs(ends, dtype=np.float64)
    are_large = sizes / MIN_RATIO > np.fmax.reduce(np.abs(others, dtype=np.float64), initial=0)
    for end in (0, -1) if np.count_nonzero(are_large) else ():
        large = [numeric[j] for j in np.flatnonzero(are_large[end])]
        needed = max(min(int(np.count_nonzero(sizes[end] > 0)), 2), len(large) / 2)
        if not large or len(large) < needed:
            continue
        ratio, sums = LONE_RATIO if needed <= 1 else MIN_RATIO, []
        for position in large:
            values = np.asarray(table[:, position : position + 1], np.float64)[:, 0]
            if _is_sum(values[end], np.delete(values, end), ratio):
                sums.append((position, values[end]))
        # Equal sums are one sign, not two: they may be the top of a scale that the columns share.
        if len(sums) >= needed and len({total for _, total in sums}) >= min(needed, 2):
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


def find_copied_levels(table: HostTable, levels: dict[int, Levels]) -> dict[int, np.ndarray]:
    """Of columns with rare levels, those that have more if copies count once; the rows that count.

    Otherwise a model would spell out the rare levels of the enlarged class, and in an identifier
    keep only those, so that having one would mark the class.
    """
    if _is_first(sample := table[:: -(-len(table) // SAMPLE_ROWS)]).all():
        return {}
    if not _find_originals(sample, levels, 0)[1]:
        return {}
    (is_first, columns), counted = _find_originals(table, levels, MIN_DISTINCT_ROWS), {}
    for position, numbers in columns.items():
        is_rare = np.isnan(numbers)
        counts = np.bincount(numbers[is_first & ~is_rare].astype(np.intp))
        if np.count_nonzero(counts >= COMMON_ROWS) < len(levels[position].numbers):
            counted[position] = np.flatnonzero(is_first | is_rare)
    return counted


def _find_originals(
    table: HostTable, levels: dict[int, Levels], n_needed: int
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """A mask of the rows that are no copies, and the columns where it counts, with NaN for rare.

    It counts if the other columns tell most rare rows apart, so that rows do not repeat by chance.
    """
    blanked = np.array(table)
    for position, found in levels.items():
        kept = np.full(len(found), np.nan, np.float32)
        common = np.fromiter(found.numbers.values(), np.intp)
        kept[common] = common
        blanked[:, position] = pick(kept, np.fmax(blanked[:, position], -1).astype(np.intp), np.nan)
    is_first, columns = _is_first(blanked), {}
    for position in levels:
        is_rare = np.isnan(blanked[:, position])
        if is_first[is_rare].sum() >= max(is_rare.sum() / 2, n_needed):
            columns[position] = blanked[:, position]
    return is_first, columns


def _is_first(table: HostTable) -> np.ndarray:
    factors = hash64(np.uint64(0), np.arange(table.shape[1], dtype=np.uint64)) | 1
    return mark_distinct_rows(np.asarray(table), factors, None).view(bool)


def warn_of_reordered_rows(**inputs: Any) -> None:
    """Compare the indexes of the pandas objects in `inputs`."""
    if (pandas := sys.modules.get("pandas")) is None:
        return
    labelled = pandas.Series, pandas.DataFrame
    indexes = [(name, rows.index) for name, rows in inputs.items() if isinstance(rows, labelled)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if index.equals(first) or (len(index), index.nlevels) != (len(first), first.nlevels):
            continue
        labels, others = first.unique(), index.unique()
        if len(labels) == len(others) and labels.get_indexer_for(others).min() >= 0:
            warn_caller(
                f"The indexes of {first_name} and {name} hold the same labels in another order. "
                "Their rows are paired by position, as in scikit-learn. To pair them by label, "
                f"pass {name}.loc[{first_name}.index]; if the positions are right, pass "
                f"{name}.to_numpy()."
            )
