"""Sort many columns of keys at once."""

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._model.trees import Array

SHORT_COLUMN = 512  # up to this many rows, comparing all pairs beats the radix sort's passes
SORT_TILE = 4096
BLOCK = 256  # the radix sort needs a thread for each value of a byte


def sort_columns(runtime: Runtime, keys: Array, n_bytes: int) -> Array:
    """A copy of `keys`, (n_columns, n_rows), with each column sorted by its low `n_bytes`.

    The keys are uint32 or uint64, at most 2**30 of them, and higher bytes do not alter their order.
    """
    n_columns, n_rows = keys.shape
    module = runtime.module("coding/sort_columns", Key=C_TYPES[keys.dtype], SORT_TILE=SORT_TILE)
    if n_rows <= SHORT_COLUMN:
        result = runtime.empty(keys.shape, keys.dtype)
        grid = ceil_div(keys.size, BLOCK)
        module.launch("sort_short_columns", grid, BLOCK, keys, n_rows, keys.size, result)
        return result

    n_tiles = ceil_div(n_rows, SORT_TILE)
    grid = n_columns * n_tiles
    counts = runtime.empty(grid * BLOCK, np.int32)
    buffers = [runtime.empty(keys.shape, keys.dtype) for _ in range(min(n_bytes, 2))]
    for byte in range(n_bytes):
        this_pass = (keys, n_rows, n_tiles, 8 * byte)
        module.launch("count_digits", grid, BLOCK, *this_pass, counts)
        keys = buffers[byte % 2]
        module.launch("move_by_digit", grid, BLOCK, *this_pass, runtime.cumsum(counts), keys)
    return keys
