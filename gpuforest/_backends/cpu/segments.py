"""Arrays whose last axis is divided into consecutive ranges, such as the rows of several nodes."""

import numpy as np


class Segments:
    """Ranges of the given sizes, laid end to end."""

    def __init__(self, sizes: np.ndarray) -> None:
        ends = sizes.cumsum()
        self.sizes, self.firsts, self.lasts = sizes, ends - sizes, ends - 1
        self.length = int(ends[-1])

    def __len__(self) -> int:
        return len(self.sizes)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each item its segment's value."""
        return values.repeat(self.sizes, axis=-1)

    def count_from(self, starts: np.ndarray | int) -> np.ndarray:
        """Number each segment's items, from its own start."""
        numbers = self.spread(starts - self.firsts)
        numbers += np.arange(self.length)
        return numbers

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        """Combine each segment's items. No segment may be empty."""
        return ufunc.reduceat(items, self.firsts, axis=-1)

    def accumulate(self, items: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Running sums of integers within each segment, given the segments' totals."""
        sums = items.cumsum(axis=-1)
        sums -= self.spread(totals.cumsum(axis=-1) - totals)
        return sums
