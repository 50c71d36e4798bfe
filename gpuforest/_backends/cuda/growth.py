"""Grow a batch of trees together, a level at a time, with one synchronisation per level."""

import numpy as np

from gpuforest._backends.constants import MAX_ROWS, SMALL_NODE
from gpuforest._backends.cuda.bags import bags_module, draw_bags
from gpuforest._backends.cuda.leaves import collect_trees
from gpuforest._backends.cuda.levels import Splitter, histogram_bytes
from gpuforest._backends.cuda.runtime import Runtime, Struct, ceil_div
from gpuforest._backends.protocol import CodedTable
from gpuforest._trees.nodes import Array, Trees
from gpuforest._trees.settings import GrowthSettings

BATCH_POSITIONS = 2**27  # a larger batch holds more memory and is no faster
BATCH_TREES = 2**15  # within the limit on a grid's second axis
MEMORY_SHARE = 0.7  # of the free memory, which is an upper bound

# A warp's share of a large node. It shrinks for small batches, to keep every multiprocessor busy.
MIN_CHUNK_ROWS = 256
MAX_CHUNK_ROWS = 2048  # see the bound in kernels/histogram.cuh before raising it past 4,096
CHUNKS_PER_MULTIPROCESSOR = 64
MEDIUM_ROWS_PER_CLASS = 32  # so that large nodes' histograms stay small beside their rows


def trees_per_batch(runtime: Runtime, table: CodedTable, settings: GrowthSettings) -> int:
    n_rows = len(table.codes)
    # A bootstrap holds 63.2% of the rows, give or take 0.31 * sqrt(n_rows).
    n_positions = (
        min(n_rows, int(0.64 * n_rows + 3 * n_rows**0.5)) if settings.bootstrap else n_rows
    )
    n_leaves = min(n_positions // settings.min_leaf_rows + 1, 2 ** min(settings.max_depth, 30))
    is_limited = n_leaves < n_positions or settings.min_split_rows > 2
    n_large = n_positions // _medium_rows(settings, MIN_CHUNK_ROWS)
    tree_bytes = (
        n_rows  # the bag's counts
        + n_positions * (48 + 2 * settings.n_draws)  # rows, slots, queues and staged codes
        + min(n_large, n_leaves) * histogram_bytes(settings)
        + n_leaves * (96 + is_limited * 8 * settings.n_classes)  # the finished tree
    )
    fitting = int(MEMORY_SHARE * runtime.free_bytes()) // tree_bytes
    return max(1, min(fitting, BATCH_POSITIONS // n_positions, MAX_ROWS // n_rows, BATCH_TREES))


def grow_trees(
    runtime: Runtime, table: CodedTable, y: Array, settings: GrowthSettings, tree_keys: np.ndarray
) -> Trees:
    module = bags_module(runtime)
    keys = runtime.upload(tree_keys)
    labels, targets = (y, None) if settings.n_classes else (None, y)
    rows, host_starts = draw_bags(runtime, keys, len(table.codes), labels, settings.bootstrap)
    tree_starts, n_positions = runtime.upload(host_starts), int(host_starts[-1])

    chunk_rows = n_positions // (CHUNKS_PER_MULTIPROCESSOR * runtime.n_multiprocessors)
    chunk_rows = min(max(chunk_rows // 128 * 128, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)
    batch = module.struct(
        "Batch",
        codes=table.codes,
        targets=targets,
        rows=rows,
        staged=runtime.empty((settings.n_draws, n_positions), np.uint16),
        splits=module.empty("Split", n_positions),
        links=runtime.empty((n_positions, 2), np.int32),
        marks=module.zeros("Marks", ceil_div(n_positions, 32)),
        n_positions=n_positions,
        n_features=table.codes.shape[1],
        n_classes=settings.n_classes,
        n_draws=settings.n_draws,
        max_depth=settings.max_depth,
        min_split_rows=settings.min_split_rows,
        min_leaf_rows=settings.min_leaf_rows,
        medium_rows=_medium_rows(settings, chunk_rows),
        chunk_rows=chunk_rows,
    )

    splitter = Splitter(runtime, batch, settings)
    queues: Struct | None = splitter.new_queues(len(keys))
    module.launch_warps("queue_roots", len(keys), batch, queues, keys, tree_starts, len(keys))
    while queues is not None:
        queues = splitter.split_level(queues)
    return collect_trees(runtime, table, batch, tree_starts)


def _medium_rows(settings: GrowthSettings, chunk_rows: int) -> int:
    return max(chunk_rows, MEDIUM_ROWS_PER_CLASS * settings.n_classes, SMALL_NODE)
