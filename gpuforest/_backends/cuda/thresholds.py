"""Turn cuts between codes into thresholds in the columns' own units."""

import numpy as np

from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.cuda.values import as_bytes, format_of
from gpuforest._backends.protocol import CodedTable
from gpuforest._model.trees import Array

BLOCK = 256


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
