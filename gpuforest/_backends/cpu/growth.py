"""Grow a batch of trees together, as docs/algorithm.md defines them.

A node is a range of the batch's row lists. Each round searches all open nodes, a block at a time,
and partitions their ranges in place.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from gpuforest._backends.cpu.bags import list_rows, rows_of
from gpuforest._backends.cpu.block import Block, form_blocks
from gpuforest._backends.cpu.criteria import SCORERS
from gpuforest._backends.cpu.numbering import NO_PARENT, Splits, number_nodes
from gpuforest._backends.cpu.partition import partition
from gpuforest._backends.cpu.random import child_keys, root_keys
from gpuforest._backends.cpu.search import count_constant_draws, find_cuts
from gpuforest._backends.protocol import CodedTable
from gpuforest._trees.nodes import Trees
from gpuforest._trees.settings import GrowthSettings

BATCH_ROWS = 2**20  # many trees share the last rounds, whose few nodes cost mostly Python calls


class _Nodes(NamedTuple):
    start: np.ndarray
    size: np.ndarray
    key: np.ndarray
    depth: np.ndarray
    parent: np.ndarray  # the position of the parent's split
    first_draw: np.ndarray  # the draws before it yield no cut


_Record = TypeVar("_Record", _Nodes, Splits)


def _take(record: _Record, indices: np.ndarray) -> _Record:
    return type(record)(*(field.take(indices) for field in record))


def _join(records: list[_Record]) -> _Record:
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))


def trees_per_batch(table: CodedTable, settings: GrowthSettings) -> int:
    """Regression trees have several times the nodes, so they come in smaller batches."""
    return max(BATCH_ROWS // (len(table.codes) * (1 if settings.n_classes else 4)), 1)


def grow_trees(
    table: CodedTable, y: np.ndarray, settings: GrowthSettings, tree_keys: np.ndarray
) -> Trees:
    """Grow one tree for each uint64 key."""
    # glibc keeps freed memory in proportion to the largest array that it has freed, up to 32 MiB.
    # Without this untouched one, it returns every block's arrays and faults their pages in again.
    np.empty(30 * 2**20, np.uint8)

    entries, sizes = list_rows(y, tree_keys, settings.bootstrap)
    tree_starts = sizes.cumsum() - sizes
    zeros = np.zeros_like(sizes)
    roots = _Nodes(tree_starts, sizes, root_keys(tree_keys), zeros, zeros + NO_PARENT, zeros)
    splits = _find_splits(table.codes, y, settings, entries, roots)
    splits = _take(splits, splits.position.argsort())
    return number_nodes(table, y, settings.n_classes, entries, tree_starts, splits)


def _find_splits(
    codes: np.ndarray, y: np.ndarray, settings: GrowthSettings, entries: np.ndarray, nodes: _Nodes
) -> Splits:
    """Split `nodes` and their descendants until only leaves remain."""
    found = [Splits.none()]
    while True:
        ends = entries.take([nodes.start, nodes.start + nodes.size - 1])
        least, greatest = y.take(rows_of(ends))
        is_open = (least != greatest) & (nodes.size >= settings.min_split_rows)
        is_open &= (nodes.depth < settings.max_depth) & (nodes.first_draw < codes.shape[1])
        open_nodes = is_open.nonzero()[0]
        if not len(open_nodes):
            return _join(found)

        following = []
        for members in form_blocks(nodes.size[open_nodes], settings.n_classes):
            block_nodes = _take(nodes, open_nodes[members])
            splits, children, uncut = _split_block(codes, y, settings, entries, block_nodes)
            found.append(splits)
            following += [*children, _draw_again(codes, settings.n_draws, entries, uncut)]
        nodes = _join(following)


def _split_block(
    codes: np.ndarray, y: np.ndarray, settings: GrowthSettings, entries: np.ndarray, nodes: _Nodes
) -> tuple[Splits, list[_Nodes], _Nodes]:
    """Search and partition. Returns the splits, their children, and the nodes that found no cut."""
    block = Block(entries, nodes.start, nodes.size)
    scorer = SCORERS[settings.criterion](y.take(block.rows), block.weights, block.nodes)
    cuts, feature, cut_codes = find_cuts(
        codes, block, scorer, nodes.key, nodes.first_draw, settings
    )
    n_left, *sides = partition(entries, block, cut_codes, cuts)

    has_cut = cuts.score > -np.inf
    cut, uncut = has_cut.nonzero()[0], (~has_cut).nonzero()[0]
    middle, zeros = nodes.start + n_left, np.zeros_like(n_left)
    splits = Splits(middle, nodes.parent, feature.astype(np.int32), scorer.gain(cuts.score), *sides)
    children = [
        _take(_Nodes(start, size, child_keys(nodes.key, side), nodes.depth + 1, middle, zeros), cut)
        for side, (start, size) in enumerate([(nodes.start, n_left), (middle, nodes.size - n_left)])
    ]
    return _take(splits, cut), children, _take(nodes, uncut)


def _draw_again(codes: np.ndarray, n_draws: int, entries: np.ndarray, nodes: _Nodes) -> _Nodes:
    """Move nodes on to their next `n_draws` draws that are not all constant, or past the last."""
    n_features = codes.shape[1]
    draw = nodes.first_draw + n_draws
    pending = np.arange(len(draw))
    while len(pending := pending[draw[pending] < n_features]):
        block = Block(entries, nodes.start[pending], nodes.size[pending])
        count, all_constant = count_constant_draws(codes, block, nodes.key[pending], draw[pending])
        draw[pending] += count
        pending = pending[all_constant]
    return nodes._replace(first_draw=np.where(draw < n_features, draw - draw % n_draws, n_features))
