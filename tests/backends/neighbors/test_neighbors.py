"""Every back end finds what a brute-force search finds, to the bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest._backends.cpu import neighbors as cpu_neighbors
from gpuforest._backends.cuda import neighbors as cuda_neighbors
from gpuforest._backends.cuda.neighbors import place_points
from gpuforest._backends.screening import SCREEN_GAIN
from gpuforest.sampling import nearest_neighbors
from gpuforest.sampling._metric import choose_metric


def brute_force(X, k, queries=None):
    points = X.astype(np.float64)
    targets = points if queries is None else queries.astype(np.float64)
    squares = np.zeros((len(targets), len(points)))
    for column in range(X.shape[1]):
        squares += (targets[:, column, None] - points[:, column]) ** 2
    if queries is None:
        np.fill_diagonal(squares, np.inf)
    indices = np.argsort(squares, axis=1, kind="stable")[:, :k]
    return np.sqrt(np.take_along_axis(squares, indices, axis=1)), indices


def search(backend, X, k, queries=None):
    X, queries = backend.asarray(X), None if queries is None else backend.asarray(queries)
    found = backend.find_neighbors(X, queries, k, choose_metric(backend, X, queries))
    return [backend.to_host(array) for array in found]


def assert_is_exact(backend, X, k, queries=None):
    distances, indices = search(backend, X, k, queries)
    expected_distances, expected_indices = brute_force(X, k, queries)
    assert_array_equal(indices, expected_indices, strict=True)
    assert_array_equal(distances, expected_distances, strict=True)


def hard_table(kind, n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    if kind == "offset":
        X += 1e9
    elif kind == "far clusters":
        X[:, 0] += 1e4 * rng.integers(-1, 2, n_rows)
    elif kind == "outliers":
        X[::97] *= 10.0 ** rng.integers(3, 25, (len(X[::97]), 1))
    elif kind == "copies":
        X = X[rng.integers(7, size=n_rows) ** 3 * (rng.random(n_rows) < 0.5)]
        X[::50] += 0.25
    elif kind == "lattice":
        X = rng.integers(3, size=X.shape) / 10
    elif kind == "sorted":
        X = np.sort(X, axis=0)
    elif kind == "sphere":  # seen from row 0, the rest differ by less than float32 resolves
        X *= (1 + 1e-9 * rng.random((n_rows, 1))) / np.linalg.norm(X, axis=1, keepdims=True)
        X[0] = 0
    elif kind == "denormal":
        X = (X * 1e-42).astype(np.float32)
    return X


HARD_KINDS = [
    "offset", "far clusters", "outliers", "copies", "lattice", "sorted", "sphere", "denormal",
]  # fmt: skip


def test_ties_go_to_the_lower_row_and_a_twin_is_a_neighbour(backend):
    distances, indices = search(backend, np.array([[0.0, 0], [3, 4], [0, 0], [-3, 4]]), 2)

    assert indices.tolist() == [[2, 1], [0, 2], [0, 1], [0, 2]]
    assert distances.tolist() == [[0, 5], [5, 5], [0, 5], [5, 5]]


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k", "n_queries"),
    [
        (1, 1, 1, 1),
        (2, 1, 1, None),
        (33, 7, 32, None),
        (65, 8, 65, 33),
        (300, 1, 5, None),
        (257, 9, 33, None),
        (1025, 33, 10, 257),
        (1100, 3, 1024, 3),
        (17_000, 12, 7, 20),
        (40, 1001, 3, 5),
        (9, 1001, 1, 1),
    ],
)
def test_awkward_sizes_match_brute_force(backend, n_rows, n_features, k, n_queries):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    queries = None if n_queries is None else rng.normal(size=(n_queries, n_features))
    assert_is_exact(backend, X, k, queries)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_the_screen_loses_no_neighbour_on_hard_data(backend, kind):
    X = hard_table(kind, 2100, 8)
    assert_is_exact(backend, X, 3, X[:100])
    assert_is_exact(backend, X[:230], 6)


@pytest.mark.parametrize("exponent", [111, 121, 300])
def test_an_outlier_that_makes_the_screen_underflow_loses_no_neighbour(backend, exponent):
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[-1, 0] = 2.0**exponent
    assert_is_exact(backend, X, 1, X[:20] + 0.05)


@pytest.mark.parametrize("kind", HARD_KINDS)
@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("spare_bits", [-9, 99], ids=["tree", "products"])
def test_both_cpu_screens_are_exact_in_threaded_chunks(backend, monkeypatch, kind, spare_bits):
    monkeypatch.setattr(cpu_neighbors, "TREE_SPARE_BITS", spare_bits)
    monkeypatch.setattr(cpu_neighbors, "TREE_QUERIES", 300)
    monkeypatch.setattr(cpu_neighbors, "MIN_GROUPS", 64)
    monkeypatch.setattr(cpu_neighbors, "MIN_THREADED_PAIRS", 0)
    assert_is_exact(backend, hard_table(kind, 701, 4), 5)


def test_the_cpu_takes_a_tree_only_where_rows_fill_few_dimensions():
    X = np.random.default_rng(0).normal(size=(4000, 12))
    assert isinstance(cpu_neighbors.choose_screen(X, 4000, 5), cpu_neighbors.ProductScreen)
    X[:, :2] *= 1000
    assert isinstance(cpu_neighbors.choose_screen(X, 4000, 5), cpu_neighbors.TreeScreen)


def test_queries_in_chunks_still_skip_their_own_row(cuda_backend, monkeypatch):
    monkeypatch.setattr(cuda_neighbors, "MINIMA_BYTES", 1)
    assert_is_exact(cuda_backend, hard_table("lattice", 600, 5), 4)


def screen_slack(backend, X):
    """By how much the screen underestimates the distance from the first rows to each group."""
    runtime, rows = backend.runtime, backend.asarray(X)
    metric = choose_metric(backend, rows)
    points = place_points(runtime, rows, metric)
    screen = cuda_neighbors.Screen(runtime, points, len(X))
    minima, floors = (runtime.download(array)[:32] for array in screen.screen_groups(points, 32))
    bounds = (minima + floors[:, None]) / (metric.gain * SCREEN_GAIN) ** 2
    squares = ((X[:32, None] - X) ** 2).sum(axis=2)
    exact = squares.reshape(32, -1, cuda_neighbors.GROUP_ROWS).min(axis=2)
    return exact - bounds[:, : exact.shape[1]]


def test_the_screen_gives_tight_lower_bounds_despite_outliers(cuda_backend):
    slack = screen_slack(cuda_backend, hard_table("outliers", 4096, 8) + 1e6)
    assert slack.min() >= 0
    assert slack[1:].max() < 1e-3  # row 0 is an outlier


def test_the_screen_gives_lower_bounds_when_its_products_underflow(cuda_backend):
    X = np.random.default_rng(0).normal(size=(128, 2))
    X[-1, 0] = 2.0**112
    assert screen_slack(cuda_backend, X).min() >= 0


@pytest.mark.parametrize("exponent", [-800, 900])
def test_units_do_not_matter(backend, exponent):
    X = np.random.default_rng(0).normal(size=(50, 3))
    distances, indices = search(backend, np.ldexp(X, exponent), 3)

    assert_array_equal([np.ldexp(distances, -exponent), indices], brute_force(X, 3))


@given(
    seed=st.integers(0, 2**32),
    n_rows=st.integers(2, 90),
    n_features=st.integers(1, 10),
    n_levels=st.sampled_from([1, 2, 5, 100]),
    dtype=st.sampled_from(["f2", "f4", "f8", "u1", "i8", "?"]),
)
def test_any_small_table_matches_brute_force(backend, seed, n_rows, n_features, n_levels, dtype):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_levels, size=(n_rows, n_features)).astype(dtype)
    assert_is_exact(backend, X, int(rng.integers(1, n_rows)))


def test_a_long_search_is_divided_among_launches(emulator, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 3))
    monkeypatch.setattr("gpuforest._backends.cuda.runtime.LAUNCH_STEPS", 1)
    assert_array_equal(
        nearest_neighbors(X, 2, device="cuda"), nearest_neighbors(X, 2, device="cpu")
    )
    assert emulator.launches["screen_groups"] == 3
