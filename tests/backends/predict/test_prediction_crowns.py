"""The CPU decides each tree's busiest splits for all rows at once."""

from dataclasses import replace

import numpy as np
import pytest

from gpuforest._backends.cpu.predict import crowns
from gpuforest._backends.cpu.predict import predictor as cpu
from gpuforest._backends.cpu.predict.nodes import PackedTrees
from gpuforest._backends.cpu.predict.walk import make_reader
from tests.backends import hand_trees as hand
from tests.backends.hand_trees import Split, build, slow_predict
from tests.backends.predict.test_prediction import INF, NAN, assert_same_bits, steer

SIZES = {
    "no splits": {"LEAST_SHARE": 2},
    "five splits": {"LEAST_SHARE": 0, "MOST_SPLITS": 5, "COMPARED_CELLS": 1},
    "busy splits": {},
    "most splits": {"LEAST_SHARE": 0},
    "some runs only": {"WALKERS_PER_CALL": 2},
}


@pytest.fixture(params=SIZES)
def assert_matches_slow_walk(request, monkeypatch):
    steer(monkeypatch, cpu, {"CROWN_WALKERS": 0, "CROWN_TREES": 4, "WALKERS": 150, "FEW_CELLS": 0})
    steer(monkeypatch, crowns, {"WALKERS_PER_CALL": 0} | SIZES[request.param])

    def check(trees, X):
        predictor = cpu.Predictor(trees, 1)
        for output, expected in slow_predict(trees, X).items():
            assert_same_bits(predictor.predict(X, output), expected)

    return check


def test_a_crown_holds_the_splits_that_most_training_rows_visit():
    tree = build([Split(0, 1.5, Split(0, 0.5, 0, 1), Split(0, 2.5, 0, Split(0, 3.5, 1, 0)))], 2)
    tree = replace(tree, leaf_rows=np.int32([1, 1, 8, 40, 50]))
    packed, X = PackedTrees(tree, np.dtype("f4")), np.float32([[0], [1], [2], [3], [4]])

    crown = crowns.Crowns(tree, packed, range(1))
    places = crown.descend(make_reader(packed, X, False), len(X))

    assert places.tolist() == [[0, 0, 1, 2, 3]]
    assert packed.link[crown.exits].tolist() == [[0, ~2, ~3, ~4]]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("n_levels", [None, [0, 4, 0, 1, 6]])
def test_crowns_of_any_size_give_the_same_predictions(assert_matches_slow_walk, dtype, n_levels):
    rng = np.random.default_rng(0)
    trees, X = hand.random_trees(rng, 9, 5, 3, depth=8), hand.random_rows(rng, 67, 5, dtype)
    trees = replace(trees, leaf_rows=rng.integers(1, 99, len(trees.leaf_rows), np.int32))

    assert_matches_slow_walk(hand.with_levels(rng, trees, n_levels) if n_levels else trees, X)


def test_limits_may_lie_beyond_every_integer(assert_matches_slow_walk):
    low, high = Split(0, 0.5, 0, 1), Split(0, 7.5, 2, 3)
    trees = build([Split(0, -1, low, high), Split(0, 1e30, low, high), 1, Split(0, -1, 0, 1)], 4)

    assert_matches_slow_walk(trees, np.uint64([[0], [1], [8], [2**64 - 1]]))


def test_numbers_beside_levels_keep_their_precision(assert_matches_slow_walk):
    trees = build([Split(0, INF, Split(0, 1 + 2**-40, 0, 1), 2), Split(1, 0.5, 0, 1, True)], 3)
    trees = hand.with_levels(np.random.default_rng(0), trees, [0, 3])

    assert_matches_slow_walk(trees, np.array([[1 + 2**-40, 0], [1 + 2**-39, 2], [NAN, 3]]))
