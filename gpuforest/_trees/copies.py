"""Tell the copies that over-sampling makes from rows that repeat by chance. See docs/plans.md."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.protocol import Backend, TrainingSet
from gpuforest._core.random import hash64
from gpuforest._model.trees import Array

# A class's *repeats* are its rows per distinct row.
FEW_REPEATS = 1.05
MANY_REPEATS = 2
NUMBERS_SHARE = 0.9  # if the numeric columns tell this share of rows apart, none repeats by chance
FEW_LEVELS = 16
THIN_ROWS = 10  # per level


class Copies(NamedTuple):
    is_original: Array | None = None  # uint8 (n_rows,) on the device; None if every row counts
    n_enlarged: float = np.inf  # distinct rows in the smallest class that is mostly copies


def find_copies(
    backend: Backend, data: TrainingSet, y: np.ndarray, n_classes: int, is_numeric: np.ndarray
) -> Copies:
    """`y` is on the host. Regression has one class."""

    def count(marks: Array | None) -> np.ndarray:
        bag = None if marks is None else marks.reshape(1, -1)
        return np.asarray(backend.sum_classes(data.y, None, n_classes, bag, 1.0)[0])

    factors = hash64(np.uint64(0), np.arange(len(is_numeric), dtype=np.uint64)) | 1
    is_first = backend.mark_distinct_rows(data.table.codes, factors, data.y)
    n_distinct = count(is_first)
    if n_distinct.sum() == len(y):
        return Copies()
    repeats = count(None) / np.maximum(n_distinct, 1)
    if repeats.max() < FEW_REPEATS:
        return Copies()
    usual = repeats[n_distinct.argmax()]
    n_enlarged = min(n_distinct[repeats >= MANY_REPEATS * usual], default=np.inf)
    if is_numeric.any():
        by_numbers = backend.mark_distinct_rows(data.table.codes, factors * is_numeric, None)
        if count(by_numbers).sum() >= NUMBERS_SHARE * n_distinct.sum():
            return Copies(is_first, n_enlarged)
    is_natural = repeats < FEW_REPEATS * usual
    if usual > MANY_REPEATS or is_natural.all():
        return Copies()
    return Copies(backend.asarray(backend.to_host(is_first) | is_natural.take(y)), n_enlarged)


def is_spread_thin(n_rows: float, n_levels: int) -> bool:
    """Whether so few rows hold some levels and lack others by chance, which copies magnify."""
    return bool(n_levels > FEW_LEVELS and n_rows < THIN_ROWS * n_levels)
