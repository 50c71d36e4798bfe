"""Find cells among a sparse table's entries. The twin of `kernels/sparse.cuh`."""

import numpy as np

FILTER_BYTES = 8  # for each entry, at least


class StoredCells:
    """Cell `index` of a CSR table's row, or a CSC table's column, is `line * stride + index`.

    Most cells that are asked for are not stored. A filter rules those out with one look-up, so
    that only the others need a binary search.
    """

    def __init__(self, starts: np.ndarray, indices: np.ndarray, line_length: int) -> None:
        self.stride = line_length | 1  # odd, so that the lines do not pile up in the filter
        firsts = np.arange(len(starts) - 1) * self.stride
        self._cells = np.append(firsts.repeat(np.diff(starts)) + indices[: starts[-1]], 2**63 - 1)
        self._bits = (FILTER_BYTES * len(self._cells)).bit_length()
        self._filter = np.zeros(1 << self._bits, np.uint8)
        places, bits = self._byte_of(self._cells), self._bit_of(self._cells)
        self._filter[places] = bits
        (lost,) = (self._filter.take(places) != bits).nonzero()  # few, and `at` is slow
        np.bitwise_or.at(self._filter, places.take(lost), bits.take(lost))

    def find(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these cells are stored, as places in the flattened array, and their entries."""
        marks = self._filter.take(self._byte_of(cells), mode="wrap")
        places = np.flatnonzero(marks != 0)
        places = places.compress(marks.take(places) & self._bit_of(cells.take(places)))
        wanted = cells.take(places)
        entries = self._cells.searchsorted(wanted)
        is_stored = self._cells.take(entries) == wanted
        return places[is_stored], entries[is_stored]

    def _byte_of(self, cells: np.ndarray) -> np.ndarray:
        return cells & (len(self._filter) - 1)

    def _bit_of(self, cells: np.ndarray) -> np.ndarray:
        return np.uint8(1) << (cells >> self._bits & 7).astype(np.uint8)
