"""The estimators beside scikit-learn's, and what their parameters mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, ensemble
from sklearn.model_selection import KFold, cross_val_score

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._core.settings import Criterion
from gpuforest._ensemble.parameters import resolve_settings
from tests.forest.common import (
    LABELS,
    NORMAL,
    ONE_TREE,
    assert_same_trees,
    classifier,
    column,
    regressor,
)


@pytest.mark.parametrize(
    ("estimator", "load", "noise"),
    [
        (RandomForestClassifier, datasets.load_breast_cancer, 0.015),
        (RandomForestClassifier, datasets.load_digits, 0.01),
        (RandomForestRegressor, datasets.load_diabetes, 0.03),
    ],
)
def test_real_data_scores_as_with_scikit_learn(estimator, load, noise):
    X, y = load(return_X_y=True)
    folds = KFold(3, shuffle=True, random_state=0)
    theirs = getattr(ensemble, estimator.__name__)(50, random_state=0)
    score = cross_val_score(estimator(50, random_state=0, device="cpu"), X, y, cv=folds).mean()
    assert score > cross_val_score(theirs, X, y, cv=folds).mean() - noise


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_a_tree_without_ties_is_scikit_learns(criterion):
    X = NORMAL[:64].astype(np.float32)
    y, estimator = NORMAL[:64] @ [1, 0.8, 0.6, 0, 0], RandomForestRegressor
    if criterion != "squared_error":
        y, estimator = np.digitize(y, [-0.5, 0.5]), RandomForestClassifier
    parameters = {"criterion": criterion, "max_depth": 2, "random_state": 0, **ONE_TREE}
    ours = estimator(device="cpu", **parameters).fit(X, y)
    theirs = getattr(ensemble, estimator.__name__)(**parameters).fit(X, y)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    assert (ours.get_depth(), ours.get_n_leaves()) == (2, theirs[0].get_n_leaves())


def test_each_tree_counts_equally_in_the_importances():
    forest = regressor(n_estimators=12, max_depth=1, max_features=1).fit(NORMAL, NORMAL[:, 0])
    stumps_per_column = np.bincount(forest.trees_.feature, minlength=5)
    assert_allclose(forest.feature_importances_, stumps_per_column / 12)


def test_leaves_have_even_numbers_from_left_to_right(device):
    tree = regressor(device, **ONE_TREE).fit(column([3, 1, 2, 0]), [3.0, 1, 2, 0])
    assert_array_equal(tree.apply(column([0, 1, 2, 3])), column([2, 3, 5, 6]), strict=True)
    assert (tree.get_depth(), tree.get_n_leaves(), len(tree)) == (2, 4, 1)


def test_the_predictions_agree_with_each_other(device):
    y = np.digitize(NORMAL[:300, 0], [-1, 0, 1]) * 10
    forest = classifier(device, 4).fit(NORMAL[:300], y)
    shares = forest.predict_proba(NORMAL)
    assert_array_equal(forest.predict(NORMAL), forest.classes_[shares.argmax(axis=1)])
    assert_allclose(np.exp(forest.predict_log_proba(NORMAL)), shares)
    assert forest.n_classes_ == 4


def test_score_weighs_rows():
    tree = classifier(**ONE_TREE).fit(column([0, 1]), [0, 1])
    assert tree.score(column([0, 1]), [0, 0], sample_weight=[3, 1]) == 0.75


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"max_features": "sqrt"}, {"n_candidates": 5}),
        ({"max_features": "log2"}, {"n_candidates": 4}),
        ({"max_features": "log2+1"}, {"n_candidates": 5}),
        ({"max_features": None}, {"n_candidates": 30}),
        ({"max_features": 1.0}, {"n_candidates": 30}),
        ({"max_features": 1}, {"n_candidates": 1}),
        ({"max_features": 0.25}, {"n_candidates": 7}),
        ({"max_features": 0.001}, {"n_candidates": 1}),
        ({"max_features": np.int8(99)}, {"n_candidates": 30}),
        ({"max_features_per_tree": 0.3}, {"n_candidates": 3}),
        ({"max_features_per_tree": "sqrt", "max_features": 9}, {"n_candidates": 5}),
        ({"max_features_per_tree": 99, "max_features": 0.5}, {"n_candidates": 15}),
        ({"feature_combinations": 3, "max_features": 99}, {"n_candidates": 99, "n_terms": 3}),
        (
            {"feature_combinations": 3, "max_features_per_tree": 2},
            {"n_candidates": 1, "n_terms": 2},
        ),
        ({"max_leaf_nodes": 6}, {"max_depth": 5}),
        ({"max_leaf_nodes": 6, "max_depth": 2}, {"max_depth": 2}),
        ({"min_samples_leaf": 0.031}, {"min_leaf_rows": 4, "min_split_rows": 8}),
        ({"min_samples_split": 0.101}, {"min_leaf_rows": 1, "min_split_rows": 11}),
        ({"min_samples_split": 0.001}, {"min_split_rows": 2}),
    ],
)
def test_parameters_resolve_against_100_rows_of_30_columns(parameters, expected):
    settings = resolve_settings(classifier(**parameters).get_params(), Criterion.GINI, (100, 30), 3)
    assert {name: getattr(settings, name) for name in expected} == expected


def test_size_limits_bind(device):
    def leaf_sizes(**limit):
        tree = regressor(device, **ONE_TREE, **limit).fit(NORMAL[:200], NORMAL[:200, 0])
        return np.unique_counts(tree.apply(NORMAL[:200])).counts

    assert leaf_sizes(min_samples_leaf=0.05).min() == 10
    assert 20 < leaf_sizes(min_samples_split=40).max() < 40
    assert len(leaf_sizes(max_depth=3)) == 8
    assert len(leaf_sizes(max_leaf_nodes=10**30)) == 200
    assert len(leaf_sizes(max_depth=10**30)) == 200
    assert leaf_sizes(min_samples_leaf=10**30).tolist() == [200]
    assert leaf_sizes(min_samples_split=10**30).tolist() == [200]


@pytest.mark.parametrize("make_state", [int, np.random.RandomState, np.random.default_rng])
def test_the_seed_alone_decides_the_forest(make_state):
    first, again, other = (
        classifier().set_params(random_state=make_state(seed)).fit(NORMAL, LABELS)
        for seed in (1, 1, 2)
    )
    assert_same_trees(first, again)
    assert not np.array_equal(first.apply(NORMAL), other.apply(NORMAL))


def test_forests_without_a_seed_differ():
    forest = RandomForestClassifier(1, device="cpu")
    first, second = (forest.fit(NORMAL, LABELS).apply(NORMAL) for _ in range(2))
    assert not np.array_equal(first, second)


def test_only_verbose_shows_progress(capsys):
    classifier().fit(NORMAL, LABELS)
    assert capsys.readouterr() == ("", "")
    classifier(verbose=1).fit(NORMAL, LABELS)
    assert "3/3" in capsys.readouterr().err


def test_a_refit_forgets_the_last_fit():
    frame = pd.DataFrame(NORMAL, columns=list("abcde"))
    forest = classifier().fit(frame, LABELS)
    forest.predict(frame)
    assert forest.feature_names_in_.tolist() == list("abcde")
    forest.fit(NORMAL[:, :2], ~LABELS)
    assert not hasattr(forest, "feature_names_in_")
    assert forest.score(NORMAL[:, :2], ~LABELS) > 0.95


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True], object),
        np.array([3, 5], object),
        np.array([2**70, 2**70 + 1], object),
        np.array([-1e300, 1e300]),
        np.array([b"a", b"b"]),
        np.array(["2024-01-01", "2024-01-02"], "M8[ns]"),
    ],
)
def test_score_takes_the_labels_that_fit_takes(labels):
    X = [[0], [1], [0], [1]]
    forest = classifier(bootstrap=False).fit(X, labels[[0, 1, 0, 1]])
    assert forest.score(X, labels[[0, 1, 1, 1]]) == 0.75


def test_score_counts_unseen_labels_as_wrong_and_refuses_another_type():
    X = [[0], [1], [0], [1]]
    forest = classifier(bootstrap=False).fit(X, [3, 5, 3, 5])
    assert forest.score(X, [3.0, 4.0, 2.0, 9.0], sample_weight=[5, 1, 1, 1]) == 5 / 8
    with pytest.raises(ValueError, match="labels such as '3', but the classes are like 3"):
        forest.score(X, list("3535"))


def test_an_unfitted_forest_is_true_and_has_no_classes():
    assert classifier()
    with pytest.raises(AttributeError, match="not fitted yet"):
        _ = classifier().n_classes_
