"""Many walkers, each a row in a tree, take every step together. The twin of `walk.cuh`.

A reader gives them what splits compare with their limits. NaN exceeds no limit, so it goes left.
Splits that send it right read +inf in its place. Its rows start `row_size` apart. `read` gives each
walker's value, and for dense rows `read_all` gives every row's at one split that is not oblique.
"""

from collections.abc import Callable

import numpy as np

from gpuforest._backends.cpu.predict.nodes import DENSE_COLUMNS, PackedTrees
from gpuforest._backends.cpu.stored import StoredCells
from gpuforest._backends.prediction import Splits
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.combinations import combine

STEPS_PER_CHECK = 3
MOVING_SHARE = 0.7  # finished walkers are dropped once at most this share still moves

# Gives each walker's value, from its slot and from where its row starts.
Read = Callable[[np.ndarray, np.ndarray], np.ndarray]


def walk(packed: PackedTrees, read: Read, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
    """The slot of the leaf that each walker reaches."""
    drops = []
    children = packed.child.take(slots, mode="wrap")
    while n_moving := np.count_nonzero(moves := children != slots):
        if n_moving <= MOVING_SHARE * len(slots):
            (kept,) = moves.nonzero()
            drops.append((slots, kept))
            slots, row_starts = slots.take(kept, mode="wrap"), row_starts.take(kept, mode="wrap")
            children = children.take(kept, mode="wrap")
        for _ in range(STEPS_PER_CHECK):
            children += read(slots, row_starts) > packed.limit.take(slots, mode="wrap")
            slots, children = children, packed.child.take(children, mode="wrap")

    for before, kept in reversed(drops):
        before[kept] = slots
        slots = before
    return slots


class PlainReader:
    def __init__(self, packed: PackedTrees, X: np.ndarray, has_nan: bool) -> None:
        self._feature = packed.feature
        if has_nan:
            X = np.stack([X, np.where(np.isnan(X), np.inf, X)], axis=-1)
            self._feature = packed.paired_feature
        self._values, self.row_size = X.ravel(), X[0].size

    def read(self, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        # Every index is in range, and "wrap" is the mode that costs least.
        cells = self._feature.take(slots, mode="wrap") + row_starts
        return self._values.take(cells, mode="wrap")

    def read_all(self, slot: int) -> np.ndarray:
        return self._values[self._feature[slot] :: self.row_size].copy()


class SparseReader:
    """Holds the columns with most splits dense, after one of zeros, and searches for the others."""

    row_size = 1

    def __init__(self, packed: PackedTrees, X: SparseTable, has_nan: bool) -> None:
        self._packed, self._has_nan, self._n_rows, rows = packed, has_nan, len(X), X.matrix
        columns, values = rows.indices[: rows.nnz], rows.data[: rows.nnz].astype(packed.limit.dtype)
        places = packed.dense_places.take(columns, mode="clip")
        (rare,), (common,) = (places == 0).nonzero(), (places > 0).nonzero()
        starts = rare.searchsorted(rows.indptr)
        self._cells = StoredCells(starts, columns.take(rare), X.shape[1])
        self._values = values.take(rare)
        self._dense = np.zeros((DENSE_COLUMNS + 1) * len(X), values.dtype)
        owners = np.arange(len(X)).repeat(np.diff(rows.indptr - starts))
        self._dense[self._dense_cells(places.take(common), owners)] = values.take(common)

    def read(self, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        columns = self._packed.feature.take(slots, mode="wrap")
        cells = self._dense_cells(self._packed.dense_places.take(columns, mode="wrap"), row_starts)
        values = self._dense.take(cells, mode="wrap")
        places, entries = self._cells.find(columns + row_starts * self._cells.stride)
        values[places] = self._values.take(entries)
        return _lift_missing(self._packed, slots, values) if self._has_nan else values

    def _dense_cells(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        cells = places.astype(np.intp)
        cells *= self._n_rows
        cells += rows
        return cells


class Translator:
    """Reads ranks in place of levels, and combinations in place of columns.

    Levels lie among the numbers as NaN, so only the walkers that meet one look for a rank.
    """

    def __init__(self, packed: PackedTrees, X: np.ndarray, has_nan: bool) -> None:
        self._packed, self.row_size = packed, X.shape[1]
        self._numbers, self._has_nan = X.ravel(), has_nan
        self._column: tuple[int, np.ndarray] | None = None
        starts = packed.columns.level_starts
        if starts is not None:
            n_levels = starts[1:] - starts[:-1]
            self._is_ranked = n_levels > 0
            is_level = self._is_ranked & (X > -1) & (n_levels > X)
            self._numbers = np.where(self._is_ranked, np.nan, X).ravel()
            self._has_nan |= packed.has_unseen_levels or bool((self._is_ranked ^ is_level).any())
            levels = np.where(is_level, X, 0).astype(np.int32)
            self._places = ((1 + starts[:-1] + levels) * is_level).ravel()  # in a tree's ranks

    def read(self, slots: np.ndarray, row_starts: np.ndarray) -> np.ndarray:
        packed = self._packed
        if packed.splits != Splits.OBLIQUE:
            return self._read_columns(packed.feature, slots, row_starts)
        terms = (self._read_columns(term, slots, row_starts) for term in packed.term_features)
        values = combine(terms, (term.take(slots, mode="wrap") for term in packed.term_weights))
        return _lift_missing(packed, slots, values) if self._has_nan else values

    def read_all(self, slot: int) -> np.ndarray:
        packed, feature = self._packed, int(self._packed.feature[slot])
        cells = slice(feature, None, self.row_size)
        if self._is_ranked[feature]:
            if self._column is None or self._column[0] != feature:  # many trees ask for it in turn
                self._column = feature, self._places[cells].astype(np.intp)
            values = packed.ranks[packed.rank_start[slot] :].take(self._column[1], mode="wrap")
        else:
            values = self._numbers[cells].copy()
        if self._has_nan and packed.missing_right[slot]:
            values[np.isnan(values)] = np.inf
        return values

    def by_tree(self) -> PlainReader:
        """A reader of a copy of the rows for each tree in turn, with its ranks for the levels."""
        ranks = self._packed.ranks.reshape(len(self._packed.roots), -1).take(self._places, axis=1)
        X = np.fmax(ranks, self._numbers)  # one of the two is NaN
        return PlainReader(self._packed, X.reshape(-1, self.row_size), self._has_nan)

    def _read_columns(
        self, feature: np.ndarray, slots: np.ndarray, row_starts: np.ndarray
    ) -> np.ndarray:
        packed = self._packed
        cells = feature.take(slots, mode="wrap") + row_starts
        values: np.ndarray = self._numbers.take(cells, mode="wrap")
        if packed.columns.level_starts is not None:
            (asking,) = np.isnan(values).nonzero()
            slots = slots.take(asking, mode="wrap")
            places = self._places.take(cells.take(asking, mode="wrap"), mode="wrap").astype(np.intp)
            places += packed.rank_start.take(slots, mode="wrap")
            ranks = packed.ranks.take(places, mode="wrap")
            is_compared = self._has_nan and packed.splits == Splits.RANKED
            values[asking] = _lift_missing(packed, slots, ranks) if is_compared else ranks
        return values


DenseReader = PlainReader | Translator
Reader = DenseReader | SparseReader


def make_reader(packed: PackedTrees, X: np.ndarray | SparseTable, has_nan: bool) -> Reader:
    """A reader of C-ordered or CSR rows without infinities."""
    if isinstance(X, SparseTable):
        return SparseReader(packed, X, has_nan)
    return (PlainReader if packed.splits == Splits.NUMERIC else Translator)(packed, X, has_nan)


def _lift_missing(packed: PackedTrees, slots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """NaN becomes +inf where its split sends it right."""
    (missing,) = np.isnan(values).nonzero()
    values[missing[packed.missing_right.take(slots.take(missing))]] = np.inf
    return values
