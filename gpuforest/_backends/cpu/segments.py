"""Arrays whose last axis is divided into consecutive ranges, such as the rows of several nodes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

PIECE_CELLS = 2**16
BYTES_PER_SEGMENT = 400  # `reduceat` takes as long to start a segment as a pass over this many
LONG_SEGMENT = 256  # from this size on, a slice is copied faster than its items are numbered
BYTES_PER_CALL = 2**16  # and so does any call of NumPy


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

    def gather(self, array: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The ranges of `array` that have these starts, laid end to end."""
        if self.length < LONG_SEGMENT * len(self):
            return array.take(self.count_from(starts), mode="wrap")
        return np.concatenate([array[own] for own in self._slices(starts)])

    def scatter(self, array: np.ndarray, starts: np.ndarray, items: np.ndarray) -> None:
        """The reverse of `gather`."""
        if self.length < LONG_SEGMENT * len(self):
            array[self.count_from(starts)] = items
            return
        for there, here in zip(self._slices(starts), self._slices(self.firsts), strict=True):
            array[there] = items[here]

    def _slices(self, starts: np.ndarray) -> Iterator[slice]:
        return map(slice, starts.tolist(), (starts + self.sizes).tolist())

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        """Each segment's least or greatest item. No segment may be empty.

        Short segments are covered by two windows of `2**level` items, which may overlap.
        """
        n_levels, n_lines = self._n_levels, items.size // self.length
        if n_levels * (items.nbytes + BYTES_PER_CALL) > BYTES_PER_SEGMENT * n_lines * len(self):
            return ufunc.reduceat(items, self.firsts, axis=-1)
        windows = np.empty((*items.shape[:-1], n_levels, self.length), items.dtype)
        windows[..., 0, :] = items
        for level in range(1, n_levels):
            width, n_windows = 2 ** (level - 1), self.length + 1 - 2**level
            left, right = (windows[..., level - 1, at : at + n_windows] for at in (0, width))
            ufunc(left, right, out=windows[..., level, :n_windows])
        windows = windows.reshape(*items.shape[:-1], -1)
        return ufunc(*(windows.take(each, axis=-1, mode="wrap") for each in self._windows))

    @cached_property
    def _n_levels(self) -> int:
        return int(self.sizes.max()).bit_length()

    @cached_property
    def _windows(self) -> tuple[np.ndarray, np.ndarray]:
        levels = np.frexp(self.sizes)[1].astype(np.intp) - 1
        firsts = levels * self.length + self.firsts
        return firsts, firsts + (self.sizes - (1 << levels))

    def sum(self, items: np.ndarray) -> np.ndarray:
        """Each segment's sum, in the items' own type, which must hold the sums."""
        return np.add.reduceat(items, self.firsts, axis=-1, dtype=items.dtype)

    def sum_where(self, items: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The same of the items that are chosen, by each of any number of masks."""
        kept = chosen.astype(items.dtype)  # far faster than a product of mixed types
        kept *= items
        return self.sum(kept)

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
