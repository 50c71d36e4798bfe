"""Only the ratios of weights matter, and bags are what `estimators_samples_` says."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import recall_score

from tests.forest.common import (
    LABELS,
    NORMAL,
    ONE_TREE,
    assert_same_trees,
    classifier,
    column,
    regressor,
)

X, Y = NORMAL[:300], LABELS[:300]
WEIGHTS = np.exp(X[:, 4])


def test_rows_without_weight_leave_no_trace(device):
    y, weights = np.r_[5, 5, np.full(998, 1e6)], np.arange(1000) < 2
    forest = regressor(device).fit(NORMAL, y, weights)
    assert_array_equal(forest.predict(NORMAL), np.full(1000, 5.0))
    with pytest.raises(ValueError, match="weight"):
        forest.fit(NORMAL, y, np.zeros(1000))


@pytest.mark.parametrize("groups", [None, np.arange(300) // 4], ids=["rows", "groups"])
def test_a_zero_weight_equals_an_absent_row(device, groups):
    frame, keep = (
        pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(X[:, 1].round(1))}),
        X[:, 2] > 0,
    )
    forest = classifier(device, min_samples_leaf=0.02, max_samples=0.8)
    found = forest.fit(frame, Y, WEIGHTS * keep, groups)[:]
    forest.fit(frame[keep], Y[keep], WEIGHTS[keep], None if groups is None else groups[keep])
    assert_same_trees(found, forest)
    assert_array_equal(found.predict_proba(frame), forest.predict_proba(frame))
    for bag, short in zip(found.estimators_samples_, forest.estimators_samples_, strict=True):
        assert_array_equal(bag, np.flatnonzero(keep)[short])


@pytest.mark.parametrize("weight", [2.0**40, 0.1])
def test_equal_weights_equal_no_weights(device, weight):
    weighted = classifier(device).fit(X, Y, np.full(300, weight))
    assert_array_equal(weighted.predict_proba(X), classifier().fit(X, Y).predict_proba(X))


def test_a_huge_weight_does_not_erase_the_other_rows(device):
    tree = regressor(device, **ONE_TREE).fit(column([0, 0, 0]), [0, 0, 1.0], [1, 1, 1e9])
    assert tree.predict([[0]]) == pytest.approx([0.999999998], abs=1e-12)


def test_weights_may_lie_on_the_gpu(runtime):
    arrays = X, Y, WEIGHTS * (X[:, 2] > -1), np.arange(300) // 3
    found = classifier("cuda").fit(*map(runtime.upload, arrays))
    assert_same_trees(found, classifier().fit(*arrays))


def test_class_weights_multiply_sample_weights(device):
    tree = classifier(device, **ONE_TREE, class_weight={"b": 3})
    tree.fit(column([0, 0, 0]), ["a", "a", "b"], [1, 3, 4])
    assert_allclose(tree.predict_proba([[0]]), [[0.25, 0.75]])


def test_a_class_without_weight_keeps_its_column():
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    forest = classifier(class_weight={1: 0}).fit(X, y)
    assert forest.predict_proba(X).any(axis=0).tolist() == [True, False, True]


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_balancing_raises_the_recall_of_a_rare_class(class_weight):
    rng = np.random.default_rng(0)
    y = rng.random(12_000) < 0.03
    rows = rng.normal(size=(len(y), 4)) + 1.2 * y[:, None]
    plain, balanced = (
        recall_score(y[4000:], forest.fit(rows[:4000], y[:4000]).predict(rows[4000:]))
        for forest in (classifier("cpu", 51), classifier("cpu", 51, class_weight=class_weight))
    )
    assert balanced > plain + 0.03


def test_every_leaf_holds_its_share_of_the_weight(device):
    tree = regressor(device, **ONE_TREE, min_weight_fraction_leaf=0.05).fit(X, X[:, 0], WEIGHTS)
    shares = np.bincount(np.unique_inverse(tree.apply(X).ravel())[1], WEIGHTS) / WEIGHTS.sum()
    assert 0.0499 < shares.min() < 0.06


@pytest.mark.parametrize(
    ("options", "n_draws"),
    [
        ({}, 300),
        ({"max_samples": 40}, 40),
        ({"max_samples": 0.5}, 150),
        ({"bootstrap": False}, 300),
        ({"bootstrap": False, "max_samples": 0.25}, 75),
    ],
    ids=str,
)
def test_the_listed_rows_are_those_that_a_tree_learnt(device, options, n_draws):
    forest = regressor(device, **options).fit(X, X[:, 0])
    for tree, bag in zip(forest, forest.estimators_samples_, strict=True):
        assert len(bag) == n_draws
        assert (len(set(bag)) < n_draws) == forest.bootstrap
        assert_array_equal(np.flatnonzero(tree.predict(X) == X[:, 0]), np.unique(bag))
        assert_array_equal(tree.estimators_samples_, [bag])


def test_the_listed_rows_of_a_steered_bag_are_those_that_a_tree_learnt():
    y = X[:, 0] > 1
    forest = classifier(class_weight="balanced").fit(X, y)
    for tree, bag in zip(forest, forest.estimators_samples_, strict=True):
        assert y[bag].mean() > 2 * y.mean()
        leaf_rows = np.unique(tree.apply(X[np.unique(bag)]), return_counts=True)[1]
        assert_array_equal(leaf_rows, tree.trees_.leaf_rows)


@pytest.mark.parametrize("options", [{}, {"bootstrap": False, "max_samples": 0.5}], ids=str)
def test_whole_groups_go_in_or_out_of_a_bag(device, options):
    groups = np.array([f"patient {row % 30}" for row in range(300)])
    forest = regressor(device, **options).fit(X, X[:, 0], groups=groups)
    for tree, bag in zip(forest, forest.estimators_samples_, strict=True):
        draws = np.bincount(bag, minlength=300).reshape(10, 30)
        assert (draws == draws[0]).all()
        assert 5 < np.count_nonzero(draws[0]) < 25
        assert_array_equal(tree.predict(X) == X[:, 0], draws.ravel() > 0)
