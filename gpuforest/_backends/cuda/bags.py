"""Draw the bags of a batch of trees, and lay them end to end in one row list."""

import numpy as np

from gpuforest._backends.cuda.runtime import Module, Runtime, ceil_div
from gpuforest._trees.nodes import Array

BAG_RUN = 1024  # rows that one warp lists


def bags_module(runtime: Runtime) -> Module:
    return runtime.module("bags", BAG_RUN=BAG_RUN)


def draw_bags(
    runtime: Runtime, tree_keys: Array, n_rows: int, labels: Array | None, bootstrap: bool
) -> tuple[Array, np.ndarray]:
    """The row list's two buffers, the first one filled, and where each bag starts and the last ends."""
    module = bags_module(runtime)
    n_trees, n_runs = len(tree_keys), ceil_div(n_rows, BAG_RUN)
    counts = None
    if bootstrap:
        words = runtime.zeros(n_trees * n_runs * BAG_RUN // 4, np.uint32)
        grid = (ceil_div(n_rows, 256), n_trees)
        module.launch("draw_bags", grid, 256, tree_keys, words, n_rows, n_runs)
        counts = words.view(np.uint8)

    sizes = runtime.empty(n_trees * n_runs, np.int32)
    module.launch_warps("measure_bags", len(sizes), counts, sizes, n_rows, n_runs, n_trees)
    ends = runtime.cumsum(sizes)
    tree_starts = np.insert(runtime.download(ends)[n_runs - 1 :: n_runs], 0, 0)
    rows = module.empty("Row", 2 * int(tree_starts[-1]))
    module.launch_warps(
        "list_bags", len(sizes), counts, ends, labels, rows, n_rows, n_runs, n_trees
    )
    return rows, tree_starts
