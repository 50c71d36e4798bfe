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
    if _is_first(table[:: -(-len(table) // SAMPLE_ROWS)]).all():
        return {}
    blanked, counted = np.array(table), {}
    for position, found in levels.items():
        blanked[np.isin(blanked[:, position], list(found.rare.values())), position] = np.nan
    is_first = _is_first(blanked)
    for position, found in levels.items():
        is_rare = np.isnan(numbers := blanked[:, position])
        if is_first[is_rare].sum() < max(is_rare.sum() / 2, MIN_DISTINCT_ROWS):
            continue  # the other columns may let rows repeat by chance
        counts = np.bincount(numbers[is_first & ~is_rare].astype(np.intp))
        if np.count_nonzero(counts >= COMMON_ROWS) < len(found.numbers):
            counted[position] = np.flatnonzero(is_first | is_rare)
    return counted


def _is_first(table: HostTable) -> np.ndarray:
    factors = hash64(np.uint64(0), np.arange(table.shape[1], dtype=np.uint64)) | 1
    return mark_distinct_rows(np.asarray(table), factors, None).view(bool)
