"""Read candidates from a sparse table's entries, where those are far fewer than the nodes' rows."""

import numpy as np

from gpuforest._backends.cpu.grow.block import Block
from gpuforest._backends.cpu.grow.criteria import Scorer
from gpuforest._backends.cpu.grow.tiles import SparseTile
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import CodedTable

CELLS_PER_ENTRY = 2  # an entry costs as much as this many cells of a dense tile
_SUMS_PER_CELL = 4  # and each of its sums, one for each class, adds to that


class EntrySource:
    """For one batch of trees."""

    def __init__(self, table: CodedTable, n_trees: int) -> None:
        self._steps, self._bases, self._n_rows = table.steps, table.bases, len(table.codes)
        self._lengths = np.diff(self._steps.indptr)
        self._places = np.zeros(n_trees * self._n_rows, np.int32)  # in a tree's row's latest block

    def open(self, block: Block, features: np.ndarray, n_sums: int) -> int | None:
        """Prepare to read these columns (candidates, nodes) if that pays. Gives one's cost."""
        n_entries = int(self._lengths.take(features).sum()) // len(features)
        cost = (CELLS_PER_ENTRY + n_sums // _SUMS_PER_CELL) * n_entries
        if cost >= block.nodes.length:
            return None
        cells = block.nodes.spread(block.trees * self._n_rows) + block.rows
        self._places[cells] = np.arange(block.nodes.length)
        return cost

    def read(self, block: Block, features: np.ndarray, scorer: Scorer) -> SparseTile:
        """The tile of some of the columns for which the block is open."""
        columns = Segments(self._lengths.take(features.ravel()))
        entries = columns.count_from(self._steps.indptr.take(features.ravel()))
        of_nodes = np.array([block.trees * self._n_rows, block.nodes.firsts, block.nodes.lasts])
        offsets, firsts, lasts = columns.spread(np.tile(of_nodes, len(features)))
        rows = self._steps.indices.take(entries)
        places = self._places.take(offsets + rows).clip(firsts, lasts)
        kept = np.flatnonzero(block.rows.take(places) == rows)

        counts = np.diff(kept.searchsorted(columns.firsts), append=len(kept))
        bases = self._bases.take(features)
        codes = self._steps.data.take(entries.take(kept)) + bases.repeat(counts)
        return SparseTile(codes, scorer, places.take(kept), counts.reshape(features.shape), bases)
