"""Make new rows between pairs of rows."""

import numpy as np

from gpuforest._backends.protocol import GivenCells, Interpolations

CHUNK_CELLS = 2**15  # the intermediates of a chunk stay in cache


def interpolate_rows(
    X: np.ndarray,
    interpolations: Interpolations,
    out: np.ndarray | None = None,
    is_categorical: np.ndarray | None = None,
    given: GivenCells | None = None,
) -> np.ndarray:
    n_new, n_features = len(interpolations.steps), X.shape[1]
    if out is None:
        out = np.empty((n_new, n_features), X.dtype)
    interpolate = _interpolate_floats if X.dtype.kind == "f" else _interpolate_integers
    X = np.ascontiguousarray(X)
    chunk_rows = max(CHUNK_CELLS // n_features, 1)
    for start in range(0, n_new, chunk_rows):
        chunk = slice(start, start + chunk_rows)
        firsts = X.take(interpolations.firsts[chunk], axis=0)
        seconds = X.take(interpolations.seconds[chunk], axis=0)
        out[chunk] = interpolate(firsts, seconds, interpolations.steps[chunk, None])
        if is_categorical is not None:
            nearer = np.where(interpolations.steps[chunk, None] >> 31, seconds, firsts)
            np.copyto(out[chunk], nearer, where=is_categorical)
    if given is not None:
        out[:, given.columns] = given.values
    return out


def _interpolate_floats(firsts: np.ndarray, seconds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    starts, interpolated = firsts.astype(np.float64), seconds.astype(np.float64)
    interpolated -= starts
    interpolated *= steps * 2.0**-32
    interpolated += starts
    is_missing = np.isnan(interpolated)
    if is_missing.any():
        np.copyto(interpolated, np.where(steps >> 31, seconds, firsts), where=is_missing)
    # A GPU reaches float16 through float32, and so rounds twice.
    return interpolated.astype(np.float32) if firsts.itemsize == 2 else interpolated


def _interpolate_integers(firsts: np.ndarray, seconds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """In wrapping uint64 arithmetic, which is exact for every integer type."""
    rises = firsts < seconds
    starts, ends = firsts.astype(np.uint64), seconds.astype(np.uint64)
    spans = np.where(rises, ends - starts, starts - ends)
    moves = (spans >> 32) * steps + (((spans & 0xFFFFFFFF) * steps + 2**31) >> 32)
    return np.where(rises, starts + moves, starts - moves)
