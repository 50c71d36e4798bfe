from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest import RandomForestRegressor
from gpuforest._backends.cpu.predict import predictor as cpu
from gpuforest._backends.cuda import predict as cuda
from gpuforest._backends.protocol import InfiniteValueError
from tests.backends.hand_trees import Split, build, random_rows, random_trees, slow_predict

NAN, INF = np.nan, np.inf

# Size thresholds that steer small inputs down each path.
TILES = {"FEW_ROWS": 0, "MIN_TILE_ROWS": 32, "MAX_TILE_ROWS": 64}
CUDA_PATHS = {
    "two steps": {},
    "tiles": TILES,
    "wide nodes": TILES | {"NARROW_ROUTE_BITS": 0},
    "chunks": {"CHUNK_BYTES": 2000},
    "tiles in chunks": TILES | {"CHUNK_BYTES": 4000},
    "several downloads": {"DOWNLOAD_BYTES": 200},
}
CPU_PATHS = {
    "one block": {},
    "one tree at a time": {"WALKERS": 16, "FEW_SUMS": 0, "FEW_CELLS": 0},
    "groups of trees": {"WALKERS": 16, "BLOCK_CELLS": 30, "FEW_SUMS": 10**6, "FEW_CELLS": 0},
    "threads": {"WALKS_PER_THREAD": 1},
}


def steer(monkeypatch, module, constants):
    for name, value in constants.items():
        monkeypatch.setattr(module, name, value)


def predict(backend, trees, X, output):
    with backend.activate():
        return backend.predictor(trees).predict(X, output)


def assert_same_bits(actual, expected):
    assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def assert_matches_slow_walk(backend, trees, X):
    with backend.activate():
        predictor = backend.predictor(trees)
        for output, expected in slow_predict(trees, X).items():
            assert_same_bits(predictor.predict(X, output), expected)


def test_classes_of_a_hand_counted_forest(backend):
    first = Split(0, 1.5, 0, Split(1, 0.0, [0.25, 0.25, 0.5], 1, missing_left=True))
    second = Split(1, INF, [0.5, 0.5, 0.0], 2)
    trees = build([first, second], n_classes=3)
    X = np.array([[1.5, 9], [2, 0], [2, 1], [NAN, NAN]])

    assert predict(backend, trees, X, "leaves").tolist() == [[0, 0], [1, 0], [2, 0], [1, 1]]
    assert predict(backend, trees, X, "values").tolist() == [
        [0.75, 0.25, 0],
        [0.375, 0.375, 0.25],
        [0.25, 0.75, 0],
        [0.125, 0.125, 0.75],
    ]
    assert predict(backend, trees, X, "classes").tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("n_rows", [1, 200])
@pytest.mark.parametrize("path", ["two steps", "tiles"])
def test_means_add_in_tree_order(backend, monkeypatch, path, n_rows):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    # Each 1 vanishes beside 2**53, unless some ones are added to each other first.
    trees = build([2.0**53, *[1.0] * 29, -(2.0**53), 8.0], n_classes=0)

    assert predict(backend, trees, np.zeros((n_rows, 1)), "values").tolist() == [0.25] * n_rows


def test_sums_start_from_positive_zero(backend):
    values = predict(backend, build([-0.0], n_classes=0), np.zeros((1, 1)), "values")

    assert_same_bits(values, np.zeros(1))


@pytest.mark.parametrize(
    ("dtype", "threshold", "rest", "last_left", "first_right"),
    [
        ("f4", 0.0, 0, -0.0, 2.0**-149),
        ("f4", -0.0, 0, 0.0, 2.0**-149),
        ("f4", -1e-300, 0, -(2.0**-149), -0.0),
        ("f4", 2.5 * 2.0**-149, 0, 2 * 2.0**-149, 3 * 2.0**-149),
        ("f4", 1 - 2.0**-40, 0, 1 - 2.0**-24, 1),
        ("f2", 2.0**-25, 0, 0, 2.0**-24),
        ("f8", 2.0, 0, 2.0, 2 + 2.0**-51),
        ("f8", 2.0**60, -0.5, 2.0**60 - 128, 2.0**60),
        ("i4", 2.0**30 + 0.5, 0, 2**30, 2**30 + 1),
        ("i8", -2.5, 0, -3, -2),
        ("i8", 2.0**60, 49.5, 2**60 + 49, 2**60 + 50),
        ("i8", 2.0**63, -1.5, 2**63 - 2, 2**63 - 1),
        ("i8", -(2.0**63), 0.5, -(2**63), -(2**63) + 1),
        ("u8", 2.0**64, -1.5, 2**64 - 2, 2**64 - 1),
        ("?", 0.5, 0, False, True),
    ],
)
def test_a_threshold_parts_adjacent_values(backend, dtype, threshold, rest, last_left, first_right):
    trees = build([Split(0, threshold, 0, 1, side, rest) for side in (False, True)], n_classes=2)
    X = np.array([[last_left], [first_right]], dtype)

    assert predict(backend, trees, X, "leaves").tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
def test_thresholds_at_and_beyond_the_ends_of_a_dtype(backend, dtype):
    sizes = [0.0, 0.5, 2.0**-126, 2.0**53, 2.0**63, 2.0**64, 2.0**128 - 2.0**104, 2.0**128, 1e308]
    thresholds = [INF, *sizes, *np.negative(sizes)]
    stumps = [
        Split(0, threshold, 0, 1, side, rest)
        for threshold in thresholds
        for rest in (-0.5, 0, 0.5)
        for side in (False, True)
    ]
    if dtype[0] == "f":
        info = np.finfo(dtype)
        values = [info.min, -info.tiny, 0, info.tiny, 2**53, info.max, NAN, -NAN]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, 0, 2**53 - 1, 2**53, 2**53 + 1, info.max]

    assert_matches_slow_walk(backend, build(stumps, 2), np.array(values, dtype)[:, None])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
@given(data=st.data())
def test_comparisons_are_exact_near_any_value(backend, dtype, data):
    if dtype[0] == "f":
        width = 8 * int(dtype[1])
        value = data.draw(st.floats(allow_nan=False, allow_infinity=False, width=width))
        ends = np.array([np.finfo(dtype).min, value, np.finfo(dtype).max], dtype)
        X = np.nextafter(ends[1], ends)
    else:
        info = np.iinfo(dtype)
        value = data.draw(st.integers(info.min + 1, info.max - 1))
        X = np.array([value - 1, value, value + 1], dtype)
    dropped = int(value) - int(float(value))
    stumps = [
        Split(0, threshold, 0, 1, data.draw(st.booleans()), dropped + rest)
        for threshold in np.nextafter(float(value), [-1.7e308, float(value), 1.7e308])
        for rest in (-0.5, 0, 0.5)
    ]

    assert_matches_slow_walk(backend, build(stumps, 2), X[:, None])


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", ">f8", "i1", "u2", "u4", ">i8", "u8", "?"])
def test_storage_does_not_matter(backend, dtype):
    rng = np.random.default_rng(0)
    trees, X = random_trees(rng, 3, 4, 2), random_rows(rng, 18, 8, dtype)
    X.flags.writeable = False

    assert_matches_slow_walk(backend, trees, X[::-2, ::2])
    assert_matches_slow_walk(backend, trees, np.asfortranarray(X[:9, :4]))


def test_one_predictor_serves_every_dtype(backend):
    rng = np.random.default_rng(0)
    trees, X = random_trees(rng, 5, 4, 3), rng.integers(0, 6, (20, 4))
    expected = slow_predict(trees, X)["values"]

    with backend.activate():
        predictor = backend.predictor(trees)
        for dtype in ("f4", "i8", "f8", "u8", "f4"):
            assert_same_bits(predictor.predict(X.astype(dtype), "values"), expected)


def test_a_tree_may_be_thousands_of_splits_deep(backend):
    chain = 2000.0
    for level in reversed(range(2000)):
        chain = Split(0, level + 0.5, float(level), chain)
    X = np.float32([[0], [1], [777], [1999], [2000], [NAN]])

    values = predict(backend, build([chain, 0.0], n_classes=0), X, "values")

    assert values.tolist() == [0, 0.5, 388.5, 999.5, 1000, 1000]


@pytest.mark.parametrize("n_splits", [2**13 - 1, 2**13])
def test_100_000_columns_on_both_sides_of_the_narrow_node_limit(backend, n_splits):
    def halve(low, high):
        middle = (low + high) // 2
        if low == high:
            return float(low)
        return Split(99_999, middle + 0.5, halve(low, middle), halve(middle + 1, high))

    X = np.zeros((9, 100_000), np.float32)
    X[:, -1] = [0, 1, 2, 1000, 4095, 4096, 7001, n_splits - 1, n_splits]

    assert_array_equal(predict(backend, build([halve(0, n_splits)], 0), X, "values"), X[:, -1])


def test_thousands_of_classes(backend):
    rng = np.random.default_rng(0)

    assert_matches_slow_walk(backend, random_trees(rng, 3, 2, 2500, 3), random_rows(rng, 5, 2))


@pytest.mark.parametrize("path", CPU_PATHS)
@pytest.mark.parametrize("n_classes", [0, 1, 2, 5])
def test_the_twin_equals_a_slow_walk(monkeypatch, path, n_classes):
    steer(monkeypatch, cpu, CPU_PATHS[path])
    rng = np.random.default_rng(n_classes)
    trees, X = random_trees(rng, 7, 6, n_classes, depth=8), random_rows(rng, 67, 6)
    X[:40] = np.nan_to_num(X[:40])

    for output, expected in slow_predict(trees, X).items():
        assert_same_bits(cpu.Predictor(trees, 3).predict(X, output), expected)


@pytest.mark.parametrize("path", CUDA_PATHS)
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_trees", "n_classes", "dtype"),
    [
        (1, 1, 1, 1, "f4"),
        (33, 5, 9, 2, "f4"),
        (1025, 3, 4, 2, "f4"),
        (257, 33, 6, 0, "f4"),
        (95, 2, 3, 7, "f8"),
        (64, 4, 17, 3, "i2"),
        (31, 6, 5, 0, "i8"),
    ],
)
def test_kernels_equal_the_twin(
    cuda_backend, monkeypatch, path, n_rows, n_features, n_trees, n_classes, dtype
):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    rng = np.random.default_rng(n_rows)
    trees = random_trees(rng, n_trees, n_features, n_classes)
    X = random_rows(rng, n_rows, n_features, dtype)

    with cuda_backend.activate():
        from_host = cuda_backend.predictor(trees)
        from_device = cuda_backend.predictor(trees.moved(cuda_backend.asarray))
        for output in ["values", "leaves", "classes"][: 3 if n_classes else 2]:
            expected = cpu.Predictor(trees, 1).predict(X, output)
            assert_same_bits(from_host.predict(X, output), expected)
            result = from_device.predict(cuda_backend.asarray(X), output)
            assert not isinstance(result, np.ndarray)
            assert_same_bits(cuda_backend.to_host(result), expected)


@pytest.mark.parametrize("path", CUDA_PATHS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_first_infinite_column_is_named(backend, monkeypatch, path, dtype):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    steer(monkeypatch, cpu, {"BLOCK_CELLS": 100, "WALKS_PER_THREAD": 1})
    X = np.zeros((150, 6), dtype)
    X[:, 1], X[0, 4], X[77, 2], X[149, 5], X[5, 2] = NAN, INF, -INF, INF, NAN

    with pytest.raises(InfiniteValueError) as caught:
        predict(backend, build([1], n_classes=2), X, "values")

    assert caught.value.column == 2


def test_an_infinite_value_in_another_thread_is_named(monkeypatch):
    steer(monkeypatch, cpu, CPU_PATHS["threads"])

    with pytest.raises(InfiniteValueError) as caught:
        cpu.Predictor(build([1.0], 0), 2).predict(np.array([[0, INF], [INF, 0]]), "values")

    assert caught.value.column == 0


def test_threads_may_share_a_predictor(backend):
    rng = np.random.default_rng(0)
    trees = random_trees(rng, 5, 4, 3)
    tables = [random_rows(rng, 40, 4, dtype) for dtype in ["f4", "f8"] * 4]
    with backend.activate():
        predictor = backend.predictor(trees)

    def work(X):
        with backend.activate():
            return predictor.predict(X, "values")

    with ThreadPoolExecutor(8) as pool:
        for X, values in zip(tables, pool.map(work, tables), strict=True):
            assert_same_bits(values, slow_predict(trees, X)["values"])


@pytest.mark.parametrize("n_trees", [1, 100])
@pytest.mark.parametrize(
    ("path", "n_rows", "kernels"),
    [("two steps", 1, ["find_leaves", "average_votes"]), ("tiles", 300, ["predict_tiles"])],
)
def test_launches_and_waits_do_not_grow_with_the_trees(
    emulator, monkeypatch, path, n_rows, kernels, n_trees
):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    rng = np.random.default_rng(0)
    predictor = cuda.Predictor(emulator, random_trees(rng, n_trees, 4, 2, depth=3))
    X = random_rows(rng, n_rows, 4)
    predictor.predict(X, "values")
    assert emulator.launches == dict.fromkeys(["pack_nodes", *kernels], 1)
    emulator.reset_counters()

    predictor.predict(X, "values")

    assert emulator.launches == dict.fromkeys(kernels, 1)
    assert emulator.n_synchronizations == 1
    assert emulator.bytes_uploaded == X.nbytes


def test_device_rows_and_their_results_stay_on_the_device(emulator):
    rng = np.random.default_rng(0)
    predictor = cuda.Predictor(emulator, random_trees(rng, 3, 4, 2))
    X = emulator.upload(random_rows(rng, 100, 4))

    predictor.predict(X, "values")

    assert emulator.bytes_downloaded == 8  # the note of infinite values


@pytest.mark.parametrize("output", ["values", "classes", "leaves"])
def test_host_rows_need_only_a_chunk_of_device_memory(emulator, monkeypatch, output):
    steer(monkeypatch, cuda, {"CHUNK_BYTES": 10_000, "DOWNLOAD_BYTES": 10_000})
    rng = np.random.default_rng(0)
    trees, X = random_trees(rng, 8, 20, 4, depth=2), random_rows(rng, 2000, 20)
    emulator.total_bytes = 40_000

    result = cuda.Predictor(emulator, trees).predict(X, output)

    assert_same_bits(result, cpu.Predictor(trees, 1).predict(X, output))


def test_many_walks_are_divided_among_launches(emulator, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 3))
    forest = RandomForestRegressor(6, max_depth=3, device="cpu").fit(X, X[:, 0])
    expected = forest.predict(X)
    monkeypatch.setattr("gpuforest._backends.cuda.runtime.LAUNCH_STEPS", 20_000)
    assert_array_equal(forest.set_params(device="cuda").predict(X), expected)
    assert emulator.launches["find_leaves"] == 6
