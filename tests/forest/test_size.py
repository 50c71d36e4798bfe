"""Very wide and very long tables, and the memory that fits take and give back."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends import get_backend
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, regressor


@pytest.fixture
def traced():
    tracemalloc.start()
    yield
    tracemalloc.stop()


def assert_finds_the_last_column(X, device):
    forest = classifier(device, **ONE_TREE).fit(X, X[:, -1])
    assert_array_equal(forest.predict(X), X[:, -1])
    assert forest.feature_importances_[-1] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
@pytest.mark.parametrize("order", "CF")
def test_the_deciding_cells_may_lie_past_two_to_the_31(device, order):
    X = np.zeros((2**21 + 8, 1024), np.uint8, order)
    X[-8:, -1] = 1
    assert_finds_the_last_column(X, device)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("emulator", marks=pytest.mark.slow),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ],
    indirect=True,
)
def test_the_last_of_100_000_columns_may_decide(device):
    X = np.zeros((40, 100_000), np.float32)
    X[20:, -1] = 1
    assert_finds_the_last_column(X, device)


def test_200_fits_hold_no_more_memory_than_20(device, traced):
    X, y = NORMAL[:100], LABELS[:100]
    backend, reused = get_backend(device), classifier(device, 2, max_depth=2, n_jobs=2)

    def memory_after(n_rounds):
        for number in range(n_rounds):
            forest = reused if number % 2 else classifier(device, 2, max_depth=2)
            forest.fit(X, y).predict(X)
        on_device = 0 if device == "cpu" else used_bytes(backend.runtime)
        sys._clear_type_cache()  # it holds up to 4,096 names of attributes
        gc.collect()
        return tracemalloc.get_traced_memory()[0], on_device

    early, late = memory_after(20), memory_after(180)
    assert late[0] <= 1.05 * early[0]
    assert late[1] <= 1.05 * early[1]


def used_bytes(runtime):
    if hasattr(runtime, "used_bytes"):
        return runtime.used_bytes
    return pytest.importorskip("cupy").get_default_memory_pool().used_bytes()


def test_peak_memory_is_linear_in_the_rows(traced):
    peaks = []
    for n_rows in (20_000, 200_000):
        X = np.random.default_rng(0).normal(size=(n_rows, 5))
        tracemalloc.reset_peak()
        regressor("cpu", 1).fit(X, X[:, 0] * X[:, 1])
        peaks.append(tracemalloc.get_traced_memory()[1])
    assert peaks[1] <= 11 * peaks[0]
