"""Arrays whose last axis is divided into consecutive ranges, such as the rows of several nodes."""

from functools import cached_property

import numpy as np


class Segments:
    """Ranges of the given sizes, none of them empty, laid end to end."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes = sizes
        ends = sizes.cumsum()
        self.firsts = ends - sizes
        self.lasts = ends - 1
        self.length = int(ends[-1])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def owners(self) -> np.ndarray:
        """The segment of each item."""
        return np.arange(len(self)).repeat(self.sizes)

    @cached_property
    def places(self) -> np.ndarray:
        """Each item's place within its segment."""
        return np.arange(self.length) - self.spread(self.firsts)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each item its segment's value."""
        return values.repeat(self.sizes, axis=-1)

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        return ufunc.reduceat(items, self.firsts, axis=-1)

    def accumulate(self, items: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Turn whole numbers into running sums within each segment, given the segments' totals."""
        items[..., self.firsts[1:]] -= totals[..., :-1]
        return items.cumsum(axis=-1, out=items)

    def runs(self, values: np.ndarray) -> "Segments":
        """Divide the segments further wherever `values` changes."""
        is_first = np.ones(self.length + 1, bool)
        is_first[1:-1] = values[1:] != values[:-1]
        is_first[self.firsts] = True
        return Segments(np.diff(np.flatnonzero(is_first)))
