"""The CPU takes a sparse row from one turn off the path of zeros to the next."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from gpuforest._backends import prediction
from gpuforest._backends import sparse as sparse_tables
from gpuforest._backends.cpu.predict import chains, nodes, walk
from gpuforest._backends.cpu.predict import predictor as cpu
from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.sparse import SparseTable
from tests.backends import hand_trees as hand
from tests.backends.hand_trees import Split, build, slow_predict
from tests.backends.predict.test_prediction import INF, NAN, assert_same_bits, steer

SIZES = {
    "no splits": {"LEAST_SHARE": 2},
    "busy splits": {"LEAST_SHARE": 0.1, "GROUP_CELLS": 1},
    "splits that pay": {"GROUP_CELLS": 500},
    "all splits": {"LEAST_SHARE": 0, "TURN_STEPS": 0},
}


@pytest.fixture(params=SIZES)
def assert_matches_slow_walk(request, monkeypatch):
    steer(monkeypatch, cpu, {"WALKERS": 150})
    steer(monkeypatch, chains, SIZES[request.param])
    monkeypatch.setattr(prediction, "SPARSE_COLUMNS", 0)
    monkeypatch.setattr(sparse_tables, "SPARSE_SHARE", 1)
    for module in (nodes, walk):
        monkeypatch.setattr(module, "DENSE_COLUMNS", 2)

    def check(trees, matrix):
        predictor = cpu.Predictor(trees, 1)
        for output, expected in slow_predict(trees, matrix.toarray()).items():
            assert_same_bits(predictor.predict(SparseTable(matrix), output), expected)

    return check


def test_a_row_leaves_a_long_chain_at_its_first_turn_without_a_walk():
    node = 0
    for column in reversed(range(300)):
        node = Split(column, 0.5, node, 1)
    tree = build([node], 2)
    tree = replace(tree, leaf_rows=np.int32([1000] + [1] * 300))
    packed, X = PackedTrees(tree, np.dtype("f4")), np.zeros((4, 300), np.float32)
    X[1, [299, 7]], X[2, [7, 299]], X[3, 0] = 1, [0.5, 2], -1

    slots = chains.Chains(tree, packed).descend(SparseTable(sparse.csr_array(X)), False)

    assert packed.link[slots].tolist() == [[~0, ~293, ~1, ~0]]


def test_a_crown_leaves_out_the_splits_where_many_of_few_rows_turn():
    tree = build([Split(0, 0.5, Split(1, 0.5, 0, 1), Split(1, 0.5, 1, 0))], 2)
    tree = replace(tree, leaf_rows=np.int32([90, 8, 1, 1]))
    packed, X = PackedTrees(tree, np.dtype("f4")), sparse.csr_array([[0, 0], [0, 1], [1, 1]])

    slots = chains.Chains(tree, packed).descend(SparseTable(X), False)

    assert packed.link[slots].tolist() == [[~0, ~1, 2]]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8", "i1", "?"])
def test_crowns_of_any_size_give_the_same_predictions(assert_matches_slow_walk, dtype):
    rng = np.random.default_rng(0)
    trees, X = hand.random_trees(rng, 9, 7, 3, depth=8), hand.random_rows(rng, 67, 9, dtype)
    trees = replace(trees, leaf_rows=rng.integers(0, 4, len(trees.leaf_rows), np.int32))
    X[rng.random(X.shape) < rng.random((len(X), 1))] = 0
    matrix = sparse.csr_array(X)
    matrix.data[::11] = 0  # stored all the same

    assert_matches_slow_walk(trees, matrix)


@pytest.mark.parametrize("threshold", [-1e300, -1, -0.0, 0, 1e-60, -1e-60, 1e300, INF])
def test_nan_and_zero_go_their_own_ways_at_any_threshold(assert_matches_slow_walk, threshold):
    trees = build([Split(0, threshold, 0, 1, missing_left) for missing_left in (False, True)], 2)

    assert_matches_slow_walk(trees, sparse.csr_array(np.float32([[0], [NAN], [-1], [1], [-2]])))


def test_limits_may_lie_beyond_every_integer(assert_matches_slow_walk):
    low, high = Split(0, 0.5, 0, 1), Split(0, 7.5, 2, 3)
    trees = build([Split(0, -1, low, high), Split(0, 1e30, low, high), 1, Split(0, -1, 0, 1)], 4)

    assert_matches_slow_walk(trees, sparse.csr_array(np.uint64([[0], [1], [8], [2**64 - 1]])))


@pytest.mark.parametrize("root", [1, Split(2, -1, 0, 1)], ids=["leaf", "split"])
@pytest.mark.parametrize("value", [0, NAN])
def test_trees_and_rows_may_be_empty(assert_matches_slow_walk, root, value):
    assert_matches_slow_walk(build([root], 2), sparse.csr_array([[0, 0, 0, value], [0] * 4]))
