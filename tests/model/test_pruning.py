import heapq
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from gpuforest import RandomForestRegressor
from gpuforest._model.pruning import prune
from tests.backends import hand_trees as hand
from tests.backends.hand_trees import Split, assert_same_trees, build
from tests.model.reference import convert, fit_reference


def pruned(trees, max_leaf_nodes=None, min_impurity_decrease=0.0, ccp_alpha=0.0):
    return prune(trees, max_leaf_nodes, min_impurity_decrease, ccp_alpha)


def hand_counted_tree():
    """Five leaves of weight 2. A weak split hides the strongest one."""
    hidden = Split(0, 0, 0.0, Split(0, 1, 1.0, 2.0, gain=9), gain=1)
    trees = build([Split(0, 2, hidden, Split(0, 3, 3.0, 4.0, gain=2), gain=8)], n_classes=0)
    return replace(trees, leaf_weight=np.full(5, 2.0))


@pytest.mark.parametrize(
    ("parameters", "means"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"min_impurity_decrease": 0.1}, [0, 1, 2, 3, 4]),
        ({"min_impurity_decrease": 0.11}, [1, 3, 4]),
        ({"min_impurity_decrease": 0.85}, [2]),
        ({"max_leaf_nodes": 2}, [1, 3.5]),
        ({"max_leaf_nodes": 3}, [1, 3, 4]),
        ({"max_leaf_nodes": 4}, [0, 1.5, 3, 4]),
        ({"max_leaf_nodes": 10**30}, [0, 1, 2, 3, 4]),
        ({"ccp_alpha": 0.2}, [0, 1, 2, 3.5]),
        ({"ccp_alpha": 0.55}, [1, 3.5]),
        ({"ccp_alpha": np.inf}, [2]),
        ({"max_leaf_nodes": 4, "ccp_alpha": 0.15}, [1, 3, 4]),
        ({"max_leaf_nodes": 4, "min_impurity_decrease": 0.11}, [1, 3, 4]),
    ],
)
def test_a_hand_counted_tree(parameters, means):
    assert pruned(hand_counted_tree(), **parameters).leaf_mean.tolist() == means


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize(
    "parameters",
    [
        {"min_impurity_decrease": 0.004},
        {"min_impurity_decrease": 0.012},
        {"max_leaf_nodes": 2},
        {"max_leaf_nodes": 9},
        {"max_leaf_nodes": 23},
        {"ccp_alpha": 0.006},
        {"ccp_alpha": 0.015},
        {"ccp_alpha": 5.0},
        {"min_impurity_decrease": 0.003, "max_leaf_nodes": 18, "ccp_alpha": 0.008},
    ],
    ids=str,
)
@pytest.mark.parametrize("min_samples_leaf", [1, 3])
def test_pruning_gives_scikit_learns_trees(criterion, parameters, min_samples_leaf):
    grown = convert(fit_reference(criterion, min_samples_leaf=min_samples_leaf)[0])
    expected = convert(fit_reference(criterion, min_samples_leaf=min_samples_leaf, **parameters)[0])

    trees = pruned(grown, **parameters)

    rounded = {}
    for name in ("gain", "leaf_weight", "leaf_mean", "shares"):
        rounded[name] = getattr(expected, name)
        assert_allclose(getattr(trees, name), rounded[name], atol=1e-9, strict=True)
    assert_same_trees(replace(trees, **rounded), expected)


@pytest.mark.parametrize(
    "parameters",
    [{"min_impurity_decrease": 0.02}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.03}],
    ids=str,
)
def test_a_grown_and_pruned_tree_predicts_as_scikit_learns(parameters):
    rng = np.random.default_rng(0)
    X, y, weights = rng.random((60, 3), np.float32), rng.normal(size=60), rng.integers(1, 5, 60)
    expected = DecisionTreeRegressor(random_state=0, **parameters).fit(X, y, weights)

    forest = RandomForestRegressor(1, bootstrap=False, device="cpu", random_state=0, **parameters)

    assert 2 < expected.get_n_leaves() < 30
    assert_allclose(forest.fit(X, y, weights).predict(X), expected.predict(X))


def replay(trees, tree, n_splits):
    """One tree's first splits from a priority queue, by their numbers in the forest."""
    start = trees.split_starts[tree]
    queue, made, links, depth = [], [], [trees.root[tree]], 0
    while len(made) < n_splits:
        for link in links:
            if link >= 0:
                heapq.heappush(queue, (-trees.gain[start + link], depth, start + link))
        if not queue:
            break
        _, depth, split = heapq.heappop(queue)
        made.append(split)
        links, depth = trees.children[split], depth + 1
    return sorted(made)


@given(seed=st.integers(0, 2**32), n_gains=st.sampled_from([1, 3, 1000]), most=st.integers(2, 60))
def test_max_leaf_nodes_equals_a_replay_even_with_tied_gains(seed, n_gains, most):
    rng = np.random.default_rng(seed)
    trees = hand.random_trees(rng, 4, 1, 0, depth=7)
    numbers = np.arange(len(trees.gain), dtype=np.float64)
    trees = replace(trees, gain=rng.integers(n_gains, size=len(numbers)) / 7, threshold=numbers)

    kept = pruned(trees, max_leaf_nodes=most).threshold

    assert kept.tolist() == [split for tree in range(4) for split in replay(trees, tree, most - 1)]


@pytest.mark.parametrize("n_classes", [0, 1, 4])
def test_rows_reach_the_leaf_that_took_in_their_old_one(n_classes):
    rng = np.random.default_rng(0)
    trees = hand.with_levels(rng, hand.random_trees(rng, 12, 3, n_classes), [0, 5, 0])
    trees = hand.with_random_terms(rng, trees, 3, 2)
    trees, X = replace(trees, gain=rng.random(len(trees.gain))), hand.random_rows(rng, 30, 3)

    small = pruned(trees, max_leaf_nodes=6)

    old, new = (hand.slow_predict(each, X)["leaves"] for each in (trees, small))
    for tree, n_parts in enumerate(
        np.split(small.leaf_rows, small.split_starts[1:-1] + range(1, 12))
    ):
        assert_array_equal(new[:, tree], np.arange(len(n_parts)).repeat(n_parts)[old[:, tree]])
    assert_same_trees(pruned(trees, max_leaf_nodes=1000), trees)


@pytest.mark.parametrize(
    ("leaf", "n_classes"), [(0.1, 0), (1e9 + 0.1, 0), (-1e140, 0), (2, 3), ([0.1, 0.2, 0.7], 3)]
)
def test_equal_leaves_merge_exactly(leaf, n_classes):
    trees = build([Split(0, 0, leaf, Split(0, 1, leaf, leaf))] * 50, n_classes)
    weights = np.random.default_rng(0).uniform(0.1, 9, 150)

    merged = pruned(replace(trees, leaf_weight=weights), ccp_alpha=1.0)

    sizes = {"leaf_rows": np.ones(50, np.int32), "leaf_weight": np.ones(50)}
    assert_same_trees(replace(merged, **sizes), build([leaf] * 50, n_classes))


def test_pure_and_mixed_leaves_merge_by_weight():
    trees = build([Split(0, 0, 0, Split(0, 1, [0.5, 0.25, 0.25], 2))], n_classes=3)

    merged = pruned(replace(trees, leaf_weight=np.float64([1, 4, 3])), ccp_alpha=1.0)

    assert merged.shares.tolist() == [[3 / 8, 1 / 8, 4 / 8]]
    assert (merged.leaf_rows.tolist(), merged.leaf_weight.tolist()) == ([3], [8])


@pytest.mark.parametrize("parameters", [{"max_leaf_nodes": 2}, {"ccp_alpha": 1.0}])
def test_trees_without_splits_stay_as_they_are(parameters):
    trees = build([1, [0.5, 0.5]], n_classes=2)

    assert_same_trees(pruned(trees, **parameters), trees)


@pytest.mark.parametrize("step", [1, -1])
def test_a_tree_may_be_thousands_of_splits_deep(step):
    chain = 0.0
    for gain in range(1, 3001)[::step]:
        chain = Split(0, 0, 1.0, chain, gain=gain)

    assert len(pruned(build([chain], 0), 2500, 1e-9, 1e-9).leaf_mean) == 2500


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_the_least_decrease_holds_in_any_unit(unit):
    trees = hand_counted_tree()
    trees = replace(trees, gain=trees.gain * unit)

    kept = [len(pruned(trees, None, least * unit).gain) for least in (0.1, 0.2, 0.8, 0.81)]

    assert kept == [4, 2, 1, 0]
