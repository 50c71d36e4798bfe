"""Walk each row once for many values of one column, with the bits that a walk for each gives.

A walker carries a range of the values, in the order of its tree. Only a split on that column can
divide the range, and then the walker forks.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np

from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.cpu.predict.walk import Reader, make_reader, walk
from gpuforest._core.threads import stop_if_abandoned

SUM_CELLS = 2**19  # of a block's sums
END_CELLS = 2**19  # trees times rows times values that are walked together


class Sweep:
    """For splits that are not oblique, and values that are not NaN. Threads may share it."""

    def __init__(self, packed: PackedTrees, column: int, values: np.ndarray) -> None:
        self._packed = packed
        self._is_fork = (packed.feature == column) & (packed.link >= 0)
        forks = np.flatnonzero(self._is_fork)
        # The trees in which a walk stops at a fork as it does at a leaf.
        self._stopping = stopping = copy(packed)
        stopping.child, stopping.limit = packed.child.copy(), packed.limit.copy()
        stopping.child[forks], stopping.limit[forks] = forks, packed.no_limit

        starts, ranks = packed.columns.level_starts, packed.columns.level_ranks
        all_keys = np.broadcast_to(values, (len(packed.roots), len(values)))
        if starts is not None and ranks is not None and starts[column + 1] > starts[column]:
            all_keys = ranks[:, starts[column] + values.astype(np.intp)]
        self._places = []  # of the values in each tree's order
        self._cuts = np.zeros(len(packed.child), np.int32)  # how many of them go left at a fork
        by_tree = np.split(forks, forks.searchsorted(packed.roots[:-1], "right"))
        for keys, slots in zip(all_keys, by_tree, strict=True):
            order = keys.argsort()
            self._places.append(order.argsort())
            self._cuts[slots] = keys[order].searchsorted(packed.limit[slots], "right")

    def predict(self, X: np.ndarray, has_nan: bool, out: np.ndarray) -> None:
        """Fill `out`, of shape (n_rows, n_values, width)."""
        packed, size = self._packed, max(SUM_CELLS // out[0].size, 1)
        for first in range(0, len(X), size):
            stop_if_abandoned()
            rows, sums = X[first : first + size], out[first : first + size]
            sums[:] = 0
            all_votes = self._find_votes(make_reader(packed, rows, has_nan), *sums.shape[:2])
            for votes, places in zip(all_votes, self._places, strict=True):
                sums += packed.values[votes.take(places, axis=1)]
            sums /= len(packed.roots)

    def _find_votes(self, reader: Reader, n_rows: int, n_values: int) -> Iterator[np.ndarray]:
        """Each tree's votes, (n_rows, n_values), with the values in that tree's order."""
        packed, size = self._packed, max(END_CELLS // (n_rows * n_values), 1)
        for first in range(0, len(packed.roots), size):
            roots = packed.roots[first : first + size]
            n_pairs = len(roots) * n_rows
            slots, row_starts = roots.repeat(n_rows), np.arange(n_pairs) % n_rows * reader.row_size
            # A walker's range is cells `lows : highs`, where a row in a tree owns `n_values` cells.
            origins = lows = np.arange(n_pairs) * n_values
            highs = lows + n_values
            ends, is_first = np.empty(highs[-1], np.intp), np.zeros(highs[-1], bool)
            while len(slots):
                slots = walk(self._stopping, reader.read, slots, row_starts)
                ends[lows], is_first[lows] = slots, True  # a left child writes over its fork
                (forking,) = self._is_fork.take(slots).nonzero()
                slots, lows, highs = (array.take(forking) for array in (slots, lows, highs))
                cuts = origins.take(forking) + self._cuts.take(slots)
                lefts, rights = (lows < cuts).nonzero()[0], (cuts < highs).nonzero()[0]
                parents = np.concatenate([lefts, rights])
                slots, lows, highs = (
                    packed.child.take(slots),
                    lows.take(parents),
                    highs.take(parents),
                )
                slots, parents = slots.take(parents), forking.take(parents)
                origins, row_starts = origins.take(parents), row_starts.take(parents)
                left, right = slice(len(lefts)), slice(len(lefts), None)
                slots[right] += 1
                np.minimum(highs[left], cuts.take(lefts), out=highs[left])
                np.maximum(lows[right], cuts.take(rights), out=lows[right])
            (firsts,) = is_first.nonzero()
            votes = packed.vote.take(ends.take(firsts)).repeat(np.diff(firsts, append=len(ends)))
            yield from votes.reshape(len(roots), n_rows, n_values)
