"""Sort columns, and divide them into ranges of values, one for each code."""

import numpy as np

from gpuforest._backends.code_budget import GAP_SHIFT, MASS_SHIFT, CodeBudget
from gpuforest._backends.cuda.runtime import WARP, Runtime, as_bytes, ceil_div, format_of
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._model.trees import Array

N_GAP_CLASSES = 2 ** (63 - GAP_SHIFT)
WARP_TILE = 1024  # rows of a column that a warp compacts
GAP_TILE = 2**15  # gaps that a block counts, enough to pay for clearing its histogram
BLOCK = 256

SHORT_COLUMN = 512  # up to this many rows, comparing all pairs beats the radix sort's passes
SORT_TILE = 4096
SORT_THREADS = 256  # the radix sort needs a thread for each value of a byte


def find_code_ranges(
    runtime: Runtime, sorted_keys: Array, budget: CodeBudget, lows: Array, highs: Array
) -> tuple[Array, Array]:
    """Fill `lows` and `highs`. Returns the keys of `lows`, and how many codes each column uses."""
    n_columns, n_rows = sorted_keys.shape
    n_codes, key_dtype = budget.n_codes, sorted_keys.dtype
    module = runtime.module(
        "coding/ranges", Key=C_TYPES[key_dtype], GAP_SHIFT=GAP_SHIFT, MASS_SHIFT=MASS_SHIFT
    )
    n_tiles = ceil_div(n_rows, WARP_TILE)
    grid = ceil_div(n_columns * n_tiles, BLOCK // WARP)
    group = module.struct(
        "Columns",
        format=format_of(module, budget.dtype),
        n_columns=n_columns,
        n_rows=n_rows,
        tile_size=WARP_TILE,
        n_tiles=n_tiles,
        mass_cap=budget.mass_cap,
        sorted=sorted_keys,
        distinct=runtime.empty(sorted_keys.shape, key_dtype),
        mass_before=runtime.empty(sorted_keys.shape, np.int32),
        plans=module.empty("ColumnPlan", n_columns),
    )
    counts = runtime.empty(2 * n_columns * n_tiles, np.int32)
    module.launch("count_distinct", grid, BLOCK, group, counts)
    module.launch("list_distinct", grid, BLOCK, group, runtime.cumsum(counts))

    if budget.may_overflow:
        gap_counts = runtime.zeros((n_columns, N_GAP_CLASSES), np.int32)
        gap_grid = (n_columns, ceil_div(n_rows, GAP_TILE))
        module.launch("count_gaps", gap_grid, BLOCK, group, n_codes, gap_counts)
        module.launch("plan_edges", n_columns, WARP, group, n_codes, budget.gap_edges, gap_counts)

    counts = counts[: n_columns * n_tiles]
    low_keys, n_used = runtime.empty(lows.shape, key_dtype), runtime.empty(n_columns, np.int32)
    module.launch("count_codes", grid, BLOCK, group, counts)
    module.launch(
        "list_codes", grid, BLOCK, group, runtime.cumsum(counts), n_codes, low_keys,
        as_bytes(lows), as_bytes(highs) if budget.may_overflow else None, n_used,
    )  # fmt: skip
    return low_keys, n_used


def sort_columns(runtime: Runtime, keys: Array, n_bytes: int) -> Array:
    """A copy of `keys`, (n_columns, n_rows), with each column sorted by its low `n_bytes`.

    The keys are uint32 or uint64, at most 2**30 of them, and higher bytes do not alter their order.
    """
    n_columns, n_rows = keys.shape
    module = runtime.module("coding/sort_columns", Key=C_TYPES[keys.dtype], SORT_TILE=SORT_TILE)
    if n_rows <= SHORT_COLUMN:
        result = runtime.empty(keys.shape, keys.dtype)
        grid = ceil_div(keys.size, SORT_THREADS)
        module.launch("sort_short_columns", grid, SORT_THREADS, keys, n_rows, keys.size, result)
        return result

    n_tiles = ceil_div(n_rows, SORT_TILE)
    grid = n_columns * n_tiles
    counts = runtime.empty(grid * SORT_THREADS, np.int32)
    buffers = [runtime.empty(keys.shape, keys.dtype) for _ in range(min(n_bytes, 2))]
    for byte in range(n_bytes):
        this_pass = (keys, n_rows, n_tiles, 8 * byte)
        module.launch("count_digits", grid, SORT_THREADS, *this_pass, counts)
        keys = buffers[byte % 2]
        module.launch("move_by_digit", grid, SORT_THREADS, *this_pass, runtime.cumsum(counts), keys)
    return keys
