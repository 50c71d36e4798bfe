"""Draw the bags of a batch of trees."""

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.protocol import BagRule
from gpuforest._trees.nodes import Array

BLOCK = 256
THREAD_DRAWS = 4  # short blocks would be limited by the rate at which a GPU starts them


def draw_bags(runtime: Runtime, keys: np.ndarray, rule: BagRule) -> Array:
    module = runtime.module("bags")
    n_trees, n_cells = len(keys), len(keys) * rule.n_units
    words = runtime.zeros(ceil_div(n_cells, 4), np.uint32)
    module.launch(
        "draw_bags", (ceil_div(rule.n_draws, BLOCK * THREAD_DRAWS), n_trees), BLOCK,
        runtime.upload(keys), rule.drops, words, rule.n_units, rule.n_draws, int(rule.replace),
    )  # fmt: skip
    counts = words.view(np.uint8)[:n_cells].reshape(n_trees, rule.n_units)
    if rule.groups is None:
        return counts
    n_rows = len(rule.groups)
    row_counts = runtime.empty((n_trees, n_rows), np.uint8)
    module.launch(
        "spread_groups", (ceil_div(n_rows, BLOCK * THREAD_DRAWS), n_trees), BLOCK,
        counts, rule.groups, row_counts, rule.n_units, n_rows,
    )  # fmt: skip
    return row_counts
