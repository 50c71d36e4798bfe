"""Make new rows between pairs of rows."""

import numpy as np

from gpuforest._backends.cuda.neighbors import readable
from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import Blends, GivenCells
from gpuforest._model.trees import Array

BLOCK = 256
CHUNK_CELLS = 2**26  # rows bound for the host pass through the device in chunks of this size


def blend_rows(
    runtime: Runtime,
    X: Array,
    blends: Blends,
    out: np.ndarray | None = None,
    is_categorical: np.ndarray | None = None,
    given: GivenCells | None = None,
) -> Array:
    mask = None if is_categorical is None else runtime.upload(is_categorical.view(np.uint8))
    if out is None:
        return _blend_chunk(runtime, X, blends, mask, given, slice(None))
    chunk_rows = ceil_div(CHUNK_CELLS, X.shape[1])
    for start in range(0, len(out), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        runtime.download(_blend_chunk(runtime, X, blends, mask, given, chunk), out=out[chunk])
    return out


def _blend_chunk(
    runtime: Runtime,
    X: Array,
    blends: Blends,
    mask: Array | None,
    given: GivenCells | None,
    chunk: slice,
) -> Array:
    values, steps = readable(runtime, X), blends.steps[chunk]
    blended = runtime.empty((len(steps), X.shape[1]), values.dtype)
    module = runtime.module("smote", Value=C_TYPES[values.dtype])
    module.launch(
        "blend_rows", ceil_div(blended.size, BLOCK), BLOCK,
        values, blends.firsts[chunk], blends.seconds[chunk], steps, mask, blended, *blended.shape,
    )  # fmt: skip
    if given is not None:
        cells = runtime.upload(given.values[chunk].astype(values.dtype, copy=False))
        module.launch_threads(
            "place_cells", cells.size,
            cells, runtime.upload(given.columns), blended, *blended.shape, len(given.columns),
        )  # fmt: skip
    return runtime.astype(blended, X.dtype)
