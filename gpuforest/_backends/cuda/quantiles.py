"""Launch the kernels of quantile forests."""

import numpy as np

from gpuforest._backends.cuda.runtime import WARP, Module, Runtime, Struct, ceil_div
from gpuforest._backends.protocol.quantiles import (
    PLACE_BITS,
    SHARE_BITS,
    SHORTFALL,
    Members,
    Reached,
)
from gpuforest._model.trees import Array

BLOCK_WARPS = 4
SHARED_BYTES = 2**16  # a block's windows go to global memory if they take more
SPILL_BYTES = 2**28  # of such windows in one launch


def list_members(
    runtime: Runtime,
    rows: Reached,
    first_tree: int,
    bags: Array,
    n_leaves: np.ndarray,
    first_entry: int,
) -> tuple[Array, Array]:
    launch, (n_trees, n_rows) = _module(runtime).launch_threads, bags.shape
    first_leaves = np.cumulative_sum(n_leaves, dtype=np.int64, include_initial=True)
    keys, ends = runtime.empty(bags.size, np.int64), runtime.empty(int(first_leaves[-1]), np.int64)
    launch(
        "make_member_keys", len(keys), rows.leaves, rows.places, bags, runtime.upload(first_leaves),
        keys, n_rows, rows.leaves.shape[1], first_tree, n_trees,
    )  # fmt: skip
    runtime.sort(keys)
    launch("end_leaves", len(ends), keys, ends, len(keys), len(ends), first_entry)
    n_entries = int(runtime.download(ends[-1:])[0]) - first_entry
    weights, entries = runtime.empty(n_entries, np.uint64), runtime.empty(n_entries, np.int64)
    launch("weigh_members", n_entries, keys, rows.weights, weights, n_entries)
    running = runtime.cumsum(weights)
    launch("list_members", n_entries, keys, running, ends, entries, n_entries, first_entry)
    return entries, ends


def find_quantiles(runtime: Runtime, members: Members, leaves: Array, levels: np.ndarray) -> Array:
    module, (n_queries, n_trees) = _module(runtime), leaves.shape
    n_bits, n_quantiles = len(members.targets).bit_length(), len(levels)
    found = runtime.empty((n_queries, n_quantiles), np.float64)
    warp_bytes = n_trees * module.dtype("Window").itemsize
    most_warps = min(runtime.most_per_launch(max(n_trees, WARP) * n_bits**2), 2**30)
    shared_bytes, spilled = BLOCK_WARPS * warp_bytes, None
    is_spilled = shared_bytes > min(SHARED_BYTES, runtime.max_shared_bytes)
    if is_spilled:
        shared_bytes, most_warps = 0, min(most_warps, SPILL_BYTES // warp_bytes)
    size = min(max(most_warps // n_quantiles, 1), n_queries)
    if is_spilled:
        spilled = module.empty("Window", size * n_quantiles * n_trees)
    quantiles = runtime.upload(levels * SHORTFALL)
    for start in range(0, n_queries, size):
        part = found[start : start + size]
        module.launch(
            "find_quantiles", ceil_div(part.size, BLOCK_WARPS), BLOCK_WARPS * WARP,
            _struct(module, members), leaves[start : start + size], quantiles, spilled, part,
            len(part), n_trees, n_quantiles, n_bits, shared_bytes=shared_bytes,
        )  # fmt: skip
    return found


def sum_shares(runtime: Runtime, members: Members, leaves: Array, limits: Array) -> Array:
    module, sums = _module(runtime), runtime.empty(limits.shape, np.int64)
    arguments = _struct(module, members), leaves, limits, sums, *leaves.shape, limits.shape[1]
    module.launch_warps("sum_shares", sums.size, *arguments)
    return sums


def _struct(module: Module, members: Members) -> Struct:
    names = "entries", "starts", "first_leaves", "targets"
    return module.struct("Members", **{name: getattr(members, name) for name in names})


def _module(runtime: Runtime) -> Module:
    return runtime.module("quantiles", PLACE_BITS=PLACE_BITS, SHARE_BITS=SHARE_BITS)
