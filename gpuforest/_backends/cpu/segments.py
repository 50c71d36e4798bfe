"""Arrays whose last axis is divided into consecutive ranges, such as the rows of several nodes."""

import numpy as np
from scipy.sparse import csr_array

PIECE_CELLS = 2**16


def pieces(n_items: int, cells_per_item: int = 1) -> list[slice]:
    """Work of many steps is faster on pieces of an array, which stay in the cache."""
    size = max(PIECE_CELLS // cells_per_item, 1)
    return [slice(first, first + size) for first in range(0, n_items, size)]


class Segments:
    """Ranges of the given sizes, laid end to end."""

    def __init__(self, sizes: np.ndarray) -> None:
        ends = sizes.cumsum()
        self.sizes, self.firsts, self.length = sizes, ends - sizes, int(ends[-1])

    @property
    def lasts(self) -> np.ndarray:
        return self.firsts + (self.sizes - 1)

    def __len__(self) -> int:
        return len(self.sizes)

    def within(self, piece: slice) -> tuple[slice, "Segments"]:
        """The segments that have items in a piece, and how they divide it."""
        start, stop, _ = piece.indices(self.length)
        first, last = self.firsts.searchsorted([start, stop - 1], "right").tolist()
        edges = np.concatenate([[start], self.firsts[first:last], [stop]])
        return slice(first - 1, last), Segments(edges[1:] - edges[:-1])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each item its segment's value."""
        return values.repeat(self.sizes, axis=-1)

    def count_from(self, starts: np.ndarray | int) -> np.ndarray:
        """Number each segment's items, from its own start."""
        numbers = self.spread(starts - self.firsts)
        numbers += np.arange(self.length)
        return numbers

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        """One value for each segment. No segment may be empty."""
        return ufunc.reduceat(items, self.firsts, axis=-1)

    def sum(self, items: np.ndarray) -> np.ndarray:
        """As `reduce` with `add`, in the items' own type, which must hold the sums."""
        return np.add.reduceat(items, self.firsts, axis=-1, dtype=items.dtype)

    def accumulate(self, items: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Running sums of integers within each segment, given the segments' totals.

        The items' type need hold only those totals: what wraps round is subtracted again.
        """
        sums = items.cumsum(axis=-1, dtype=items.dtype)
        sums -= self.spread((totals.cumsum(axis=-1) - totals).astype(items.dtype))
        return sums

    def histogram(self, slots: np.ndarray, n_slots: int, amounts: np.ndarray) -> np.ndarray:
        """Sums (len(slots), n_segments, n_slots) of the items' amounts, in the amounts' type.

        A sparse matrix adds its repeated entries as it is made dense. That is faster than
        `np.add.at`, but checks no bounds.
        """
        tiled = np.empty(slots.shape, amounts.dtype)
        tiled[:] = amounts
        starts = np.full(len(slots) * len(self) + 1, slots.size, np.int32)
        starts[:-1] = (self.firsts + np.arange(0, slots.size, self.length)[:, None]).ravel()
        entries = tiled.ravel(), slots.astype(np.int32, copy=False).ravel(), starts
        matrix = csr_array(entries, shape=(len(starts) - 1, n_slots))
        return matrix.toarray().reshape(len(slots), len(self), n_slots)
