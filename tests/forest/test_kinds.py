"""Each kind of forest: the same on both devices, and doing what it is for."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, ensemble
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, cross_val_score, train_test_split

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor
from tests.forest.common import (
    KINDS,
    LABELS,
    NORMAL,
    ONE_TREE,
    assert_same_trees,
    classifier,
    make_kind,
    regressor,
)

# Test accuracy after 1 to 19 trees that see 5 of the breast-cancer data's 30 columns, per node or
# per tree: the mean and standard deviation of 100 runs of scikit-learn 1.9.1.
ACCURACY = {
    "max_features": (
        [.9190, .9030, .9416, .9329, .9464, .9429, .9505, .9463, .9526, .9511,
         .9551, .9536, .9561, .9545, .9577, .9562, .9584, .9573, .9579],
        [.0211, .0194, .0152, .0151, .0137, .0148, .0148, .0146, .0130, .0119,
         .0120, .0111, .0120, .0121, .0112, .0125, .0112, .0105, .0106],
    ),
    "max_features_per_tree": (
        [.8906, .8709, .9225, .9146, .9330, .9291, .9418, .9357, .9442, .9408,
         .9470, .9440, .9482, .9468, .9493, .9482, .9503, .9490, .9508],
        [.0451, .0362, .0222, .0221, .0193, .0188, .0157, .0156, .0154, .0153,
         .0136, .0145, .0149, .0133, .0127, .0130, .0120, .0127, .0124],
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_the_same_on_both_devices(runtime, kind):
    forest, X, y, arguments = make_kind(kind)
    on_cpu, on_gpu = (
        clone(forest).set_params(device=device).fit(X, y, **arguments) for device in ("cpu", "cuda")
    )
    for method in ["predict", "apply"] + ["predict_proba"] * is_classifier(forest):
        assert_array_equal(getattr(on_gpu, method)(X), getattr(on_cpu, method)(X), strict=True)
    assert_same_trees(on_gpu, on_cpu)
    assert on_cpu.score(X, y) > 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_survives_pickling(kind):
    forest, X, y, arguments = make_kind(kind)
    loaded = pickle.loads(pickle.dumps(forest.fit(X, y, **arguments)))
    assert_array_equal(loaded.predict(X), forest.predict(X))
    assert_array_equal(loaded.estimators_samples_[-1], forest.estimators_samples_[-1])


@pytest.mark.parametrize("parameter", ACCURACY)
def test_accuracy_grows_with_the_trees_as_in_scikit_learn(parameter):
    data = datasets.load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(*data, test_size=0.3, random_state=0)
    n_runs, options = 40, {"max_features": None, "voting": "hard", parameter: "log2+1"}
    forest = classifier("cpu", 19 * n_runs, **options).fit(X, y)
    runs = [
        [np.mean(stage == y_test) for stage in forest[run::n_runs].staged_predict(X_test)]
        for run in range(n_runs)
    ]
    mean, deviation = np.array(ACCURACY[parameter])
    assert (abs(np.mean(runs, axis=0) - mean) < deviation * 4 / np.sqrt(n_runs)).all()


def test_a_tree_keeps_to_its_subspace():
    forest = regressor("cpu", 20, max_features_per_tree=2).fit(NORMAL[:200], NORMAL[:200].sum(1))
    used = [tuple(np.unique(tree.trees_.feature)) for tree in forest]
    assert set(map(len, used)) == {2}
    assert len(set(used)) > 5


@pytest.mark.parametrize("units", [[1, 1], [1e-9, 1e12], [-3, 1e-3]])
def test_oblique_splits_halve_the_error_on_a_diagonal_whatever_the_units(units):
    rows = np.random.default_rng(0).normal(size=(10_400, 2))
    X, y = (rows + np.array([1000, -5])) * units, rows.sum(axis=1) > 0
    axis_aligned, oblique = (
        1 - classifier("cpu", 50, **options).fit(X[:400], y[:400]).score(X[400:], y[400:])
        for options in ({}, {"feature_combinations": 2, "max_features": 8})
    )
    assert oblique < axis_aligned / 2


def oblique_score(X, y):
    forest = classifier("cpu", 15, feature_combinations=3).fit(X[:500], y[:500])
    return forest.score(X[500:], y[500:])


def test_oblique_splits_survive_an_empty_column_and_an_outlier():
    X = np.c_[NORMAL[:, :2], np.full(1000, np.nan)]
    X[3, 0] = 1e9
    assert oblique_score(X, LABELS) > 0.97


def test_oblique_splits_learn_from_what_is_missing_and_from_the_rest():
    random = np.random.default_rng(0)
    rows = random.normal(size=(10_000, 3))
    X, y = np.where(random.random(rows.shape) < 0.2, np.nan, rows), rows[:, 0] + rows[:, 1] > 0
    assert oblique_score(X, np.isnan(X[:, 0])) > 0.99
    assert oblique_score(X, y) > oblique_score(np.nan_to_num(X), y) - 0.02


def test_oblique_trees_always_find_the_one_useful_column(device):
    X = np.zeros((80, 100))
    X[:, 57] = np.arange(80)
    forest = classifier(device, 40, feature_combinations=2, max_features=10, bootstrap=False)
    assert forest.fit(X, X[:, 57] >= 40).predict_proba(X)[:, 1].tolist() == [0] * 40 + [1] * 40


def test_one_column_cannot_be_combined():
    plain, combined = (
        classifier(feature_combinations=n).fit(NORMAL[:, :1], LABELS) for n in (1, 3)
    )
    assert_same_trees(combined, plain)


def test_hard_voting_counts_the_trees_predictions(device):
    forest = classifier(device, 4, max_depth=2).fit(NORMAL, LABELS)
    soft, votes = forest.predict_proba(NORMAL), sum(tree.predict(NORMAL) for tree in forest)
    forest.set_params(voting="hard")
    assert_array_equal(forest.predict_proba(NORMAL), np.c_[4 - votes, votes] / 4)
    assert_array_equal(forest.predict(NORMAL), votes > 2)
    assert_array_equal(forest.set_params(voting="soft").predict_proba(NORMAL), soft)
    with pytest.raises(ValueError, match="^voting must be"):
        forest.set_params(voting="majority").predict(NORMAL)


@pytest.mark.parametrize(
    ("estimator", "load", "noise"),
    [
        (ExtraTreesClassifier, datasets.load_breast_cancer, 0.015),
        (ExtraTreesRegressor, datasets.load_diabetes, 0.03),
    ],
)
def test_extra_trees_score_and_grow_as_scikit_learns(estimator, load, noise):
    X, y = load(return_X_y=True)
    ours = estimator(50, random_state=0, device="cpu")
    theirs = getattr(ensemble, estimator.__name__)(50, random_state=0)
    folds = KFold(3, shuffle=True, random_state=0)
    scores = [cross_val_score(forest, X, y, cv=folds).mean() for forest in (ours, theirs)]
    assert scores[0] > scores[1] - noise
    n_leaves = sum(tree.get_n_leaves() for tree in theirs.fit(X, y))
    assert ours.fit(X, y).get_n_leaves() == pytest.approx(n_leaves, rel=0.05)


@pytest.mark.parametrize(
    "limit", [{"max_leaf_nodes": 9}, {"ccp_alpha": 0.05}, {"min_impurity_decrease": 0.03}], ids=str
)
def test_a_pruned_tree_is_scikit_learns(device, limit):
    X, y = NORMAL[:64].astype(np.float32), NORMAL[:64] @ [1, 0.8, 0.6, 0, 0]
    ours = regressor(device, **ONE_TREE, **limit).fit(X, y)
    theirs = ensemble.RandomForestRegressor(random_state=0, **ONE_TREE, **limit).fit(X, y)
    assert 4 < ours.get_n_leaves() == theirs[0].get_n_leaves() < 20
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_the_leaf_limit_is_reached_by_a_chain():
    X, y = np.arange(12)[:, None], 10.0 ** np.arange(12)
    tree = regressor(**ONE_TREE, max_leaf_nodes=5).fit(X, y)
    assert (tree.get_n_leaves(), tree.get_depth()) == (5, 4)


@pytest.mark.parametrize("choice", [["code"], [0], [True, False]], ids=str)
def test_numbers_may_be_declared_categories(choice):
    frame = pd.DataFrame({"code": np.arange(400) % 20, "noise": NORMAL[:400, 0]})
    y = frame["code"] % 2
    stump = classifier(**ONE_TREE, max_depth=1)
    assert stump.fit(frame, y).score(frame, y) < 0.6
    assert stump.set_params(categorical_features=choice).fit(frame, y).score(frame, y) == 1


def test_a_sparse_table_gives_the_dense_ones_forest(device):
    X = np.where(NORMAL[:300] > 0.5, NORMAL[:300], 0)
    expected = classifier().fit(X, LABELS[:300])
    forest = classifier(device).fit(sparse.csc_array(X), LABELS[:300])
    assert_same_trees(forest, expected)
    assert_array_equal(forest.predict_proba(sparse.coo_matrix(X)), expected.predict_proba(X))
