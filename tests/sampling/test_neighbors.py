import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from gpuforest.sampling import nearest_neighbors

X = np.random.default_rng(0).normal(size=(200, 5))


def test_neighbours_are_those_of_scikit_learn(device):
    peer = NearestNeighbors(n_neighbors=4).fit(X)
    for queries in (None, X[:9] + 0.5):
        distances, indices = nearest_neighbors(X, 4, queries, device=device)
        assert_allclose(distances, peer.kneighbors(queries)[0])
        assert_array_equal(indices, peer.kneighbors(queries)[1])


def test_nan_counts_as_the_mean_of_its_column(device):
    rows = [[0, np.nan], [np.nan, np.nan], [4, np.nan]]
    distances, indices = nearest_neighbors(rows, 3, [[np.nan, 0]], device=device)
    assert (distances.tolist(), indices.tolist()) == ([[0, 2, 2]], [[1, 0, 2]])


@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_gpu_arrays_get_gpu_arrays_back(runtime, where):
    found = nearest_neighbors(runtime.upload(X), 3, X[:7], device=where)
    expected = nearest_neighbors(X, 3, X[:7], device="cpu")
    assert_array_equal([runtime.download(array) for array in found], expected)


@pytest.mark.parametrize("offset", [np.int64(2**60), np.int64(-(2**63)), np.uint64(2**64 - 99)])
def test_integers_beyond_float64_keep_their_distances(device, offset):
    rows = np.array([[0], [1], [3], [7]], offset.dtype) + offset
    distances, indices = nearest_neighbors(rows, 1, device=device)
    assert (distances.T.tolist(), indices.T.tolist()) == ([[1, 1, 2, 4]], [[1, 0, 1, 2]])


@pytest.mark.parametrize("dtype", ["i8", "u8", "f8", "f4"])
def test_queries_of_another_dtype_meet_large_integers_exactly(device, dtype):
    rows, queries = 2**60 + np.array([[-5], [3], [-2]]), np.array([[2**60]], dtype)
    distances, indices = nearest_neighbors(rows, 3, queries, device=device)
    assert (distances.tolist(), indices.tolist()) == ([[2, 3, 5]], [[2, 1, 0]])


def test_memory_is_far_below_that_of_the_distance_matrix():
    rows = np.random.default_rng(0).normal(size=(12_000, 12))
    tracemalloc.start()
    with threadpool_limits(1):
        nearest_neighbors(rows, 5, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * rows.nbytes  # the matrix would take 1,000 times as much as the rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, 0), "k must be an integer from 1 to 1024"),
        ((X, 2.0), "k must be an integer"),
        ((X, 200), "only 199 rows"),
        ((X, 201, X), "only 200 rows"),
        ((X, 1, X[:, :2]), "queries has 2 columns, but X has 5"),
        ((X, 1, [[0, 0, 0, -np.inf, 0]]), "queries contains infinity in column 3"),
        (([[0, 0], [0, np.inf]], 1), "X contains infinity in column 1"),
        (([[0, 0], [0, 1e308]], 1), "Column 1 holds values beyond"),
        ((X[:, 0], 1), "2D array for X"),
        ((X, 1, X[0]), "2D array for queries"),
        ((X, 1, X[:0]), "queries is empty"),
        (([[0, 1], [0, 2**60]], 1), r"Column 1 holds integers.* 2\*\*53 apart"),
        (([[2**60]], 1, [[np.inf]]), "queries contains infinity"),
        ((np.zeros((3, 1), "M8[D]"), 1), "Distances need numbers"),
    ],
)
def test_bad_input_is_refused_by_cause(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        nearest_neighbors(*arguments, device=device)


def test_queries_with_other_column_names_are_refused():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcde"))
    with pytest.raises(ValueError, match="column names"):
        nearest_neighbors(frame, 1, frame[list("edcba")])
