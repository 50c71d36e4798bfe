"""Blocks: nodes that are searched together, in arrays of a bounded size."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.row_lists import rows_of
from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import N_BUCKETS
from gpuforest._core.threads import stop_if_abandoned

TILE_CANDIDATES = 6  # a full block searches this many candidates at once
_SUMS_PER_ROW = 16  # this many class weights take about the memory of one row
_DRAWN_PER_ROW = 8  # and so do this many candidates of a node


class Nodes(NamedTuple):
    """Open nodes. Each is a range of the batch's row lists."""

    start: np.ndarray
    size: np.ndarray
    tree: np.ndarray
    key: np.ndarray
    depth: np.ndarray
    parent: np.ndarray  # the position of the parent's split
    first_candidate: np.ndarray  # those before it yield no cut


class Block:
    """A copy of some nodes' ranges of the row lists, laid end to end."""

    def __init__(self, entries: np.ndarray, nodes: Nodes, most_rows: int) -> None:
        stop_if_abandoned()
        self.starts, self.trees, self.keys = nodes.start, nodes.tree, nodes.key
        self.nodes, self._most_rows = Segments(nodes.size), most_rows
        self.entries = self.nodes.gather(entries, nodes.start)
        self.rows = rows_of(self.entries)

    def tile_width(self, n_candidates: int, n_classes: int, entry_cost: int | None = None) -> int:
        """Divide candidates evenly into as few tiles as will fit.

        Those that are read from a sparse table's entries have an `entry_cost`.
        """
        sizes = self.nodes.sizes if entry_cost is None else np.minimum(self.nodes.sizes, N_BUCKETS)
        load = int(_loads(sizes, n_classes).sum()) + (entry_cost or 0)
        most = max(TILE_CANDIDATES * self._most_rows // load, 1)
        return -(-n_candidates // -(-n_candidates // most))

    def tiles(
        self, n_candidates: int, n_classes: int, entry_cost: int | None = None
    ) -> list[slice]:
        width = self.tile_width(n_candidates, n_classes, entry_cost)
        return [
            slice(first, min(first + width, n_candidates))
            for first in range(0, n_candidates, width)
        ]


def form_blocks(
    sizes: np.ndarray, n_classes: int, n_drawn: np.ndarray | int, most_rows: int
) -> list[np.ndarray]:
    """Divide nodes evenly into as few blocks as will fit, and give the members of each.

    Each node gets room for as many classes as any in its block holds, so like sizes go together.
    """
    by_size = sizes.argsort()
    ends = np.maximum(_loads(sizes, n_classes), n_drawn // _DRAWN_PER_ROW)[by_size].cumsum()
    n_blocks = -(-int(ends[-1]) // most_rows)
    edges = ends.searchsorted(np.arange(n_blocks + 1) * ends[-1] // n_blocks, "right")
    return [by_size[start:stop] for start, stop in pairwise(edges) if start < stop]


def _loads(sizes: np.ndarray, n_classes: int) -> np.ndarray:
    """Each node's rows, or more where its class weights for every cut would outweigh them."""
    if n_classes <= _SUMS_PER_ROW:
        return sizes
    n_sums = np.minimum(sizes, N_BUCKETS) * np.minimum(sizes, n_classes)
    return np.maximum(sizes, n_sums // _SUMS_PER_ROW)
