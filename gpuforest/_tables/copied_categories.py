"""Rare levels that only seem common, because over-sampling has copied their rows."""

import numpy as np

from gpuforest._backends.cpu.bagging import mark_distinct_rows
from gpuforest._core.by_column import HostTable
from gpuforest._core.random import hash64
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import COMMON_ROWS

SAMPLE_ROWS = 2**13  # if these are all distinct, copies are too few to matter
MIN_DISTINCT_ROWS = 30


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
        is_rare = np.isin(blanked[:, position], list(found.rare.values()))
        blanked[is_rare, position] = np.nan
    is_first, columns = _is_first(blanked), {}
    for position in levels:
        is_rare = np.isnan(blanked[:, position])
        if is_first[is_rare].sum() >= max(is_rare.sum() / 2, n_needed):
            columns[position] = blanked[:, position]
    return is_first, columns


def _is_first(table: HostTable) -> np.ndarray:
    factors = hash64(np.uint64(0), np.arange(table.shape[1], dtype=np.uint64)) | 1
    return mark_distinct_rows(np.asarray(table), factors, None).view(bool)
