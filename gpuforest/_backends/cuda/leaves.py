"""Turn a grown batch into node arrays: number its nodes, and work out what its leaves predict."""

import numpy as np

from gpuforest._backends.cuda.levels import target_macros
from gpuforest._backends.cuda.runtime import Module, Runtime, Struct
from gpuforest._backends.cuda.thresholds import place_thresholds
from gpuforest._backends.protocol import CodedTable
from gpuforest._trees.nodes import Array, Trees


def collect_trees(runtime: Runtime, table: CodedTable, batch: Struct, tree_starts: Array) -> Trees:
    numbering = runtime.module("numbering")
    n_trees, n_words = len(tree_starts) - 1, len(batch.fields["marks"])
    marked = runtime.empty(n_words, np.int32)
    numbering.launch_threads("count_marks", n_words, batch, marked)
    marked = runtime.cumsum(marked)
    first_leaves = runtime.empty(n_trees + 1, np.int32)
    numbering.launch_threads(
        "find_first_leaves", n_trees + 1, batch, marked, tree_starts, first_leaves, n_trees
    )
    host_first_leaves = runtime.download(first_leaves).astype(np.int64)
    n_leaves = int(host_first_leaves[-1])
    n_splits = n_leaves - n_trees

    starts, buffers = runtime.empty(n_leaves + 1, np.int32), runtime.empty(n_leaves, np.uint8)
    numbering.launch_threads("list_leaves", n_words, batch, marked, starts, buffers)
    splits = {
        "root": runtime.empty(n_trees, np.int32),
        "feature": runtime.empty(n_splits, np.int32),
        "left_code": runtime.empty(n_splits, np.uint16),
        "right_code": runtime.empty(n_splits, np.uint16),
        "missing_left": runtime.empty(n_splits, np.uint8),
        "children": runtime.empty((n_splits, 2), np.int32),
        "gain": runtime.empty(n_splits, np.float64),
    }
    out = numbering.struct("Splits", **splits)
    numbering.launch_threads(
        "collect_splits", n_leaves, batch, marked, starts, first_leaves, out, n_trees
    )
    splits["threshold"], splits["threshold_rest"] = place_thresholds(
        runtime, table, splits["feature"], splits.pop("left_code"), splits.pop("right_code")
    )

    n_classes = batch.fields["n_classes"]
    module = runtime.module(
        "leaf_classes" if n_classes else "leaf_means", **target_macros(n_classes)
    )
    leaves = module.struct(
        "Leaves",
        marked=marked,
        starts=starts,
        buffers=buffers,
        ranges=module.zeros("SharedRange", n_leaves),
        weights=runtime.zeros(n_leaves, np.float64),
        n_leaves=n_leaves,
    )
    module.launch_threads("measure_leaves", batch.fields["n_positions"], batch, leaves)
    leaf_rows = runtime.empty(n_leaves, np.int32)
    is_mixed = runtime.empty(n_leaves, np.int32) if n_classes else None
    module.launch_threads("describe_leaves", n_leaves, leaves, leaf_rows, is_mixed)
    if n_classes:
        values = _classes(runtime, module, batch, leaves, is_mixed, first_leaves, host_first_leaves)
    else:
        values = _means(runtime, module, batch, leaves, n_trees)
    return Trees(
        split_starts=host_first_leaves - np.arange(n_trees + 1),
        leaf_rows=leaf_rows,
        leaf_weight=leaves.fields["weights"],
        **splits,
        **values,
    )


def _means(
    runtime: Runtime, module: Module, batch: Struct, leaves: Struct, n_trees: int
) -> dict[str, Array]:
    n_leaves = leaves.fields["n_leaves"]
    sums, means = runtime.zeros(n_leaves, np.uint64), runtime.empty(n_leaves, np.float64)
    module.launch_threads("sum_targets", batch.fields["n_positions"], batch, leaves, sums)
    module.launch_threads("average_targets", n_leaves, leaves, sums, means)
    return {
        "leaf_mean": means,
        "leaf_class": runtime.empty(0, np.int32),
        "shares": runtime.empty((0, 0), np.float64),
        "share_starts": np.zeros(n_trees + 1, np.int64),
    }


def _classes(
    runtime: Runtime,
    module: Module,
    batch: Struct,
    leaves: Struct,
    is_mixed: Array,
    first_leaves: Array,
    host_first_leaves: np.ndarray,
) -> dict[str, Array]:
    n_leaves, n_classes, n_trees = len(is_mixed), batch.fields["n_classes"], len(first_leaves) - 1
    mixed = runtime.cumsum(is_mixed)
    share_ends = runtime.download(runtime.take(mixed, runtime.upload(host_first_leaves[1:] - 1)))
    shares = runtime.zeros((int(share_ends[-1]), n_classes), np.float64)
    classes = runtime.empty(n_leaves, np.int32)
    module.launch_threads("sum_classes", batch.fields["n_positions"], batch, leaves, mixed, shares)
    module.launch_threads(
        "classify_leaves",
        n_leaves,
        leaves,
        mixed,
        first_leaves,
        classes,
        shares,
        n_trees,
        n_classes,
    )
    return {
        "leaf_mean": runtime.empty(0, np.float64),
        "leaf_class": classes,
        "shares": shares,
        "share_starts": np.insert(share_ends, 0, 0).astype(np.int64),
    }
