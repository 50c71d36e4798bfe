"""Make new rows between pairs of rows."""

import numpy as np

from gpuforest._backends.protocol import Blends, GivenCells

CHUNK_CELLS = 2**15  # the intermediates of a chunk stay in cache


def blend_rows(
    X: np.ndarray,
    blends: Blends,
    out: np.ndarray | None = None,
    is_categorical: np.ndarray | None = None,
    given: GivenCells | None = None,
) -> np.ndarray:
    n_new, n_features = len(blends.steps), X.shape[1]
    if out is None:
        out = np.empty((n_new, n_features), X.dtype)
    blend = _blend_floats if X.dtype.kind == "f" else _blend_integers
    X = np.ascontiguousarray(X)
    chunk_rows = max(CHUNK_CELLS // n_features, 1)
    for start in range(0, n_new, chunk_rows):
        chunk = slice(start, start + chunk_rows)
        firsts, seconds = X.take(blends.firsts[chunk], 0), X.take(blends.seconds[chunk], 0)
        out[chunk] = blend(firsts, seconds, blends.steps[chunk, None])
        if is_categorical is not None:
            nearer = np.where(blends.steps[chunk, None] >> 31, seconds, firsts)
            np.copyto(out[chunk], nearer, where=is_categorical)
    if given is not None:
        out[:, given.columns] = given.values
    return out


def _blend_floats(firsts: np.ndarray, seconds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    starts, blended = firsts.astype(np.float64), seconds.astype(np.float64)
    blended -= starts
    blended *= steps * 2.0**-32
    blended += starts
    is_missing = np.isnan(blended)
    if is_missing.any():
        np.copyto(blended, np.where(steps >> 31, seconds, firsts), where=is_missing)
    # A GPU reaches float16 through float32, and so rounds twice.
    return blended.astype(np.float32) if firsts.itemsize == 2 else blended


def _blend_integers(firsts: np.ndarray, seconds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """In wrapping uint64 arithmetic, which is exact for every integer type."""
    rises = firsts < seconds
    starts, ends = firsts.astype(np.uint64), seconds.astype(np.uint64)
    spans = np.where(rises, ends - starts, starts - ends)
    moves = (spans >> 32) * steps + (((spans & 0xFFFFFFFF) * steps + 2**31) >> 32)
    return np.where(rises, starts + moves, starts - moves)
