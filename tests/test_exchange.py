"""Forests go to scikit-learn and come from it, and predict as before."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

import gpuforest
from gpuforest import from_sklearn, inspection
from gpuforest._ensemble.fitted import Model
from tests.forest.common import (
    ESTIMATORS,
    KINDS,
    LABELS,
    NORMAL,
    ONE_TREE,
    classifier,
    column,
    make_kind,
    regressor,
)

X = np.where(np.random.default_rng(1).random((1000, 5)) < 0.1, np.nan, NORMAL).astype(np.float32)
X[:, 4] = NORMAL[:, 4]
TARGETS = NORMAL[:, 0] + NORMAL[:, 1] + 3 * np.isnan(X[:, 2])
NAMES = np.array(["low", "middle", "high"])[np.digitize(TARGETS, [-1, 1])]
UNSEEN = np.vstack([X[300:], np.full((1, 5), np.nan, np.float32)])
THEIRS = [getattr(ensemble, kind.__name__) for kind in ESTIMATORS]
CANNOT_LEAVE = {"oblique", "categories"}


def fitted(kind, **parameters):
    forest = kind(4, random_state=0, **parameters)
    return forest.fit(X[:300], (NAMES if is_classifier(forest) else TARGETS)[:300])


def assert_same_predictions(first, second, rows):
    assert_array_equal(first.predict(rows), second.predict(rows), strict=True)
    if is_classifier(first):
        assert_array_equal(first.predict_proba(rows), second.predict_proba(rows), strict=True)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not CANNOT_LEAVE & set(kind.split())])
def test_an_exported_forest_predicts_the_same(kind):
    forest, rows, y, arguments = make_kind(kind)
    exported = forest.fit(rows, y, **arguments).to_sklearn()

    assert type(exported) is getattr(ensemble, type(forest).__name__)
    assert_same_predictions(exported, forest, UNSEEN)
    assert_same_predictions(pickle.loads(pickle.dumps(exported)), forest, UNSEEN)
    assert_same_predictions(from_sklearn(exported, "cpu"), forest, UNSEEN)
    assert_allclose(exported.feature_importances_, forest.feature_importances_, atol=2e-3)
    assert max(tree.get_depth() for tree in exported.estimators_) == forest.get_depth()
    clone(exported).fit(NORMAL[:300], y)  # its parameters are valid there


def test_trees_from_a_gpu_are_exported(device):
    forest = fitted(gpuforest.RandomForestClassifier, device=device, max_features="log2+1")
    exported = forest.to_sklearn()
    assert_same_predictions(exported, forest, UNSEEN)
    assert exported.max_features == 3


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_exported_nodes_describe_the_rows_that_reach_them(criterion):
    weights = 1.0 + np.arange(1000) % 3
    forest = classifier(criterion=criterion, max_depth=5, bootstrap=False)
    forest.fit(NORMAL, NAMES, weights)
    estimator, bag = forest.to_sklearn().estimators_[1], forest.estimators_samples_[1]
    tree, reaches = estimator.tree_, estimator.decision_path(NORMAL).toarray().T
    weights = weights * np.bincount(bag, minlength=1000)
    totals = reaches @ (weights[:, None] * (NAMES[:, None] == forest.classes_))
    shares = totals / totals.sum(axis=1, keepdims=True)
    losses = 1 - shares if criterion == "gini" else -np.log2(shares + (shares == 0))

    assert_array_equal(tree.n_node_samples, reaches @ (weights > 0))
    assert_allclose(tree.weighted_n_node_samples, totals.sum(axis=1))
    assert_allclose(tree.value[:, 0], shares, atol=1e-12)
    assert_allclose(tree.impurity, (shares * losses).sum(axis=1), atol=1e-12)


def test_a_regression_impurity_is_the_variance_between_the_leaves_below():
    forest = regressor(**ONE_TREE, max_depth=2).fit(column(range(6)), [0, 2, 10, 10, 30, 50.0])
    tree = forest.to_sklearn().estimators_[0].tree_

    assert tree.children_left.tolist() == [1, 2, -1, -1, 5, -1, -1]
    assert np.float32(tree.threshold).tolist() == [3.5, 1.5, -2, -2, 4.5, -2, -2]
    assert_allclose(tree.value.ravel(), [17, 5.5, 1, 10, 40, 30, 50])
    assert_allclose(tree.impurity, [np.var([1, 1, 10, 10, 30, 50]), 4.5**2, 0, 0, 100, 0, 0])


def test_names_and_out_of_bag_results_are_exported():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(e=np.nan, f=pd.array(LABELS, "Int64"))
    forest = classifier(n_estimators=25, max_depth=2, oob_score=True).fit(frame, NAMES)
    exported = forest.to_sklearn()

    assert_same_predictions(exported, forest, frame)
    assert_same_predictions(from_sklearn(exported, "cpu"), forest, frame)
    assert exported.feature_names_in_.tolist() == list("abcdef")
    assert_array_equal(exported.oob_decision_function_, forest.oob_decision_function_)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_shap_and_treelite_read_an_exported_forest(kind):
    shap, treelite = pytest.importorskip("shap"), pytest.importorskip("treelite")
    forest, rows = fitted(kind, device="cpu", min_samples_leaf=2), UNSEEN[-50:]
    expected = forest.predict_proba(rows) if is_classifier(forest) else forest.predict(rows)
    exported = forest.to_sklearn()

    explanation = shap.TreeExplainer(exported)(rows)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)
    found = treelite.gtil.predict(treelite.sklearn.import_model(exported), rows)
    assert_allclose(found.squeeze(), expected, atol=1e-6)


def test_a_threshold_just_below_a_float32_stays_below_it():
    forest = classifier(**ONE_TREE).fit(column([2**60 - 1, 2**60]), [0, 1])
    assert forest.to_sklearn().predict(column(np.float32([2**59, 2**60]))).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("values", "parameters", "message"),
    [
        (np.arange(4.0), {"feature_combinations": 2}, "oblique"),
        (list("uvuv"), {}, "column 'b' is categorical"),
        (np.arange(4), {"categorical_features": ["b"]}, "column 'b' is categorical"),
        (pd.date_range("2024-01-01", periods=4), {}, "cannot hold .* column 'b'"),
        (2**60 + np.arange(4), {}, "cannot hold .* column 'b'"),
    ],
)
def test_what_scikit_learn_cannot_hold_is_refused(values, parameters, message):
    forest = classifier(**parameters).fit(pd.DataFrame({"a": 0.5, "b": values}), [0, 1, 0, 1])
    with pytest.raises(ValueError, match=message):
        forest.to_sklearn()


@pytest.mark.parametrize("kind", [gpuforest.RandomForestRegressor, gpuforest.ExtraTreesRegressor])
@pytest.mark.parametrize(
    ("offset", "step", "n_values"),
    [(20240315, 1, 2), (20240101, 1, 1000), (-1.7e9, 1, 500), (1, 1e-8, 100)],
)
def test_a_column_beyond_float32_is_refused_until_its_offset_goes(kind, offset, step, n_values):
    numbers = np.arange(1000) % n_values
    frame, y = pd.DataFrame({"a": NORMAL[:, 0], "b": offset + step * numbers}), numbers % 7
    with pytest.raises(ValueError, match=r"float32.* column 'b'.* Subtract an offset"):
        kind(3, random_state=0).fit(frame, y).to_sklearn()

    frame["b"] -= offset
    forest = kind(3, random_state=0).fit(frame, y)
    assert_same_predictions(forest.to_sklearn(), forest, frame)


def test_an_odd_split_between_close_values_is_exported_even_at_the_root():
    rows = column(np.r_[np.linspace(0, 0.3, 50), np.linspace(0.3 + 1e-12, 1, 50)])
    forest = classifier(**ONE_TREE).fit(rows, np.arange(100) >= 50)
    assert np.count_nonzero(forest.to_sklearn().predict(rows) != forest.predict(rows)) == 1


def test_thresholds_at_plain_midpoints_are_exported():
    """Release 0.1.0 put them there."""
    forest = fitted(gpuforest.RandomForestRegressor)
    moved = replace(forest.trees_, threshold=np.round(forest.trees_.threshold, 6))
    forest._set_fitted(replace(forest._fitted, model=Model(moved, None)))
    assert_same_predictions(forest.to_sklearn(), forest, UNSEEN)


@pytest.mark.parametrize("kind", THEIRS)
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.01}])
def test_an_imported_forest_predicts_the_same(kind, limits):
    original = fitted(kind, **limits)
    forest = from_sklearn(original, "cpu")

    assert type(forest) is getattr(gpuforest, kind.__name__)
    assert_same_predictions(forest, original, UNSEEN)
    assert_same_predictions(forest.to_sklearn(), original, UNSEEN)
    assert_allclose(forest.feature_importances_, original.feature_importances_, atol=1e-9)
    for ours, theirs in zip(forest.apply(UNSEEN).T, original.apply(UNSEEN).T, strict=True):
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


@pytest.mark.parametrize("kind", THEIRS[:2])
def test_an_imported_forest_predicts_on_any_device(kind, device):
    original = fitted(kind, min_samples_leaf=2)
    assert_same_predictions(from_sklearn(original, device), original, UNSEEN)


@pytest.mark.parametrize("kind", THEIRS[:2])
def test_an_imported_forest_is_sliced_pickled_and_saved(kind, tmp_path):
    original = fitted(kind, min_samples_leaf=2)
    forest = from_sklearn(original, "cpu")
    forest.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(forest)), gpuforest.load(tmp_path / "model")):
        assert_same_predictions(copy, original, UNSEEN)
        with pytest.raises(ValueError, match="from_sklearn"):
            inspection.oob_importance(copy, X[:300], LABELS[:300])
    original.estimators_ = original.estimators_[1:3]
    assert_same_predictions(forest[1:3], original, UNSEEN)


@pytest.mark.parametrize(
    "parameters",
    [{"criterion": "absolute_error"}, {"criterion": "poisson"}, {"monotonic_cst": [1, 0, 0, 0, 0]}],
    ids=str,
)
def test_other_criteria_and_constraints_are_imported(parameters, tmp_path):
    rows, y = NORMAL[:100], np.exp(TARGETS[:100])
    original = ensemble.RandomForestRegressor(2, random_state=0, **parameters).fit(rows, y)
    from_sklearn(original, "cpu").save(tmp_path / "model")
    forest = gpuforest.load(tmp_path / "model")

    assert_same_predictions(forest, original, NORMAL)
    assert_same_predictions(forest.to_sklearn(), original, NORMAL)
    assert (forest.criterion, forest.monotonic_cst) == (original.criterion, original.monotonic_cst)


HAS_CATEGORIES = pytest.mark.skipif(
    "categorical_features" not in THEIRS[0]().get_params(), reason="needs scikit-learn 1.10"
)


@HAS_CATEGORIES
@pytest.mark.parametrize("kind", THEIRS)
@pytest.mark.parametrize("choice", [["level"], [1], "from_dtype"], ids=str)
def test_scikit_learns_splits_on_categories_are_refused(kind, choice):
    frame = pd.DataFrame({"x": NORMAL[:60, 0], "level": pd.Categorical(np.arange(60) % 6)})
    original = kind(2, categorical_features=choice).fit(frame, np.arange(60) % 2)
    with pytest.raises(ValueError, match="column 'level' is categorical"):
        from_sklearn(original, "cpu")


@HAS_CATEGORIES
@pytest.mark.parametrize("choice", [None, "from_dtype", [False] * 5], ids=str)
def test_a_choice_of_no_categories_is_exchanged(choice):
    original = fitted(THEIRS[0], categorical_features=choice)
    exported = from_sklearn(original, "cpu").to_sklearn()

    assert_same_predictions(exported, original, UNSEEN)
    assert exported.is_categorical_ is None
    found, expected = (forest.estimators_[0].tree_ for forest in (exported, original))
    assert_array_equal(found.split_kind, expected.split_kind)
    assert_array_equal(found._n_categories, expected._n_categories)


def test_a_category_dtype_that_scikit_learn_read_as_numbers_stays_numbers():
    frame = pd.DataFrame({"level": pd.Categorical(np.arange(60) % 6 * 10, [50, 0, 30, 10, 40, 20])})
    original = ensemble.RandomForestRegressor(2, random_state=0).fit(frame, np.arange(60) % 6)
    assert_same_predictions(from_sklearn(original, "cpu"), original, frame)


@settings(max_examples=20)
@given(arrays(np.float32, (12, 1), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_a_threshold_on_a_float32_boundary_is_exported_exactly(rows):
    """An imported forest has only such thresholds."""
    forest = from_sklearn(THEIRS[3](2, random_state=0).fit(rows, np.arange(12)), "cpu")
    exported, cuts = forest.to_sklearn(), np.append(forest.trees_.threshold, 0)
    near = np.concatenate([cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)])

    assert_same_predictions(exported, forest, column(near))
    assert_array_equal(from_sklearn(exported, "cpu").trees_.threshold, cuts[:-1])


def test_imported_forests_merge_but_not_with_themselves():
    first, second = (from_sklearn(fitted(THEIRS[1], max_depth=depth), "cpu") for depth in (2, 3))
    merged = gpuforest.merge([first, second])
    assert_allclose(merged.predict(X), (first.predict(X) + second.predict(X)) / 2)
    with pytest.raises(ValueError, match="tree"):
        gpuforest.merge([first, from_sklearn(fitted(THEIRS[1], max_depth=2), "cpu")])


@settings(max_examples=20)
@given(arrays(np.float32, (12, 1), elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_float64_rows_go_where_their_rounding_sends_them(rows):
    original = ensemble.ExtraTreesRegressor(2, random_state=0).fit(rows, np.arange(12))
    cuts = np.float32(np.concatenate([tree.tree_.threshold for tree in original.estimators_]))
    sides = [np.nextafter(cuts, np.float32(end)) for end in (-np.inf, np.inf)]
    ties = np.concatenate([(cuts.astype(float) + side) / 2 for side in sides])
    near = np.concatenate([cuts, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    assert_same_predictions(from_sklearn(original, "cpu"), original, column(near))


def test_trees_without_splits_go_both_ways():
    for y in (np.full(4, 7), [0, 1, 1, 1]):
        original = ensemble.RandomForestClassifier(2, random_state=0).fit(np.zeros((4, 5)), y)
        forest = from_sklearn(original, "cpu")
        assert_same_predictions(forest, original, UNSEEN)
        assert_same_predictions(forest.to_sklearn(), original, UNSEEN)


def test_an_imported_forest_refuses_what_needs_its_bags():
    forest = from_sklearn(fitted(THEIRS[0]), "cpu")
    rows, y = X[:300], NAMES[:300]
    for use in (
        lambda: forest.oob_score_,
        lambda: forest[:2].estimators_samples_,
        lambda: inspection.oob_importance(forest, rows, y),
        lambda: inspection.proximity(forest, rows, oob=True),
        lambda: forest.set_params(warm_start=True, n_estimators=5, oob_score=True).fit(rows, y),
    ):
        with pytest.raises(ValueError, match="from_sklearn, whose bags are unknown"):
            use()
    assert not hasattr(forest, "oob_score_")
    assert len(forest.set_params(oob_score=False).fit(rows, y)) == 5


def test_what_cannot_be_exchanged_is_refused():
    with pytest.raises(NotFittedError):
        classifier().to_sklearn()
    with pytest.raises(NotFittedError):
        from_sklearn(ensemble.RandomForestClassifier())
    for other in (DecisionTreeClassifier(), ensemble.IsolationForest(), classifier(), None):
        with pytest.raises(TypeError, match="takes scikit-learn's"):
            from_sklearn(other)


@pytest.mark.parametrize(
    "forest",
    [
        regressor(criterion="poisson"),
        regressor(criterion="absolute_error"),
        regressor(monotonic_cst=[1, -1, 0, 0, 0]),
        classifier(monotonic_cst=[1, -1, 0, 0, 0]),
    ],
)
def test_criteria_and_constraints_keep_their_importances_in_an_export(forest):
    forest.fit(NORMAL, TARGETS > 0 if is_classifier(forest) else np.exp(TARGETS))
    exported = forest.to_sklearn()
    assert_allclose(exported.feature_importances_, forest.feature_importances_)
    if get_tags(exported).input_tags.allow_nan:
        assert exported.estimators_[0].criterion == forest.criterion


@pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
def test_a_tree_with_pure_leaves_has_scikit_learns_impurities(criterion):
    rows, y = column(range(6)), [1, 1, 1, 9, 9, 9]
    ours = regressor(**ONE_TREE, criterion=criterion).fit(rows, y)
    theirs = ensemble.RandomForestRegressor(1, criterion=criterion, bootstrap=False).fit(rows, y)
    assert_allclose(ours[0].tree_.impurity, theirs[0].tree_.impurity, atol=1e-9)
