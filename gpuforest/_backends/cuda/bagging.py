"""Draw the bags of a batch of trees."""

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.protocol import BagRule
from gpuforest._model.trees import Array

BLOCK = 256
THREAD_DRAWS = 4  # short blocks would be limited by the rate at which a GPU starts them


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
