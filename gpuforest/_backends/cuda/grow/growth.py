"""Grow a batch of trees together."""

import numpy as np

from gpuforest._backends.cuda.grow.splitter import Splitter, histogram_bytes, most_small_nodes
from gpuforest._backends.cuda.leaves import collect_trees
from gpuforest._backends.cuda.runtime import WARP, Module, Runtime, Struct, as_bytes, ceil_div
from gpuforest._backends.protocol import SparseCodes, TrainingSet, TreePlans
from gpuforest._core.constants import SHORT_SUM, SMALL_NODE
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import Array, Trees

BATCH_ROWS = 2**27  # trees times rows; a batch of this size already fills any GPU
BATCH_TREES = 2**15  # within the limit on a grid's second axis
MEMORY_SHARE = 0.8  # of the free memory, which is an upper bound
RUN_ROWS = 1024  # table rows that one warp lists
CANDIDATE_TILE = 16  # candidates gathered in one pass over the rows
GROUP = 8  # as in kernels/grow/nodes.cuh
CHANNEL_GROUP = 4  # as in kernels/grow/channels.cuh

# A warp's share of a large node. It shrinks for small batches, to keep every multiprocessor busy.
MIN_CHUNK_ROWS = 256
MAX_CHUNK_ROWS = 2048
CHUNKS_PER_MULTIPROCESSOR = 64

# A depth of large nodes takes ten launches, which are most of its time if the batch has few rows.
# One warp then takes nodes of more than a chunk.
FEW_POSITIONS = 2**22
MEDIUM_CELLS = 5 * 8192  # rows times candidates
MEDIUM_ROWS_PER_CLASS = 32  # so that large nodes' histograms stay small beside their rows
MAX_MEDIUM_ROWS = 8192  # kernels/grow/histogram.cuh bounds this


def trees_per_batch(runtime: Runtime, data: TrainingSet, settings: GrowthSettings) -> int:
    """Plans for bags that hold every row."""
    n_rows = len(data.table.codes)
    n_leaves = min(n_rows // settings.min_leaf_rows + 1, 2 ** min(settings.max_depth, 30))
    is_limited = n_leaves < n_rows or settings.min_split_rows > 2
    n_large = min(n_rows // _medium_rows(settings, MIN_CHUNK_ROWS), n_leaves)
    tree_bytes = (
        n_rows
        * (92 + 5 * settings.n_candidates)
        // 2  # the bag, rows, slots, queues and staged codes
        + 16 * n_rows * (settings.criterion == Criterion.ABSOLUTE_ERROR)  # the leaves' weights
        + 32 * most_small_nodes(settings, 1, n_rows)
        + n_large * histogram_bytes(settings)
        + n_leaves * (112 + 8 * settings.n_terms + is_limited * 8 * settings.n_classes)  # the tree
        + (settings.n_outputs > 1) * settings.width * (4 * n_rows + 32 * n_leaves)  # its channels
    )
    fitting = int(MEMORY_SHARE * runtime.free_bytes()) // tree_bytes
    return max(1, min(fitting, BATCH_ROWS // n_rows, BATCH_TREES))


def grow_trees(
    runtime: Runtime, data: TrainingSet, settings: GrowthSettings, plans: TreePlans
) -> Trees:
    order = None
    if settings.criterion == Criterion.ABSOLUTE_ERROR:  # medians need rows in order of target
        order = runtime.upload(runtime.download(data.y).argsort().astype(np.int32))
    module = runtime.module("grow/row_lists", RUN_ROWS=RUN_ROWS, SORTED=order is not None)
    n_trees, n_rows = len(plans.keys), len(data.table.codes)
    n_runs = ceil_div(n_rows, RUN_ROWS)
    sizes = runtime.zeros(n_trees * n_runs + 1, np.int32)
    module.launch_warps(
        "measure_runs", n_trees * n_runs, plans.counts, order, sizes, n_rows, n_runs, n_trees,
        (SHORT_SUM - 1) // MAX_MEDIUM_ROWS,
    )  # fmt: skip
    batch = _new_batch(runtime, module, data, settings, plans, runtime.cumsum(sizes))
    module.launch_warps("list_rows", n_trees * n_runs, batch, order)

    splitter = Splitter(runtime, batch, settings, _count_codes(data))
    module.launch_warps("queue_roots", n_trees, batch, splitter.queues)
    splitter.split_nodes()
    del splitter  # and its queues
    return collect_trees(runtime, data.table, settings, batch)


def _new_batch(
    runtime: Runtime,
    module: Module,
    data: TrainingSet,
    settings: GrowthSettings,
    plans: TreePlans,
    run_ends: Array,
) -> Struct:
    """The `Batch` of kernels/grow/batch.cuh. `run_ends` add up the sizes from `measure_runs`."""

    def upload(array: np.ndarray | None) -> Array:
        return None if array is None else runtime.upload(array)

    table, (n_positions, with_most_draws) = data.table, runtime.download(run_ends[-2:]).tolist()
    warp_rows = (SHORT_SUM - 1) // max(with_most_draws - n_positions, 1)  # that one warp may count
    n_rows, n_features = table.codes.shape
    n_columns = n_features if plans.subspaces is None else plans.subspaces.shape[1]
    chunk_rows = n_positions // (CHUNKS_PER_MULTIPROCESSOR * runtime.n_multiprocessors)
    chunk_rows = min(max(chunk_rows // 128 * 128, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS, warp_rows)
    chunk_rows -= chunk_rows % GROUP
    longer = MEDIUM_CELLS // settings.n_candidates if n_positions <= FEW_POSITIONS else 0
    n_tiles = ceil_div(settings.n_candidates, min(CANDIDATE_TILE, WARP // settings.n_terms))
    staged_stride = GROUP * ceil_div(5 * n_positions, 4 * GROUP)
    is_entropy = settings.criterion in (Criterion.ENTROPY, Criterion.TWO_CLASS_ENTROPY)
    entries = table.codes if isinstance(table.codes, SparseCodes) else None
    has_labels, has_channels = data.y.dtype == np.uint16, settings.n_outputs > 1
    n_groups = ceil_div(len(settings.channels), CHANNEL_GROUP)
    return module.struct(
        "Batch",
        codes=entries.steps if entries else table.codes if settings.n_terms == 1 else None,
        entry_starts=entries and entries.starts,
        entry_rows=entries and entries.rows,
        bases=entries and entries.bases,
        values=None if settings.n_terms == 1 else table.codes,
        lows=as_bytes(table.lows),
        highs=as_bytes(table.highs),
        code_starts=table.starts,
        labels=data.y if has_labels else None,
        targets=None if has_labels else data.y,
        weights=data.weights,
        level_starts=upload(data.level_starts),
        directions=upload(settings.directions),
        tree_keys=upload(plans.keys),
        counts=plans.counts,
        class_factors=upload(plans.class_factors),
        min_leaf_weights=upload(plans.min_leaf_weights),
        min_gains=upload(plans.min_gains),
        subspaces=upload(plans.subspaces),
        level_ranks=upload(plans.level_ranks),
        run_ends=run_ends,
        row_indices=runtime.empty((2, n_positions), np.uint32),
        row_loads=runtime.empty((2, n_positions), np.uint32),
        staged=runtime.empty((settings.n_candidates, staged_stride), np.uint16),
        splits=module.empty("Split", n_positions),
        links=runtime.empty((n_positions, 2), np.int32),
        marks=module.zeros("Marks", ceil_div(n_positions, 32)),
        entropy_terms=runtime.empty(SHORT_SUM, np.float64) if is_entropy else None,
        n_positions=n_positions,
        staged_stride=staged_stride,
        n_trees=len(plans.keys),
        n_table_rows=n_rows,
        n_runs=(len(run_ends) - 1) // len(plans.keys),
        n_features=n_features,
        n_columns=n_columns,
        n_codes=table.lows.shape[1],
        n_levels=0 if data.level_starts is None else data.level_starts[-1],
        n_classes=settings.n_classes,
        value_kind=ord(table.lows.dtype.kind),
        value_bits=8 * table.lows.dtype.itemsize,
        n_candidates=settings.n_candidates,
        tile_candidates=ceil_div(settings.n_candidates, n_tiles),
        n_all_candidates=max(n_columns, settings.n_candidates),
        max_depth=settings.max_depth,
        min_split_rows=settings.min_split_rows,
        min_leaf_rows=settings.min_leaf_rows,
        medium_rows=min(_medium_rows(settings, max(chunk_rows, longer)), warp_rows),
        chunk_rows=chunk_rows,
        channels=upload(settings.channels.view(np.uint8)) if has_channels else None,
        channel_targets=runtime.empty((n_groups, n_positions), np.uint64) if has_channels else None,
        gain_divisor=settings.gain_divisor,
        n_channels=len(settings.channels),
        n_outputs=settings.n_outputs,
    )


def _count_codes(data: TrainingSet) -> int:
    """A bound on any candidate's codes. Those of a categorical column are ranks of its levels."""
    n_levels = 0 if data.level_starts is None else int(np.diff(data.level_starts).max())
    return max(data.table.lows.shape[1], n_levels)


def _medium_rows(settings: GrowthSettings, wanted: int) -> int:
    by_classes = MEDIUM_ROWS_PER_CLASS * max(settings.n_classes, len(settings.channels))
    return min(max(wanted, by_classes, SMALL_NODE), MAX_MEDIUM_ROWS)
