"""A tile: the codes of some candidates (n_candidates, n_nodes) of a block, and their sums.

A search treats `codes` item by item, and leaves to the tile which item belongs to which candidate.
A tile of a sparse table reads its entries, where those are far fewer than the nodes' rows.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array

from gpuforest._backends.cpu.grow.block import Block
from gpuforest._backends.cpu.grow.criteria import Scorer
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.stored import StoredCells
from gpuforest._backends.protocol import SparseCodes
from gpuforest._core.constants import MISSING_CODE

CELLS_PER_ENTRY = 2  # an entry costs as much as this many cells of a dense tile
_SUMS_PER_CELL = 4  # and each of its sums, one for each class, adds to that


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

    def weigh_missing(self) -> np.ndarray:
        """The weight (n_candidates, n_nodes) of the rows that hold NaN."""
        return self.scorer.weight_of(self.sum_where(self.codes == MISSING_CODE))

    def count_where(self, chosen: np.ndarray) -> np.ndarray:
        """The numbers of those rows."""
        return self.scorer.nodes.sum(chosen.astype(np.int32))


class SparseTile(Tile):
    """The items are a sparse table's entries, and for each candidate one for all its other rows."""

    def __init__(
        self,
        codes: np.ndarray,
        scorer: Scorer,
        rows: np.ndarray,
        counts: np.ndarray,
        bases: np.ndarray,
    ) -> None:
        """Each candidate has `counts` of the entries in turn, and its base for their absence."""
        self._shape, self._items = counts.shape, Segments(counts.ravel() + 1)
        others = self._items.firsts
        self._counts = np.ones(self._items.length, np.int32)
        self._counts[others] = 0
        entries = self._counts.nonzero()[0]
        self._counts[others] = (scorer.nodes.sizes - counts).ravel()

        self._sums = np.zeros((len(scorer.totals), self._items.length), np.int64)
        self._sums[:, entries] = scorer.sums_of(rows)
        self._sums[:, others] = np.tile(scorer.totals, len(counts)) - self._items.sum(self._sums)

        super().__init__(np.empty(self._items.length, np.uint16), scorer)
        self.codes[entries], self.codes[others] = codes, bases.ravel()
        unused = others[self._counts[others] == 0]  # these must not widen a candidate's range
        self.codes[unused] = self.codes[unused + 1]

    def spread(self, values: np.ndarray) -> np.ndarray:
        return self._items.spread(values.ravel())

    def reduce(self, ufunc: np.ufunc, items: np.ndarray) -> np.ndarray:
        return self._items.reduce(ufunc, items).reshape(self._shape)

    def sum_slots(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        slots = np.broadcast_to(slots, self._sums.shape)
        return self._items.histogram(slots, n_slots, self._sums).reshape(-1, *self._shape, n_slots)

    def count_slots(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        return self._items.histogram(slots[None], n_slots, self._counts).reshape(*self._shape, -1)

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        return self._items.sum(self._sums * chosen).reshape(-1, *self._shape)

    def count_where(self, chosen: np.ndarray) -> np.ndarray:
        return self._items.sum(self._counts * chosen).reshape(self._shape)


class EntrySource:
    """Reads a sparse table's codes, for one batch of trees."""

    def __init__(self, codes: SparseCodes, n_trees: int) -> None:
        self._codes, self._n_rows, self._lengths = codes, len(codes), np.diff(codes.starts)
        self._cells = StoredCells(codes.starts, codes.rows, len(codes))
        # Each tree's rows are numbered anew in every block, on from those of all earlier blocks.
        self._places, self._n_placed = np.full(n_trees * self._n_rows, -1), 0
        self._latest: Block | None = None

    def gather(self, block: Block, features: np.ndarray) -> np.ndarray:
        """Each row's codes (..., n_rows) in its node's columns (..., n_nodes)."""
        cells = block.nodes.spread(features * self._cells.stride)
        cells += block.rows
        places, entries = self._cells.find(cells)
        codes = block.nodes.spread(self._codes.bases.take(features))
        codes.reshape(-1)[places] += self._codes.steps.take(entries)
        return codes

    def may_vary(self, block: Block, features: np.ndarray) -> np.ndarray:
        """False for the columns (candidates, nodes) that are seen to have no entry in their node.

        A column is not looked through if the node's rows are fewer, or are likely to hold an entry.
        """
        lengths, sizes = self._lengths.take(features), block.nodes.sizes
        may_vary = (lengths * CELLS_PER_ENTRY > sizes) | (lengths > self._n_rows // sizes)
        short = np.flatnonzero(~may_vary & (lengths > 0))
        if len(short):
            columns, _, _, kept = self._find(block, features.take(short), short % len(block.nodes))
            may_vary.put(columns.spread(short).take(kept), True)
        return may_vary

    @cached_property
    def _by_rows(self) -> csr_array:
        rows, starts = self._codes.rows[: self._codes.starts[-1]], self._codes.starts
        return csc_array((np.ones(len(rows), bool), rows, starts), self._codes.shape).tocsr()

    @cached_property
    def row_lengths(self) -> np.ndarray:
        return np.diff(self._by_rows.indptr).astype(np.intp)

    def list_entries(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The node and the column of each entry in the block's rows."""
        rows = Segments(self.row_lengths.take(block.rows))
        entries = rows.count_from(self._by_rows.indptr.take(block.rows))
        nodes = np.arange(len(block.nodes)).repeat(block.nodes.sum(rows.sizes))
        return nodes, self._by_rows.indices.take(entries)

    def cost(self, block: Block, features: np.ndarray, n_sums: int) -> int | None:
        """What one of these candidates costs to `read`, if that is less than its rows do."""
        n_entries = int(self._lengths.take(features).sum()) // len(features)
        cost = (CELLS_PER_ENTRY + n_sums // _SUMS_PER_CELL) * n_entries
        return cost if cost < block.nodes.length else None

    def read(self, block: Block, features: np.ndarray, scorer: Scorer) -> SparseTile:
        """The tile of these columns (candidates, nodes)."""
        node = np.tile(np.arange(len(block.nodes)), len(features))
        columns, entries, places, kept = self._find(block, features.ravel(), node)
        counts = np.diff(kept.searchsorted(columns.firsts), append=len(kept))
        bases = self._codes.bases.take(features)
        codes = self._codes.steps.take(entries.take(kept)) + bases.repeat(counts)
        return SparseTile(codes, scorer, places.take(kept), counts.reshape(features.shape), bases)

    def _find(
        self, block: Block, features: np.ndarray, node: np.ndarray
    ) -> tuple[Segments, np.ndarray, np.ndarray, np.ndarray]:
        """The columns' entries and their places in the block, and which lie in the given nodes."""
        offsets = block.trees * self._n_rows
        if self._latest is not block:
            self._latest, cells = block, block.nodes.spread(offsets) + block.rows
            self._places[cells] = np.arange(self._n_placed, self._n_placed + block.nodes.length)
            self._n_placed += block.nodes.length
        columns = Segments(self._lengths.take(features))
        entries = columns.count_from(self._codes.starts.take(features))
        cells = columns.spread(offsets.take(node))
        cells += self._codes.rows.take(entries, mode="wrap")
        places = self._places.take(cells, mode="wrap") - (self._n_placed - block.nodes.length)
        is_kept = places >= columns.spread(block.nodes.firsts.take(node))
        is_kept &= places <= columns.spread(block.nodes.lasts.take(node))
        return columns, entries, places, np.flatnonzero(is_kept)
