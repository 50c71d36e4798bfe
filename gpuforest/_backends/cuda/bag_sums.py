"""Integer sums over each tree's bag, by class and by level."""

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Runtime, ceil_div
from gpuforest._backends.protocol import LevelTargets
from gpuforest._model.trees import Array

BLOCK = 512
CHUNK_ROWS = 2**15  # a block's share, enough to pay for clearing and flushing its cells
SHARED_CELLS = 6144  # 48 KB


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
        "sum_classes", (ceil_div(n_rows, CHUNK_ROWS), n_trees), BLOCK,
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
        "sum_levels", (n_columns * ceil_div(n_rows, CHUNK_ROWS), n_trees), BLOCK,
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
