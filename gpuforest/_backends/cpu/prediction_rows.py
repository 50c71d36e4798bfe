"""What splits compare with their limits. The twin of `cell_of` and `key_at` in `kernels/walk.cuh`.

NaN exceeds no limit, so it goes left. Splits that send it right read +inf in its place.
"""

from collections.abc import Callable

import numpy as np

from gpuforest._backends.cpu.combinations import CODE_VALUES, code_of, combine, level_value
from gpuforest._backends.cpu.prediction_nodes import PackedTrees
from gpuforest._backends.prediction import Splits

# Gives each walker's value, from its slot and from where its row starts.
Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]

_CODE_VALUES = np.append(CODE_VALUES, np.nan).astype(np.float32)


def make_reader(packed: PackedTrees, X: np.ndarray, has_nan: bool) -> tuple[Reader, int]:
    """A reader of C-ordered rows without infinities, and how far apart their starts are."""
    if packed.splits != Splits.NUMERIC:
        return Translator(packed, X, has_nan).read, X.shape[1]
    feature = packed.feature
    if has_nan:
        X = np.stack([X, np.where(np.isnan(X), np.inf, X)], axis=-1)
        feature = packed.paired_feature
    values = X.ravel()

    def read(slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        # Every index is in range, and "wrap" is the mode that costs least.
        cells = feature.take(slots, mode="wrap")
        cells += row_starts
        return values.take(cells, mode="wrap")

    return read, X[0].size


class Translator:
    """Reads ranks in place of levels, and combinations in place of columns."""

    def __init__(self, packed: PackedTrees, X: np.ndarray, has_nan: bool) -> None:
        self._packed = packed
        self._values, self._has_nan = X.ravel(), has_nan
        starts = packed.columns.level_starts
        if starts is not None:
            self._n_levels = np.diff(starts)
            categorical = self._n_levels > 0
            is_level = categorical & (X > -1) & (self._n_levels > X)
            missing = categorical & ~is_level
            self._values = np.where(missing, np.nan, X).ravel()
            self._has_nan = has_nan or bool(missing.any())
            # Each cell's place in a tree's ranks, or -1.
            levels = np.where(is_level, X, 0).astype(np.intp)
            self._places = np.where(is_level, starts[:-1] + levels, -1).ravel()

    def read(self, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        packed = self._packed
        if packed.splits == Splits.OBLIQUE:
            terms = (self._read_columns(term, slots, row_starts) for term in packed.term_features)
            weights = (term.take(slots, mode="wrap") for term in packed.term_weights)
            values = _CODE_VALUES.take(code_of(combine(terms, weights)))
        else:
            values = self._read_columns(packed.feature, slots, row_starts)
        if self._has_nan:
            (missing,) = np.isnan(values).nonzero()
            values[missing[packed.missing_right.take(slots.take(missing))]] = np.inf
        return values

    def _read_columns(
        self, feature: np.ndarray, slots: np.ndarray, row_starts: np.ndarray
    ) -> np.ndarray:
        packed = self._packed
        columns = feature.take(slots, mode="wrap")
        cells = columns + row_starts
        values: np.ndarray = self._values.take(cells, mode="wrap")
        if packed.columns.level_ranks is not None:
            places = self._places.take(cells, mode="wrap")
            (ranked,) = (places >= 0).nonzero()
            places = places.take(ranked) + packed.rank_start.take(slots.take(ranked))
            ranks = packed.columns.level_ranks.take(places)
            if packed.splits == Splits.OBLIQUE:
                ranks = level_value(ranks, self._n_levels.take(columns.take(ranked)))
            values[ranked] = ranks
        return values
