"""Grow a batch of trees together, as docs/algorithm.md defines them.

A node is a range of the batch's row lists, and a split is named by the position at which its right
child starts. Sorting the splits by position therefore numbers them from left to right.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuforest._backends.constants import N_BUCKETS, SMALL_NODE
from gpuforest._backends.cpu.bags import list_rows, rows_of, weights_of
from gpuforest._backends.cpu.candidates import gather_codes
from gpuforest._backends.cpu.criteria import SCORERS
from gpuforest._backends.cpu.histogram import search_large_nodes, zoom
from gpuforest._backends.cpu.leaves import leaf_classes, leaf_means
from gpuforest._backends.cpu.partition import partition
from gpuforest._backends.cpu.random import child_keys, draw_features, root_keys
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.small_nodes import search_small_nodes
from gpuforest._backends.cpu.thresholds import place_thresholds
from gpuforest._backends.protocol import CodedTable
from gpuforest._trees.nodes import Trees
from gpuforest._trees.settings import GrowthSettings

BATCH_ROWS = 2**19
BLOCK_ROWS = 2**14
TILE_CELLS = 2**16


class _Nodes(NamedTuple):
    start: np.ndarray
    size: np.ndarray
    key: np.ndarray
    depth: np.ndarray
    parent: np.ndarray  # the position of the parent's split, or -1 for a root
    first_draw: np.ndarray  # earlier draws have yielded no cut


class _Splits(NamedTuple):
    position: np.ndarray
    parent: np.ndarray
    feature: np.ndarray
    gain: np.ndarray
    left_code: np.ndarray
    right_code: np.ndarray
    missing_left: np.ndarray


def _take(record, index):
    return type(record)(*(field[index] for field in record))


def _join(records):
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))


def trees_per_batch(table: CodedTable, settings: GrowthSettings) -> int:
    return max(BATCH_ROWS // len(table.codes), 1)


def grow_trees(
    table: CodedTable, y: np.ndarray, settings: GrowthSettings, tree_keys: np.ndarray
) -> Trees:
    entries, sizes = list_rows(y, tree_keys, settings.bootstrap)
    tree_starts = sizes.cumsum() - sizes
    zeros = np.zeros_like(sizes)
    nodes = _Nodes(tree_starts, sizes, root_keys(tree_keys), zeros, zeros - 1, zeros)
    dtypes = np.intp, np.intp, np.int32, np.float64, np.uint16, np.uint16, np.uint8
    splits = [_Splits(*(np.empty(0, dtype) for dtype in dtypes))]
    while True:
        low, high = y[rows_of(entries[[nodes.start, nodes.start + nodes.size - 1]])]
        is_open = (low != high) & (nodes.size >= settings.min_split_rows)
        is_open &= (nodes.depth < settings.max_depth) & (nodes.first_draw < table.codes.shape[1])
        if not is_open.any():
            return _assemble(table, y, settings, entries, tree_starts, _join(splits))
        following = []
        for block in _blocks(_take(nodes, np.flatnonzero(is_open)), settings):
            with np.errstate(divide="ignore", invalid="ignore"):
                found, more = _split_block(table, y, settings, entries, block)
            splits.append(found)
            following += more
        nodes = _join(following)


def _blocks(nodes: _Nodes, settings: GrowthSettings) -> Iterator[_Nodes]:
    order = np.argsort(nodes.size)
    size = nodes.size[order]
    n_sums = np.minimum(size, max(settings.n_classes, 1))
    cost = np.maximum(size, np.minimum(size, N_BUCKETS) * n_sums // 4)
    group = 2 * (cost.cumsum() // BLOCK_ROWS) + (size > SMALL_NODE)
    for index in np.split(order, np.flatnonzero(np.diff(group)) + 1):
        yield _take(nodes, index)


def _split_block(table, y, settings, entries, block):
    nodes = Segments(block.size)
    positions = nodes.spread(block.start) + nodes.places
    own_entries = entries.take(positions)
    rows, weights = rows_of(own_entries), weights_of(own_entries).astype(np.float64)
    scorer = SCORERS[settings.criterion](y.take(rows), weights, nodes)
    is_small = block.size[0] <= SMALL_NODE
    search = search_small_nodes if is_small else search_large_nodes
    n_features = table.codes.shape[1]

    draws = np.minimum(block.first_draw + np.arange(settings.n_draws)[:, None], n_features - 1)
    features = draw_features(block.key, draws.astype(np.uint32), n_features)
    tile = max(TILE_CELLS // nodes.length, 1)
    for first in range(0, settings.n_draws, tile):
        codes = gather_codes(table.codes, features[first : first + tile], rows, nodes)
        found = search(codes, scorer, settings.min_leaf_rows)
        found = found._replace(draw=found.draw + first)
        cuts = cuts.updated(found.score > cuts.score, found) if first else found
    feature = features[cuts.draw, np.arange(len(nodes))].astype(np.int32)
    codes = gather_codes(table.codes, feature, rows, nodes)
    if not is_small:
        cuts = zoom(cuts, codes, scorer, settings.min_leaf_rows)
    is_split = cuts.score > -np.inf
    cuts = cuts._replace(code=np.where(is_split, cuts.code, 65535))
    order, sides = partition(codes, weights, cuts, nodes)
    entries[positions] = own_entries.take(order)

    middle = block.start + sides.n_left
    depth, zeros = block.depth + 1, np.zeros_like(middle)
    left = _Nodes(block.start, sides.n_left, child_keys(block.key, 0), depth, middle, zeros)
    right = _Nodes(
        middle, block.size - sides.n_left, child_keys(block.key, 1), depth, middle, zeros
    )
    again = block._replace(first_draw=block.first_draw + settings.n_draws)
    splits = _Splits(middle, block.parent, feature, scorer.gain(cuts.score), *sides[1:])
    return _take(splits, is_split), [
        _take(left, is_split),
        _take(right, is_split),
        _take(again, ~is_split),
    ]


def _assemble(table, y, settings, entries, tree_starts, splits):
    splits = _take(splits, np.argsort(splits.position))
    n_splits = len(splits.position)
    split_starts = np.append(np.searchsorted(splits.position, tree_starts), n_splits)
    tree = np.arange(len(tree_starts)).repeat(np.diff(split_starts))
    link = (np.arange(n_splits) - split_starts[tree]).astype(np.int32)
    children = ~np.stack([link, link + 1], axis=1)
    root = np.full(len(tree_starts), ~0, np.int32)
    is_root = splits.parent < 0
    root[tree[is_root]] = link[is_root]
    side = (splits.position > splits.parent)[~is_root].astype(np.intp)
    children[np.searchsorted(splits.position, splits.parent[~is_root]), side] = link[~is_root]
    threshold, threshold_rest = place_thresholds(
        table, splits.feature, splits.left_code, splits.right_code
    )

    leaves = Segments(
        np.diff(np.sort(np.append(splits.position, tree_starts)), append=len(entries))
    )
    targets, weights = y.take(rows_of(entries)), weights_of(entries)
    leaf_weight = leaves.reduce(np.add, weights).astype(np.float64)
    if settings.n_classes:
        trees = Segments(np.diff(split_starts) + 1)
        leaf_mean = np.empty(0)
        leaf_class, shares, share_starts = leaf_classes(
            targets, weights, leaves, leaf_weight, trees, settings.n_classes
        )
    else:
        leaf_mean = leaf_means(targets, weights, leaves, leaf_weight)
        leaf_class, shares = np.empty(0, np.int32), np.empty((0, 0))
        share_starts = np.zeros_like(split_starts)
    return Trees(
        split_starts=split_starts,
        share_starts=share_starts,
        root=root,
        feature=splits.feature,
        threshold=threshold,
        threshold_rest=threshold_rest,
        missing_left=splits.missing_left,
        children=children,
        gain=splits.gain,
        leaf_rows=leaves.sizes.astype(np.int32),
        leaf_weight=leaf_weight,
        leaf_mean=leaf_mean,
        leaf_class=leaf_class,
        shares=shares,
    )
