"""Draw bags, add up their rows by class and by level, and reweigh rows for boosting."""

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Runtime, ceil_div
from gpuforest._backends.protocol import BagRule, LevelTargets
from gpuforest._model.trees import Array

BLOCK = 256
THREAD_DRAWS = 4  # short blocks would be limited by the rate at which a GPU starts them

SUM_THREADS = 512
CHUNK_ROWS = 2**15  # a block's share, enough to pay for clearing and flushing its cells
SHARED_CELLS = 6144  # 48 KB

THREAD_ROWS = 16  # so that few warps add to the two sums


def draw_bags(runtime: Runtime, keys: np.ndarray, rule: BagRule) -> Array:
    module = runtime.module("bagging/bags")
    n_trees, n_cells = len(keys), len(keys) * rule.n_units
    words, tree_keys = runtime.zeros(ceil_div(n_cells, 4), np.uint32), runtime.upload(keys)
    module.launch(
        "draw_bags", (ceil_div(rule.n_draws, BLOCK * THREAD_DRAWS), n_trees), BLOCK,
        tree_keys, rule.drops, words, rule.n_units, rule.n_draws, int(rule.replace),
    )  # fmt: skip
    counts = words.view(np.uint8)[:n_cells].reshape(n_trees, rule.n_units)
    if rule.groups is None:
        return counts
    n_rows = len(rule.groups)
    row_counts = runtime.empty((n_trees, n_rows), np.uint8)
    module.launch(
        "spread_groups", (ceil_div(n_rows, BLOCK * THREAD_DRAWS), n_trees), BLOCK,
        tree_keys, counts, rule.groups, rule.row_drops, row_counts,
        rule.n_units, n_rows, rule.n_draws,
    )  # fmt: skip
    return row_counts


def thin_bags(
    runtime: Runtime, keys: np.ndarray, counts: Array | None, labels: Array, rates: np.ndarray
) -> Array:
    thinned = runtime.empty((len(keys), len(labels)), np.uint8)
    runtime.module("bagging/bags").launch(
        "thin_bags", (ceil_div(len(labels), BLOCK * THREAD_DRAWS), len(keys)), BLOCK,
        runtime.upload(keys), counts, labels, runtime.upload(rates), thinned,
        len(labels), rates.shape[1],
    )  # fmt: skip
    return thinned


def extend_bags(
    runtime: Runtime,
    keys: np.ndarray,
    counts: Array,
    labels: Array,
    parents: Array,
    rates: np.ndarray,
) -> Array:
    extended = runtime.empty((len(keys), len(labels)), np.uint8)
    runtime.module("bagging/bags").launch(
        "extend_bags", (ceil_div(len(labels), BLOCK * THREAD_DRAWS), len(keys)), BLOCK,
        runtime.upload(keys), counts, labels, parents, runtime.upload(rates), extended,
        counts.shape[1], parents.shape[1], rates.shape[1],
    )  # fmt: skip
    return extended


def sum_classes(
    runtime: Runtime,
    y: Array,
    weights: Array | None,
    n_classes: int,
    counts: Array | None,
    weight_scale: float,
) -> np.ndarray:
    n_trees, n_rows, n_cells = 1 if counts is None else len(counts), len(y), max(n_classes, 1)
    sums = runtime.zeros((n_trees, n_cells), np.uint64)
    n_shared = n_cells if n_cells <= SHARED_CELLS else 0
    runtime.module("bagging/bag_sums").launch(
        "sum_classes", (ceil_div(n_rows, CHUNK_ROWS), n_trees), SUM_THREADS,
        counts, weights, weight_scale, y if n_classes else None, sums,
        n_rows, CHUNK_ROWS, n_cells, n_shared, shared_bytes=8 * n_shared,
    )  # fmt: skip
    return runtime.download(sums).view(np.int64)


def sum_levels(
    runtime: Runtime,
    levels: Array,
    starts: np.ndarray,
    targets: LevelTargets,
    counts: Array | None,
    weights: Array | None,
    weight_scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    module = runtime.module("bagging/bag_sums")
    n_trees, (n_columns, n_rows) = len(targets), levels.shape
    by_tree = {
        name: None if (array := getattr(targets, name)) is None else runtime.upload(array)
        for name in ("classes", "centres", "scales")
    }
    labels, values = _by_type(targets.y)
    n_classes = 0 if targets.classes is None else targets.classes.shape[1]
    sums = runtime.zeros((2, n_trees, int(starts[-1])), np.uint64)
    squares = runtime.zeros((n_trees, n_columns), np.uint64)
    n_cells = 2 * np.diff(starts)
    n_shared = int(n_cells.max(where=n_cells <= SHARED_CELLS, initial=0))
    module.launch(
        "sum_levels", (n_columns * ceil_div(n_rows, CHUNK_ROWS), n_trees), SUM_THREADS,
        counts, weights, weight_scale, levels, runtime.upload(starts),
        module.struct("LevelTargets", labels=labels, values=values, n_classes=n_classes, **by_tree),
        sums, squares, n_rows, CHUNK_ROWS, n_columns, n_shared, shared_bytes=8 * n_shared,
    )  # fmt: skip
    return runtime.download(sums).view(np.int64), runtime.download(squares).view(np.int64)


def mark_distinct_rows(
    runtime: Runtime, table: Array, factors: np.ndarray, y: Array | None
) -> Array:
    module, n_rows = runtime.module("bagging/bag_sums"), len(table)
    hashes, slots = runtime.empty(n_rows, np.uint64), runtime.zeros(2 * n_rows, np.uint32)
    marks = runtime.zeros(n_rows, np.uint8)
    module.launch_threads(
        "hash_rows", ceil_div(n_rows, WARP) * WARP,
        *_by_type(table), *_by_type(y), runtime.upload(factors), hashes, *table.shape,
    )  # fmt: skip
    module.launch_threads("claim_slots", n_rows, hashes, slots, n_rows, len(slots))
    module.launch_threads("mark_distinct_rows", len(slots), slots, marks, n_rows, len(slots))
    return marks


def gather_levels(
    runtime: Runtime, table: Array, columns: np.ndarray, is_counted: Array | None
) -> Array:
    levels = runtime.empty((len(columns), len(table)), np.uint16)
    runtime.module("bagging/bag_sums").launch_threads(
        "gather_levels", levels.size,
        *_by_type(table), runtime.upload(columns), is_counted, levels, *table.shape, len(columns),
    )  # fmt: skip
    return levels


def sample_bags(runtime: Runtime, counts: Array, strip_rows: int) -> np.ndarray:
    n_strips = ceil_div(counts.shape[1], strip_rows)
    rows = runtime.empty((len(counts), n_strips), np.int32)
    runtime.module("bagging/bag_sums").launch_threads(
        "sample_bags", rows.size, counts, rows, *counts.shape, strip_rows, n_strips
    )
    return runtime.download(rows)


def _by_type(array: Array | None) -> tuple[Array | None, Array | None]:
    """For a kernel that has a parameter for uint16, and then one for floats."""
    return (array, None) if array is not None and array.dtype == np.uint16 else (None, array)


def weigh_votes(
    runtime: Runtime, votes: Array, labels: Array, weights: Array, scale: float
) -> tuple[int, int]:
    sums, n_rows = runtime.zeros(2, np.uint64), len(votes)
    runtime.module("bagging/boosting").launch_threads(
        "weigh_votes", ceil_div(n_rows, THREAD_ROWS), votes, labels, weights, scale, sums, n_rows
    )
    right, wrong = runtime.download(sums).tolist()
    return right, wrong


def reweigh_rows(
    runtime: Runtime, votes: Array, labels: Array, weights: Array, factors: tuple[float, float]
) -> None:
    runtime.module("bagging/boosting").launch_threads(
        "reweigh_rows", len(votes), votes, labels, weights, *factors, len(votes)
    )


def draw_by_weight(runtime: Runtime, weights: Array, key: np.uint64) -> tuple[Array, Array]:
    launch, n_rows = runtime.module("bagging/boosting").launch_threads, len(weights)
    ends, draws = runtime.cumsum(runtime.astype(weights, np.int64)), runtime.zeros(n_rows, "u4")
    launch("draw_by_weight", n_rows, ends, key, draws, n_rows)
    counts, draw_weights = runtime.empty((1, n_rows), np.uint8), runtime.empty(n_rows, np.float64)
    launch("weigh_draws", n_rows, draws, counts, draw_weights, n_rows)
    return counts, draw_weights
