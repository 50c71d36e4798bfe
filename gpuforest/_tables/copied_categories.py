"""Rare levels that only seem common, because over-sampling has copied their rows."""

from dataclasses import replace

import numpy as np

from gpuforest._backends.cpu.bagging import mark_distinct_rows
from gpuforest._core.by_column import HostTable
from gpuforest._core.random import hash64
from gpuforest._tables.categories import Levels
from gpuforest._tables.columns import COMMON_ROWS

SAMPLE_ROWS = 2**13  # if these are all distinct, copies are too few to matter
MIN_DISTINCT_ROWS = 30


def drop_copied_levels(table: HostTable, levels: dict[int, Levels]) -> dict[int, Levels]:
    """Of columns that have dropped their rare levels, those that drop more if copies count once.

    Otherwise only the enlarged class would keep its rare levels, and having one would mark it.
    """
    if _is_first(table[:: -(-len(table) // SAMPLE_ROWS)]).all():
        return {}
    is_first, changed = _is_first(table), {}
    for position, found in levels.items():
        numbers = np.asarray(table[:, position : position + 1])[:, 0]
        is_missing = np.isnan(numbers)
        if is_first[is_missing].sum() < max(is_missing.sum() / 2, MIN_DISTINCT_ROWS):
            continue  # the other columns may let rows repeat by chance
        counted = numbers[is_first & ~is_missing].astype(np.intp)
        is_common = np.bincount(counted, minlength=len(found.numbers)) >= COMMON_ROWS
        if not is_common.all():
            keys = [key for key, number in found.numbers.items() if is_common[number]]
            changed[position] = replace(
                found,
                numbers=dict(zip(keys, range(len(keys)), strict=True)),
                n_dropped=found.n_dropped + len(found.numbers) - len(keys),
            )
    return changed


def _is_first(table: HostTable) -> np.ndarray:
    factors = hash64(np.uint64(0), np.arange(table.shape[1], dtype=np.uint64)) | 1
    return mark_distinct_rows(np.asarray(table), factors, None).view(bool)
