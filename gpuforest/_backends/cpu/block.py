"""Blocks: nodes that are searched together, in arrays that stay in the processor's cache."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.constants import N_BUCKETS, SMALL_NODE
from gpuforest._backends.cpu.row_lists import rows_of
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.threads import stop_if_abandoned

# Smaller values cost more in Python calls than they save in cache misses.
BLOCK_ROWS = 2**16  # rows in a block, unless one node has more
TILE_CODES = 2**18  # codes of a block's candidates that are searched at once
_SUMS_PER_ROW = 16  # this many class weights take about the memory of one row


class Nodes(NamedTuple):
    """Open nodes. Each is a range of the batch's row lists."""

    start: np.ndarray
    size: np.ndarray
    tree: np.ndarray
    key: np.ndarray
    depth: np.ndarray
    parent: np.ndarray  # the position of the parent's split
    first_draw: np.ndarray  # the draws before it yield no cut


class Block:
    """A copy of some nodes' ranges of the row lists, laid end to end."""

    def __init__(self, entries: np.ndarray, nodes: Nodes) -> None:
        stop_if_abandoned()
        self.starts, self.trees, self.keys = nodes.start, nodes.tree, nodes.key
        self.nodes = Segments(nodes.size)
        self.entries = entries.take(self.nodes.count_from(nodes.start))
        self.rows = rows_of(self.entries)

    def tiles(self, n_draws: int, n_classes: int) -> list[slice]:
        """Divide the draws evenly into as few tiles as will fit."""
        most = max(TILE_CODES // int(_loads(self.nodes.sizes, n_classes).sum()), 1)
        width = -(-n_draws // -(-n_draws // most))
        return [slice(first, min(first + width, n_draws)) for first in range(0, n_draws, width)]


def form_blocks(sizes: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Group nodes of like size, by their indices. Pairs, small and larger nodes never mix."""
    order = np.minimum(sizes, 255).astype(np.uint8).argsort(kind="stable")  # a radix sort
    sizes = sizes[order]
    block = _loads(sizes, n_classes).cumsum() // BLOCK_ROWS + (sizes > 2) + (sizes > SMALL_NODE)
    return np.split(order, np.flatnonzero(np.diff(block)) + 1)


def _loads(sizes: np.ndarray, n_classes: int) -> np.ndarray:
    """Each node's rows, or more where its class weights for every cut would outweigh them."""
    n_sums = np.minimum(sizes, N_BUCKETS) * np.minimum(sizes, n_classes)
    return np.maximum(sizes, n_sums // _SUMS_PER_ROW)
