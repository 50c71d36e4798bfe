"""A tile: the codes of some candidates (n_candidates, n_nodes) of a block, and their sums.

A search treats `codes` item by item, and leaves to the tile which item belongs to which candidate.
"""

import numpy as np

from gpuforest._backends.cpu.grow.criteria import Scorer
from gpuforest._core.constants import MISSING_CODE


class Tile:
    """The items are (n_candidates, n_rows): every row's code in every candidate of its node."""

    def __init__(self, codes: np.ndarray, scorer: Scorer) -> None:
        self.codes, self.scorer = codes, scorer

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each item its candidate's value."""
        return self.scorer.nodes.spread(values)

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        """The least or greatest item of each candidate."""
        return self.scorer.nodes.reduce(ufunc, items)

    def ranges(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """Each candidate's least and greatest code but NaN, or zeros; and whether any has NaN."""
        least, greatest = self.reduce(np.minimum, self.codes), self.reduce(np.maximum, self.codes)
        if greatest.max() < MISSING_CODE:
            return least, greatest, False
        greatest = np.maximum(self.reduce(np.maximum, self.codes + 1), 1) - 1  # NaN wraps round
        return np.minimum(least, greatest), greatest, True

    def sum_slots(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        """The sums (n_sums, n_candidates, n_nodes, n_slots) of the rows in each slot."""
        return self.scorer.histogram(slots, n_slots)

    def count_slots(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        """The numbers of those rows."""
        return self.scorer.nodes.histogram(slots, n_slots, np.ones(1, np.int32))

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        """The sums (n_sums, n_candidates, n_nodes) of the rows that are chosen."""
        return self.scorer.sum_where(chosen)

    def count_where(self, chosen: np.ndarray) -> np.ndarray:
        """The numbers of those rows."""
        return self.scorer.nodes.sum(chosen.astype(np.int32))
