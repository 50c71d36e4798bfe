"""The regressors' further criteria, through the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

import gpuforest
from gpuforest._fit import medians
from gpuforest.inspection import oob_importance
from tests.forest.common import KINDS, NORMAL, ONE_TREE, assert_same_trees, make_kind, regressor

each_criterion = pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
COUNTS = np.random.default_rng(0).poisson(np.exp(NORMAL[:, 0]))


@pytest.mark.parametrize(("y", "message"), [([1, -2], "negative"), ([0, 0], "not strictly pos")])
def test_poisson_refuses_targets_that_are_no_rates(y, message):
    with pytest.raises(ValueError, match=message):
        regressor(criterion="poisson").fit([[0], [1]], y)


def test_poisson_never_predicts_zero():
    assert regressor(criterion="poisson").fit(NORMAL, COUNTS).trees_.leaf_mean.min() > 0


@pytest.mark.parametrize("limit", [{"max_depth": 2}, {"ccp_alpha": 0.08}], ids=str)
def test_a_small_poisson_tree_is_scikit_learns(limit):
    X, y = NORMAL[:60], COUNTS[:60]
    ours = regressor(**ONE_TREE, criterion="poisson", **limit).fit(X, y)
    theirs = DecisionTreeRegressor(criterion="poisson", **limit).fit(X, y)
    assert ours.get_n_leaves() > 2
    assert ours.predict(X) == pytest.approx(theirs.predict(X))


@pytest.mark.parametrize(
    "limit", [{"max_leaf_nodes": 5}, {"ccp_alpha": 0.02}, {"max_depth": 3}], ids=str
)
def test_leaves_hold_the_medians_of_their_bags_also_after_pruning(device, limit, monkeypatch):
    monkeypatch.setattr(medians, "BATCH_ROWS", 600)
    X, y = NORMAL[:300], np.exp(NORMAL[:300, 0] + NORMAL[300:600, 0])
    forest = regressor(device, criterion="absolute_error", **limit).fit(X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        leaves = tree.apply(X[rows])[:, 0]
        assert 1 < tree.get_n_leaves() < 40
        assert tree.predict(X[rows]).tolist() == [np.median(y[rows][leaves == k]) for k in leaves]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "regression" in kind])
def test_pruning_that_removes_nothing_keeps_the_medians(kind):
    forest, X, y, arguments = make_kind(kind)
    forest.set_params(criterion="absolute_error", max_depth=3, max_leaf_nodes=None, ccp_alpha=0)
    pruned = clone(forest).set_params(max_leaf_nodes=8).fit(X, y, **arguments)
    assert_same_trees(pruned, forest.fit(X, y, **arguments))


def test_the_gains_of_absolute_error_add_up_to_the_fall_in_deviation():
    forest = regressor(**ONE_TREE, criterion="absolute_error", max_depth=4).fit(NORMAL, COUNTS)
    fall = np.abs(COUNTS - np.median(COUNTS)).sum() - np.abs(COUNTS - forest.predict(NORMAL)).sum()
    assert forest.trees_.gain.sum() == fall > 0


@each_criterion
@pytest.mark.parametrize("kind", [kind for kind in KINDS if "regression" in kind])
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_a_criterion_works_with_every_kind_of_forest(criterion, kind, tmp_path):
    forest, X, y, arguments = make_kind(kind)
    y = np.maximum(y + 2, 0)
    forest.set_params(criterion=criterion, bootstrap=True, oob_score=True, n_estimators=20)
    forest.fit(X, y, **arguments).save(tmp_path / "model")
    warm = clone(forest).set_params(n_estimators=3, warm_start=True).fit(X, y, **arguments)

    plain = clone(forest).set_params(criterion="squared_error").fit(X, y, **arguments)
    assert forest.oob_score_ > plain.oob_score_ - 0.15
    assert oob_importance(forest, X, y, random_state=0).ranking[0] in (0, 1)
    assert_same_trees(warm.set_params(n_estimators=20).fit(X, y, **arguments), forest)
    assert_same_trees(gpuforest.merge([forest[:3], forest[3:]]), forest)
    assert_same_trees(loaded := gpuforest.load(tmp_path / "model"), forest)
    assert loaded.criterion == criterion


@each_criterion
def test_an_export_predicts_the_same_with_nan(criterion):
    X = np.where(NORMAL > 1.5, np.nan, NORMAL)
    forest = regressor(criterion=criterion).fit(X, COUNTS)
    exported = forest.to_sklearn()
    assert exported.criterion == criterion
    assert_array_equal(exported.predict(X), forest.predict(X))
