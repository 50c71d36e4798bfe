"""Prediction with hard votes, categorical columns and oblique splits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuforest import ExtraTreesRegressor, RandomForestRegressor
from gpuforest._backends.cpu.predict import predictor as cpu
from gpuforest._backends.cuda import predict as cuda
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._model.trees import Columns
from tests.backends import hand_trees as hand
from tests.backends.hand_trees import Split, build, slow_predict, with_terms
from tests.backends.predict.test_prediction import (
    CPU_PATHS,
    CUDA_PATHS,
    INF,
    NAN,
    assert_matches_slow_walk,
    assert_same_bits,
    predict,
    steer,
)

KINDS = ["categorical", "oblique", "oblique and categorical"]


def random_forest(kind, n_rows, n_classes, dtype="f4", n_terms=3):
    """Trees and rows. Rows also hold numbers that are no level, and the first have no NaN."""
    rng = np.random.default_rng(n_rows)
    trees = hand.random_trees(rng, 7, 5, n_classes)
    X = hand.random_rows(rng, n_rows, 5, dtype)
    X[: n_rows // 2] = np.nan_to_num(X[: n_rows // 2])
    if "categorical" in kind:
        trees = hand.with_levels(rng, trees, [5, 0, 1, 0, 6])
        X[3:, ::2] = np.abs(X[3:, ::2])
    if "oblique" in kind:
        trees = hand.with_random_terms(rng, trees, 5, n_terms)
    return trees, X


def test_a_majority_of_weak_votes_beats_a_sure_one(backend):
    trees = build([[0.4, 0.3, 0.3], [0.4, 0.4, 0.2], Split(0, 0.5, 1, [0, 0.5, 0.5]), 2], 3)
    X = np.float32([[0], [1]])

    with backend.activate():
        predictor = backend.predictor(trees)
        assert predictor.predict(X, "classes").tolist() == [1, 2]
        assert predictor.predict(X, "classes", hard_votes=True).tolist() == [0, 0]
        assert predictor.predict(X, "values", hard_votes=True).tolist() == [[0.5, 0.25, 0.25]] * 2
        assert predictor.predict(X, "classes").tolist() == [1, 2]


def test_regression_trees_cast_no_hard_votes(backend):
    with backend.activate(), pytest.raises(ValueError, match="no classes"):
        backend.predictor(build([1.0], 0)).predict(np.zeros((1, 1)), "values", hard_votes=True)


def test_each_tree_compares_its_own_ranks(backend):
    stumps = [Split(1, 0.5, 0, 1), Split(1, 1.0, 0, 1, missing_left=True), Split(1, INF, 0, 1)]
    ranks = np.uint16([[2, 0, 1], [0, 2, 1], [0, 1, 2]])
    trees = replace(build(stumps, 2), columns=Columns(np.int32([0, 0, 3]), ranks))
    X = np.float32([[9, 0], [9, 1], [9, 2], [9, NAN], [9, 3], [9, -1], [9, 1e30]])

    leaves = predict(backend, trees, X, "leaves")

    assert leaves.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 0], *[[1, 0, 1]] * 4]


@pytest.mark.parametrize("oblique", [False, True])
def test_columns_of_65535_levels(backend, oblique):
    stumps = [Split(1, threshold, 0, 1) for threshold in (0.5, 1.5, 65533.5)]
    ranks = np.tile(np.arange(65535, dtype=np.uint16)[::-1], (3, 2))
    trees = replace(build(stumps, 2), columns=Columns(np.int32([0, 65535, 131070]), ranks))
    if oblique:
        trees = with_terms(trees, [[1, 0]] * 3, [[0.75, 0.25]] * 3, [0, 0], [1, 1])

    assert_matches_slow_walk(
        backend, trees, np.float32([0, 1, 9000, 65533, 65534] * 2).reshape(5, 2)
    )


def test_a_hand_counted_oblique_split(backend):
    # The combination is (x - 10) / 4 - y, and a code near 1 is 2**-11 wide.
    stumps = build([Split(0, 1.0, 0, 1, missing_left=side) for side in (False, True)], 2)
    trees = with_terms(stumps, [[0, 2]] * 2, [[0.5, -0.25]] * 2, [10, 0, 0], [0.5, 1, 4])
    X = np.array([[14, NAN, 0], [14, 0, -(2**-12)], [14, 0, -(2**-11)], [1e300, 0, 0]])
    X = np.r_[X, [[NAN, 0, 0], [14, 0, NAN], [15, 0, NAN]]]  # only the first term makes it NaN

    leaves = predict(backend, trees, X, "leaves")

    assert leaves.tolist() == [[0, 0], [0, 0], [1, 1], [1, 1], [1, 0], [0, 0], [1, 1]]


def test_terms_add_in_order_in_float32(backend):
    stumps = build([Split(0, 2.0**-10, 0, 1)] * 2, 2)
    trees = with_terms(stumps, [[0, 1, 2], [0, 2, 1]], np.ones((2, 3)), [0] * 3, [1] * 3)

    assert predict(backend, trees, np.array([[2.0**20, 2**-5, -(2**20)]]), "leaves").tolist() == [
        [0, 1]
    ]


@given(value=st.floats(-(2.0**21), 2.0**21, width=32) | st.floats(-1, 1, width=32))
def test_a_combination_is_compared_by_the_value_of_its_code(backend, value):
    def stumps(thresholds):
        trees = build([Split(0, threshold, 0, 1) for threshold in thresholds], 2)
        shape = (len(trees), 1)
        return with_terms(trees, np.tile([0, 1], shape), np.tile([0.7, 0.3], shape), [0, 0], [1, 1])

    X = np.float32([[value, 0]])
    coded = hand.compared_value(stumps([0]), 0, 0, X.tolist()[0])

    leaves = predict(backend, stumps(np.nextafter(coded, [-INF, coded, INF])), X, "leaves")

    assert leaves.tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("dtype", ["f2", ">f4", ">f8", "i1", "u4", "i8", "u8"])
@pytest.mark.parametrize("kind", KINDS)
def test_storage_does_not_matter(backend, kind, dtype):
    trees, X = random_forest(kind, 18, 2, dtype)
    X.flags.writeable = False

    assert_matches_slow_walk(backend, trees, X[::-2])
    assert_matches_slow_walk(backend, trees, np.asfortranarray(X[:9]))


def test_oblique_trees_may_have_no_splits(backend):
    trees = with_terms(build([0, 1], 2), np.zeros((0, 2)), np.zeros((0, 2)), [0, 0], [1, 1])

    assert predict(backend, trees, np.ones((1, 2)), "values").tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("path", CPU_PATHS)
@pytest.mark.parametrize(("n_classes", "hard_votes"), [(0, False), (3, True)])
@pytest.mark.parametrize("kind", ["numeric", *KINDS])
def test_the_twin_equals_a_slow_walk(monkeypatch, path, kind, n_classes, hard_votes):
    steer(monkeypatch, cpu, CPU_PATHS[path])
    trees, X = random_forest(kind, 67, n_classes)

    for output, expected in slow_predict(trees, X, hard_votes).items():
        assert_same_bits(cpu.Predictor(trees, 3).predict(X, output, hard_votes), expected)


@pytest.mark.parametrize("path", CUDA_PATHS)
@pytest.mark.parametrize("kind", ["numeric", *KINDS])
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "hard_votes", "dtype", "n_terms"),
    [
        (1, 0, False, "f4", 2),
        (257, 2, True, "f4", 3),
        (95, 5, True, "f8", 2),
        (33, 2, False, "f4", 32),
    ],
)
def test_kernels_equal_the_twin(
    cuda_backend, monkeypatch, path, kind, n_rows, n_classes, hard_votes, dtype, n_terms
):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    trees, X = random_forest(kind, n_rows, n_classes, dtype, n_terms)

    with cuda_backend.activate():
        from_host = cuda_backend.predictor(trees)
        from_device = cuda_backend.predictor(trees.moved(cuda_backend.asarray))
        for output in ["values", "leaves", "classes"][: 3 if n_classes else 2]:
            expected = cpu.Predictor(trees, 1).predict(X, output, hard_votes)
            assert_same_bits(from_host.predict(X, output, hard_votes), expected)
            result = from_device.predict(cuda_backend.asarray(X), output, hard_votes)
            assert_same_bits(cuda_backend.to_host(result), expected)


@pytest.mark.parametrize("path", ["two steps", "tiles in chunks", "several downloads"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_first_infinite_column_is_named(backend, monkeypatch, path, kind):
    steer(monkeypatch, cuda, CUDA_PATHS[path])
    steer(monkeypatch, cpu, {"BLOCK_CELLS": 100})
    trees, X = random_forest(kind, 150, 2)
    X[0, 4], X[77, 1], X[149, 3] = INF, -INF, INF

    with pytest.raises(InfiniteValueError) as caught:
        predict(backend, trees, X, "values")

    assert caught.value.column == 1


@pytest.mark.parametrize("estimator", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("n_terms", [1, 3])
def test_training_rows_reach_the_leaves_that_growth_put_them_in(device, estimator, n_terms):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(1e6, 9, 300), rng.normal(size=300), rng.integers(40, size=300)])
    X[rng.random(X.shape) < 0.05] = NAN
    forest = estimator(3, bootstrap=False, min_samples_leaf=2, random_state=0, device="cpu")
    forest.set_params(categorical_features=[2], feature_combinations=n_terms)
    forest.fit(X, rng.normal(size=300))

    leaves = forest.set_params(device=device).apply(X)

    counts = np.concatenate([np.unique(column, return_counts=True)[1] for column in leaves.T])
    assert counts.tolist() == forest.trees_.leaf_rows.tolist()
