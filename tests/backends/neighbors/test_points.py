import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest._backends import get_backend
from gpuforest.sampling._metric import choose_metric


def test_ranges_leave_out_nan_and_keep_infinity_and_denormals(backend):
    tiny = np.float32(1e-44)
    X = np.float32([[-2, np.nan, np.nan, -tiny], [5, 1, np.nan, tiny], [0, np.inf, np.nan, 0]])

    ranges = backend.column_ranges(backend.asarray(X))

    assert_array_equal(ranges.lows, [-2, 1, np.nan, -tiny])
    assert_array_equal(ranges.highs, [5, np.inf, np.nan, tiny])
    assert ranges.has_missing.tolist() == [False, True, True, False]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1025, 1), (1023, 3), (700, 5), (5, 600)])
def test_ranges_see_the_first_and_the_last_row(backend, shape, order):
    X = np.asarray(np.random.default_rng(0).normal(size=shape), order=order)
    X[0, 0], X[-1, -1], X[-2, 0] = -9, 9, np.nan

    ranges = backend.column_ranges(backend.asarray(X))

    assert_array_equal([ranges.lows, ranges.highs], [np.nanmin(X, axis=0), np.nanmax(X, axis=0)])
    assert_array_equal(ranges.has_missing, np.isnan(X).any(axis=0))


def test_sums_count_levels_and_split_their_squares(backend):
    X = np.array([[1.0], [np.nan], [2.75], [1 + 2.0**16]])

    sums = backend.sum_columns(backend.asarray(X), np.array([1.0]), np.array([0.5]))

    assert sums.ravel().tolist() == [3, 3 + 2**17, 4, 9]


@pytest.mark.parametrize("shape", [(3, 1), (33, 300), (1025, 7)])
def test_means_and_deviations_are_accurate_and_equal_on_all_devices(backend, shape):
    rng = np.random.default_rng(0)
    X = 1e9 + rng.lognormal(0, 2, shape)
    X[2::5, ::2] = np.nan

    metric = choose_metric(backend, backend.asarray(X), scale=True)

    assert_allclose(metric.fills - 1e9, np.nanmean(X - 1e9, axis=0), atol=1e-5)
    assert_allclose(metric.scales, np.nanstd(X - 1e9, axis=0), rtol=1e-6)
    np.testing.assert_equal(vars(metric), vars(choose_metric(get_backend("cpu"), X, scale=True)))
