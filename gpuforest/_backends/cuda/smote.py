"""Make new rows between pairs of rows."""

import numpy as np

from gpuforest._backends.cuda.neighbors import readable
from gpuforest._backends.cuda.runtime import Runtime, ceil_div
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import GivenCells, Interpolations
from gpuforest._model.trees import Array

BLOCK = 256
CHUNK_CELLS = 2**26  # rows bound for the host pass through the device in chunks of this size


def interpolate_rows(
    runtime: Runtime,
    X: Array,
    interpolations: Interpolations,
    out: np.ndarray | None = None,
    is_categorical: np.ndarray | None = None,
    given: GivenCells | None = None,
) -> Array:
    mask = None if is_categorical is None else runtime.upload(is_categorical.view(np.uint8))
    if out is None:
        return _interpolate_chunk(runtime, X, interpolations, mask, given, slice(None))
    chunk_rows = ceil_div(CHUNK_CELLS, X.shape[1])
    for start in range(0, len(out), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        runtime.download(
            _interpolate_chunk(runtime, X, interpolations, mask, given, chunk), out=out[chunk]
        )
    return out


def _interpolate_chunk(
    runtime: Runtime,
    X: Array,
    interpolations: Interpolations,
    mask: Array | None,
    given: GivenCells | None,
    chunk: slice,
) -> Array:
    values, steps = readable(runtime, X), interpolations.steps[chunk]
    interpolated = runtime.empty((len(steps), X.shape[1]), values.dtype)
    module = runtime.module("smote", Value=C_TYPES[values.dtype])
    module.launch(
        "interpolate_rows", ceil_div(interpolated.size, BLOCK), BLOCK,
        values, interpolations.firsts[chunk], interpolations.seconds[chunk], steps, mask,
        interpolated, *interpolated.shape,
    )  # fmt: skip
    if given is not None:
        cells = runtime.upload(given.values[chunk].astype(values.dtype, copy=False))
        module.launch_threads(
            "place_cells", cells.size,
            cells, runtime.upload(given.columns), interpolated, *interpolated.shape,
            len(given.columns),
        )  # fmt: skip
    return runtime.astype(interpolated, X.dtype)
