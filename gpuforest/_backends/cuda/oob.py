"""Launch the kernels that add up out-of-bag votes, losses and importances."""

import math
from collections.abc import Callable

import numpy as np

from gpuforest._backends.cuda.runtime import Module, Runtime, Struct, ceil_div
from gpuforest._backends.importance import Permutation, cast_noise
from gpuforest._backends.protocol import OobSums, Scoring
from gpuforest._model.trees import Array, Trees

MAX_COPIES = 32  # of the totals, so that few atomics meet at one address
COPIED_CELLS = 2**17

THREADS = 256
ROWS_PER_THREAD = 8  # of the table; about a third of them are out of bag
RUN_ROWS = 1024  # that a warp lists
MAX_TREES = 2**16 - 1  # the height of a grid
MAX_SHARED_BYTES = 2**14  # more would crowd out the cache of rows and nodes
BATCH_MEMORY_SHARE = 0.5  # of the free memory
DRAW_STEPS = 512  # for a row and a tree, in the steps of `Runtime.most_per_launch`
BYTES_PER_DRAW = 9  # a bag, a listed row and a permuted one


class RunningSums:
    def __init__(self, runtime: Runtime, scoring: Scoring, trees: Trees) -> None:
        self._runtime, self._module = runtime, runtime.module("oob/sums")
        self._n_classes = trees.n_classes
        n_rows, n_trees, width = len(scoring.y), len(trees), trees.width
        shape = (n_trees, max(trees.n_classes, 1) + 1, 3)
        n_copies = min(max(COPIED_CELLS // math.prod(shape), 1), MAX_COPIES)
        y = runtime.upload(scoring.y)
        self._running = self._module.struct(
            "RunningSums",
            classes=y if trees.class_counts else None,
            targets=None if trees.class_counts else y,
            weights=None if scoring.weights is None else runtime.upload(scoring.weights),
            weight_scale=scoring.weight_scale,
            span=scoring.span,
            error_scale=scoring.error_scale,
            n_rows=n_rows,
            n_trees=n_trees,
            width=width,
            n_outputs=trees.n_outputs,
            n_groups=shape[1] - 1,
            output_starts=runtime.upload(trees.output_starts) if trees.output_classes else None,
            sums=runtime.zeros((width, n_rows), np.float64),
            counts=runtime.zeros(n_rows, np.int32),
            totals=runtime.zeros((n_copies, *shape), np.uint64),
            n_copies=n_copies,
        )

    def add(self, votes: Array, leaves: Struct, first_row: int, first_tree: int) -> None:
        """`votes` is (n_rows, n_trees), from `find_votes`."""
        n_rows, n_trees = votes.shape
        given = self._module.struct(
            "Votes", votes=votes, first_row=first_row, n_rows=n_rows, first_tree=first_tree,
            n_trees=n_trees,
        )  # fmt: skip
        kernel = "add_class_votes" if self._n_classes else "add_mean_votes"
        kernel = "add_output_votes" if self._running["n_outputs"] > 1 else kernel
        self._module.launch_threads(kernel, n_rows, given, leaves, self._running)

    def finish(self) -> OobSums:
        runtime, running, n_classes = self._runtime, self._running, self._n_classes
        means = runtime.empty((running["n_rows"], running["width"]), np.float64)
        confusion = runtime.zeros((n_classes, n_classes), np.uint64) if n_classes else None
        n_unscored = runtime.zeros(1, np.int32)
        self._module.launch_threads(
            "finish_oob_sums", len(means), running, means, confusion, n_unscored
        )
        return OobSums(
            runtime.download(means),
            int(runtime.download(n_unscored)[0]),
            runtime.download(running["totals"]).sum(axis=0).view(np.int64),
            runtime.download(confusion).view(np.int64) if n_classes else None,
        )


def sum_increases(
    runtime: Runtime,
    module: Module,
    trees: Struct,
    leaves: Struct,
    n_classes: int,
    loss_divisor: int,
    permutation: Permutation,
    convert: Callable[[Array], Array],
    noise_dtype: np.dtype,
) -> np.ndarray:
    """Report the trees' sums, and return the rows'. `convert` readies device rows for the walk."""
    (n_rows, n_features), width = permutation.table.shape, max(n_classes, 1)
    on_host = isinstance(permutation.table, np.ndarray)
    table = permuted_table = convert(
        runtime.upload(permutation.table) if on_host else permutation.table
    )
    if permutation.noise is not None:
        permuted_table = convert(runtime.upload(cast_noise(permutation.noise, noise_dtype)))
    local = None
    if permutation.local_scale is not None:
        local = runtime.zeros((n_rows, n_features + 1), np.uint64)
    given = module.struct(
        "Permutation",
        table=table,
        permuted_table=permuted_table,
        targets=runtime.upload(permutation.targets),
        weights=runtime.upload(permutation.weights),
        leaders=None if permutation.leaders is None else runtime.upload(permutation.leaders),
        unit=permutation.unit,
        local_scale=permutation.local_scale or 0.0,
        n_features=n_features,
        n_classes=n_classes,
        loss_divisor=loss_divisor,
    )
    n_noise_rows = 0 if permutation.noise is None else len(permutation.noise)
    sum_bytes = 8 * (n_features + 1) * width
    shared_bytes = sum_bytes if sum_bytes <= MAX_SHARED_BYTES else 0
    most_draws = int(BATCH_MEMORY_SHARE * runtime.free_bytes()) // BYTES_PER_DRAW
    most_draws = min(most_draws, runtime.most_per_launch(DRAW_STEPS))

    for batch in permutation.batches(width, min(most_draws, MAX_TREES * n_rows)):
        starts, rows = list_out_of_bag(runtime, permutation.bags(batch.start, len(batch)))
        permuted_rows = runtime.empty(len(rows), np.int32)
        keys = runtime.upload(permutation.keys[batch].T)
        sums = runtime.zeros((len(batch), n_features + 1, width), np.uint64)
        grid = ceil_div(n_rows, THREADS * ROWS_PER_THREAD), len(batch)
        for repeat in range(len(keys)):
            own_keys = keys[repeat : repeat + 1]
            runtime.module("oob/permutations").launch(
                "permute_rows", grid, THREADS, starts, rows, own_keys, permuted_rows, n_noise_rows
            )
            module.launch(
                "sum_increases", grid, THREADS, given, trees, leaves, batch.start, starts, rows,
                permuted_rows, own_keys, sums, local, shared_bytes > 0, shared_bytes=shared_bytes,
            )  # fmt: skip
        del rows, permuted_rows  # before the next batch's
        permutation.on_batch(runtime.download(sums).view(np.int64))
    if local is None:
        return np.zeros((0, n_features + 1), np.int64)
    return runtime.download(local).view(np.int64)


def list_out_of_bag(runtime: Runtime, bags: Array) -> tuple[Array, Array]:
    """Where each tree's rows begin, and room for all rows, which opens with those out of bag."""
    (n_trees, n_rows), launch = bags.shape, runtime.module("oob/permutations").launch_warps
    n_runs = ceil_div(n_rows, RUN_ROWS)
    shape = n_rows, RUN_ROWS, n_runs, n_trees
    sizes = runtime.zeros(n_trees * n_runs + 1, np.int32)
    launch("list_out_of_bag", n_trees * n_runs, bags, None, sizes, None, None, *shape)
    rows, starts = runtime.empty(bags.size, np.int32), runtime.zeros(n_trees + 1, np.int32)
    ends = runtime.cumsum(sizes)
    launch("list_out_of_bag", n_trees * n_runs, bags, ends, None, rows, starts, *shape)
    return starts, rows
