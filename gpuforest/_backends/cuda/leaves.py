"""Turn a grown batch into node arrays: number its nodes, and work out what its leaves predict."""

import numpy as np

from gpuforest._backends.cuda.grow.splitter import target_macros
from gpuforest._backends.cuda.runtime import Module, Runtime, Struct, as_bytes, ceil_div, format_of
from gpuforest._backends.protocol import CodedTable
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import Array, Trees

BLOCK = 256


def collect_trees(
    runtime: Runtime, table: CodedTable, settings: GrowthSettings, batch: Struct
) -> Trees:
    numbering = runtime.module(
        "leaves/numbering", N_TERMS=settings.n_terms, CATEGORIES=False, SPARSE=False
    )
    n_trees, n_words = batch["n_trees"], len(batch["marks"])
    marked = runtime.empty(n_words, np.int32)
    numbering.launch_threads("count_marks", n_words, batch, marked)
    marked = runtime.cumsum(marked)
    first_leaves = runtime.empty(n_trees + 1, np.int32)
    numbering.launch_threads("find_first_leaves", n_trees + 1, batch, marked, first_leaves)
    host_first_leaves = runtime.download(first_leaves).astype(np.int64)
    n_leaves = int(host_first_leaves[-1])

    has_medians = settings.criterion == Criterion.ABSOLUTE_ERROR
    task = "classes" if settings.n_classes else "medians" if has_medians else "means"
    task = "outputs" if settings.n_outputs > 1 else task
    module = runtime.module(f"leaves/{task}", **target_macros(settings.n_classes))
    leaves = module.struct(
        "Leaves",
        marked=marked,
        first_leaves=first_leaves,
        starts=runtime.empty(n_leaves + 1, np.int32),
        buffers=runtime.empty(n_leaves, np.uint8),
        extremes=module.zeros("Extremes", n_leaves),
        weights=runtime.zeros(n_leaves, np.uint64),
        n_leaves=n_leaves,
    )
    numbering.launch_threads(
        "list_leaves", n_words, batch, marked, leaves["starts"], leaves["buffers"]
    )
    module.launch_threads("measure_leaves", batch["n_positions"], batch, leaves)
    splits = _splits(runtime, numbering, table, settings, batch, leaves)
    if settings.n_classes:
        values = _classes(runtime, module, batch, leaves)
    elif settings.n_outputs > 1:
        values = _regression_leaves(
            runtime, batch, _table(runtime, module, settings, batch, leaves)
        )
        values["output_classes"] = settings.output_classes
    elif has_medians:
        medians, splits["gain"] = _medians(runtime, module, batch, leaves, splits)
        values = _regression_leaves(runtime, batch, medians)
    else:
        values = _regression_leaves(runtime, batch, _means(runtime, module, batch, leaves))
    rows, weights = runtime.empty(n_leaves, np.int32), runtime.empty(n_leaves, np.float64)
    module.launch_threads("weigh_leaves", n_leaves, batch, leaves, rows, weights)
    split_starts = host_first_leaves - np.arange(n_trees + 1)
    return Trees(split_starts, leaf_rows=rows, leaf_weight=weights, **splits, **values)


def _splits(
    runtime: Runtime,
    numbering: Module,
    table: CodedTable,
    settings: GrowthSettings,
    batch: Struct,
    leaves: Struct,
) -> dict[str, Array]:
    n_splits = leaves["n_leaves"] - batch["n_trees"]
    n_terms = settings.n_terms if settings.n_terms > 1 else 0
    splits = {
        "root": runtime.empty(batch["n_trees"], np.int32),
        "feature": runtime.empty(n_splits, np.int32),
        "missing_left": runtime.empty(n_splits, np.uint8),
        "children": runtime.empty((n_splits, 2), np.int32),
        "gain": runtime.empty(n_splits, np.float64),
        "term_features": runtime.empty((n_splits, n_terms), np.int32),
        "term_weights": runtime.empty((n_splits, n_terms), np.float32),
    }
    left, right = runtime.empty(n_splits, np.uint16), runtime.empty(n_splits, np.uint16)
    fractions = runtime.empty(n_splits, np.float64) if settings.random_cuts else None
    out = numbering.struct(
        "Splits", **splits, left_code=left, right_code=right, fractions=fractions
    )
    numbering.launch_threads(
        "collect_splits", leaves["n_leaves"],
        batch, leaves["marked"], leaves["starts"], leaves["first_leaves"], out,
    )  # fmt: skip
    feature = runtime.zeros(n_splits, np.int32) if n_terms else splits["feature"]
    threshold, rest = place_thresholds(runtime, table, feature, left, right, fractions)
    return splits | {"threshold": threshold, "threshold_rest": rest}


def _means(runtime: Runtime, module: Module, batch: Struct, leaves: Struct) -> Array:
    n_leaves = leaves["n_leaves"]
    sums, means = runtime.zeros(n_leaves, np.uint64), runtime.empty(n_leaves, np.float64)
    module.launch_threads("sum_targets", batch["n_positions"], batch, leaves, sums)
    module.launch_threads("average_targets", n_leaves, leaves, sums, means)
    return means


def _table(
    runtime: Runtime, module: Module, settings: GrowthSettings, batch: Struct, leaves: Struct
) -> Array:
    """The values of several outputs."""
    n_positions, launch, ranges = batch["n_positions"], module.launch_threads, None
    sums = runtime.zeros((leaves["n_leaves"], settings.width), np.uint64)
    if settings.output_classes:
        starts = np.cumulative_sum(settings.output_classes, dtype=np.int64, include_initial=True)
        launch("sum_output_classes", n_positions, batch, leaves, runtime.upload(starts), sums)
    else:
        ranges = module.zeros("Extremes", sums.size)
        launch("measure_outputs", n_positions, batch, leaves, ranges)
        launch("sum_outputs", n_positions, batch, leaves, ranges, sums)
    launch("average_outputs", sums.size, leaves, ranges, sums, settings.width)
    return sums.view(np.float64)


def _medians(
    runtime: Runtime, module: Module, batch: Struct, leaves: Struct, splits: dict[str, Array]
) -> tuple[Array, Array]:
    """The leaves' medians and the splits' gains. So far, `splits` hold their nodes' deviations."""
    n_leaves, n_positions, launch = leaves["n_leaves"], batch["n_positions"], module.launch_threads
    units, medians = runtime.empty(n_positions, np.uint64), runtime.empty(n_leaves, np.float64)
    launch("list_weights", n_positions, batch, leaves, units)
    launch("find_leaf_medians", n_leaves, batch, leaves, runtime.cumsum(units), medians)
    sums, gains = runtime.zeros(n_leaves, np.uint64), runtime.empty(len(splits["gain"]), np.float64)
    launch("sum_leaf_deviations", n_positions, batch, leaves, medians, sums)
    launch(
        "subtract_deviations", n_leaves,
        batch, leaves, sums, splits["children"], splits["gain"], gains,
    )  # fmt: skip
    return medians, gains


def _regression_leaves(runtime: Runtime, batch: Struct, values: Array) -> dict[str, Array]:
    return {
        "leaf_mean": values,
        "leaf_class": runtime.empty(0, np.int32),
        "shares": runtime.empty((0, 0), np.float64),
        "share_starts": np.zeros(batch["n_trees"] + 1, np.int64),
    }


def _classes(runtime: Runtime, module: Module, batch: Struct, leaves: Struct) -> dict[str, Array]:
    n_leaves = leaves["n_leaves"]
    mixed = runtime.empty(n_leaves + 1, np.int32)
    module.launch_threads("find_mixed_leaves", n_leaves + 1, leaves, mixed)
    mixed = runtime.cumsum(mixed)
    share_starts = runtime.download(runtime.take(mixed, leaves["first_leaves"]))
    sums = runtime.zeros((int(share_starts[-1]), batch["n_classes"]), np.uint64)
    classes = runtime.empty(n_leaves, np.int32)
    module.launch_threads("sum_leaf_classes", batch["n_positions"], batch, leaves, mixed, sums)
    module.launch_threads("classify_leaves", n_leaves, batch, leaves, mixed, classes, sums)
    return {
        "leaf_mean": runtime.empty(0, np.float64),
        "leaf_class": classes,
        "shares": sums.view(np.float64),
        "share_starts": share_starts.astype(np.int64),
    }


def place_thresholds(
    runtime: Runtime,
    table: CodedTable,
    feature: Array,
    left_code: Array,
    right_code: Array,
    fractions: Array | None = None,
) -> tuple[Array, Array]:
    """The `threshold` and `threshold_rest` of `Trees`, from the nearest codes on each side.

    A threshold lies midway across its gap, or at its float64 fraction of the way, which is below 1.
    Where the gap's ends differ in float32, it then moves to a boundary between two float32 values.
    """
    n_splits = len(feature)
    threshold, rest = runtime.empty(n_splits, np.float64), runtime.empty(n_splits, np.float32)
    module = runtime.module("leaves/thresholds")
    module.launch(
        "place_thresholds", ceil_div(n_splits, BLOCK), BLOCK,
        as_bytes(table.lows), as_bytes(table.highs), table.lows.shape[1], table.starts,
        format_of(module, table.lows.dtype), n_splits, feature, left_code, right_code,
        fractions, threshold, rest,
    )  # fmt: skip
    return threshold, rest
