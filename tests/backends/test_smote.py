import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends import get_backend
from gpuforest._backends.cpu import smote as twin
from gpuforest._backends.cuda import smote as cuda_blending
from gpuforest._backends.protocol import Interpolations

QUARTERS = np.uint32([0, 2**30, 2**31, 3 * 2**30, 2**32 - 1])


def interpolate(backend, X, firsts, seconds, steps, out=None):
    interpolations = Interpolations(
        *map(backend.asarray, (np.int64(firsts), np.int64(seconds), steps))
    )
    return backend.to_host(backend.interpolate_rows(backend.asarray(X), interpolations, out))


def test_floats_move_in_proportion_and_nan_copies_the_nearer_end(backend):
    X = np.float32([[0, 7, np.nan, 1], [8, 7, 2, np.nan]])

    rows = interpolate(backend, X, [0] * 5, [1] * 5, QUARTERS)

    nan = np.nan
    expected = [[0, 2, 4, 6, 8], [7] * 5, [nan, nan, 2, 2, 2], [1, 1, nan, nan, nan]]
    assert_array_equal(rows.T, expected)


def test_integers_go_to_the_nearest_even_beyond_float64(backend):
    X = np.int64([[0, 3, 2**62 + 1, -(2**63)], [3, 0, 2**62 + 5, 2**63 - 1]])

    rows = interpolate(backend, X, [0] * 4, [1] * 4, QUARTERS[:4])

    assert rows.T.tolist() == [
        [0, 1, 2, 2],
        [3, 2, 1, 1],
        [2**62 + 1, 2**62 + 2, 2**62 + 3, 2**62 + 4],
        [-(2**63), -(2**62), 0, 2**62 - 1],
    ]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_any_bits_interpolate_between_their_ends_and_as_on_the_cpu(backend, monkeypatch, dtype):
    monkeypatch.setattr(twin, "CHUNK_CELLS", 1000)
    monkeypatch.setattr(cuda_blending, "CHUNK_CELLS", 1000)
    rng = np.random.default_rng(0)
    X = np.frombuffer(rng.bytes(40 * 7 * np.dtype(dtype).itemsize), dtype).reshape(40, 7).copy()
    if dtype == "?":
        X = X.view(np.uint8) > 127
    elif X.dtype.kind == "f":
        X[~np.isfinite(X)] = -0.0
        X /= 4
        X[:, 0] = np.finfo(dtype).smallest_subnormal * rng.integers(-99, 99, 40)
    firsts, seconds = rng.integers(40, size=(2, 333))
    steps = np.concatenate([QUARTERS, rng.integers(2**32, size=328, dtype=np.uint32)])

    rows = interpolate(backend, X, firsts, seconds, steps)

    assert rows.dtype == X.dtype
    assert (np.minimum(X[firsts], X[seconds]) <= rows).all()
    assert (rows <= np.maximum(X[firsts], X[seconds])).all()
    assert rows.tobytes() == interpolate(get_backend("cpu"), X, firsts, seconds, steps).tobytes()
    assert (
        rows.tobytes()
        == interpolate(backend, X, firsts, seconds, steps, np.empty_like(rows)).tobytes()
    )
