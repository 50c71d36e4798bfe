"""`monotonic_cst`, through the estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import gpuforest
from gpuforest.inspection import oob_importance
from gpuforest.selection import OOBFeatureSelector
from tests.forest.common import (
    ESTIMATORS,
    LABELS,
    NORMAL,
    ONE_TREE,
    assert_same_trees,
    classifier,
    column,
    regressor,
)

FRAME = pd.DataFrame(NORMAL[:300], columns=list("abcde"))
WAVES = np.sin(3 * NORMAL[:300, 0]) + NORMAL[:300, 1]


def assert_monotone(forest, X, directions):
    """Exactly, as each of some rows takes every value of the column and some between them."""
    for j in np.flatnonzero(directions):
        grid = np.unique(np.r_[np.linspace(-4, 4, 30), X[~np.isnan(X[:, j]), j][:70]])
        rows = X[:40].repeat(len(grid), axis=0)
        rows[:, j] = np.tile(grid, 40)
        outputs = [forest.predict(rows).astype(float)]
        if is_classifier(forest):
            outputs += list(forest.predict_proba(rows).T * [[-1], [1]])
        assert (np.diff(np.reshape(outputs, (-1, len(grid)))) * directions[j] >= 0).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("seed", range(12))
def test_constraints_hold_exactly_on_random_tables(estimator, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([60, 400]), 4)).round(rng.choice([0, 1, 9]))
    y = np.sin(2 * X @ rng.normal(size=4)) + X[:, 0] + rng.choice([0, 1e9])
    X[rng.random(X.shape) < rng.choice([0, 0.2])] = np.nan
    X[:, 3] = X[:, 3].round()
    directions = [rng.choice([-1, 1]), *rng.integers(-1, 2, 2), 0]
    forest = estimator(3, monotonic_cst=directions, random_state=seed, device="cpu")
    choices = {"max_leaf_nodes": 9, "ccp_alpha": 1e-3, "min_samples_leaf": 3, "max_features": 1}
    choices |= {"categorical_features": [3], "max_features_per_tree": 3}
    if is_classifier(forest):
        y = y > np.median(y)
        choices |= {"voting": "hard", "criterion": "entropy", "class_weight": "balanced_subsample"}
    else:
        y -= min(y.min(), 0)
        choices["criterion"] = str(rng.choice(["poisson", "absolute_error"]))
    forest.set_params(**{name: v for name, v in choices.items() if rng.random() < 0.4})

    forest.fit(X, y, rng.lognormal(0, rng.choice([0, 1, 8]), len(y)))

    assert_monotone(forest, X, directions)


def test_sides_meet_at_the_middle_of_their_means():
    """The root's sides have the means 4 and 14, so the leaves 10 and 8 are held at 9."""
    X = [[0, 0], [0, 0], [0, 1], [1, 0], [1, 0], [1, 1]]
    forest = regressor(**ONE_TREE, monotonic_cst=[1, 0]).fit(X, [1, 1, 10, 17, 17, 8])
    assert forest.predict(X).tolist() == pytest.approx([1, 1, 9, 17, 17, 9])


def test_a_split_that_the_bounds_leave_without_effect_is_removed():
    X = [[0, 0]] * 8 + [[0, 1], [0, 2]] + [[1, 1], [1, 2]] * 2 + [[1, 0]] * 6
    y = [0] * 8 + [8, 9] + [10] * 10
    forest = regressor(**ONE_TREE, monotonic_cst=[1, 0]).fit(X, y)
    assert forest.get_n_leaves() == 3
    assert forest.predict([[0, 1], [0, 2]]) == pytest.approx([5.85, 5.85])


def test_a_falling_target_gets_no_rising_split():
    forest = regressor(**ONE_TREE, monotonic_cst=[1]).fit(column(range(5)), [5, 4, 3, 2, 1])
    assert forest.predict([[0], [4]]).tolist() == [3, 3]


def test_zeros_constrain_nothing():
    fits = (regressor(monotonic_cst=given).fit(FRAME, WAVES) for given in (None, [0] * 5))
    assert_same_trees(*fits)


@pytest.mark.parametrize("given", [{"c": -1, "a": 1}, pd.Series({"c": -1, "a": 1})])
def test_names_mean_what_a_list_does(device, given):
    expected = regressor(monotonic_cst=np.array([1.0, 0, -1, 0, 0])).fit(FRAME, WAVES)
    assert_same_trees(regressor(device, monotonic_cst=given).fit(FRAME, WAVES), expected)


def test_a_sparse_table_gives_the_trees_of_its_dense_form():
    X = np.where(abs(NORMAL) > 1.9, NORMAL, 0)
    X[::40, 0] = np.nan
    forest = classifier(monotonic_cst=[-1, 1, 1, 0, 0])
    assert_same_trees(clone(forest).fit(sparse.csr_array(X), LABELS), forest.fit(X, LABELS))


def test_an_ordered_category_follows_its_declared_order():
    grades = pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], ordered=True)
    X = pd.DataFrame({"grade": grades})
    forest = regressor(**ONE_TREE, monotonic_cst={"grade": 1}).fit(X, [0, 5, 3])
    assert forest.predict(X).tolist() == [0, 4, 4]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "has shape 2 but the input data X has 5"),
        ({"monotonic_cst": [2, 0, 0, 0, 0]}, "-1, 0 or 1, but it holds 2"),
        ({"monotonic_cst": {"a": "up"}}, "-1, 0 or 1, but it holds up"),
        ({"monotonic_cst": 1}, "must be None, a list"),
        ({"monotonic_cst": {"z": 1}}, r"names \['z'\], which X does not have"),
        ({"monotonic_cst": {"a": 1}, "feature_combinations": 2}, "oblique"),
        ({"monotonic_cst": {"b": 1}, "categorical_features": ["b"]}, "'b', whose levels have no"),
    ],
)
def test_a_bad_constraint_is_named(parameters, message):
    with pytest.raises(ValueError, match=f"^monotonic_cst .*{message}"):
        regressor(**parameters).fit(FRAME.round(), WAVES)


def test_names_need_a_frame_and_classes_must_be_two():
    with pytest.raises(ValueError, match="X has no column names"):
        classifier(monotonic_cst={"a": 1}).fit(NORMAL, LABELS)
    with pytest.raises(ValueError, match="needs two classes, but y holds 3"):
        classifier(monotonic_cst={"a": 1}).fit(FRAME, np.arange(300) % 3)


def test_warm_starts_and_merges_keep_the_constraint_or_refuse():
    held, free = (regressor(monotonic_cst=c).fit(FRAME, WAVES) for c in ({"a": 1}, None))
    assert_same_trees(held[:1].set_params(warm_start=True, n_estimators=3).fit(FRAME, WAVES), held)
    assert_same_trees(gpuforest.merge([held[:1], held[1:]]), held)
    with pytest.raises(ValueError, match="do not keep the monotonic_cst of column 'a'"):
        gpuforest.merge([held, free])
    with pytest.raises(ValueError, match="do not keep the monotonic_cst of column 'a'"):
        free.set_params(monotonic_cst={"a": 1}, warm_start=True, n_estimators=4).fit(FRAME, WAVES)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_files_exports_and_out_of_bag_results_use_the_held_leaves(tmp_path):
    X = FRAME.mask(FRAME > 1.5)
    forest = classifier(n_estimators=1, monotonic_cst={"a": 1}, oob_score=True).fit(X, WAVES > 0)
    forest.save(tmp_path / "model")
    loaded, shares = gpuforest.load(tmp_path / "model"), forest.predict_proba(X)
    exported, out = loaded.to_sklearn(), ~np.isnan(forest.oob_decision_function_[:, 0])

    assert (loaded.monotonic_cst, exported.monotonic_cst) == ({"a": 1}, [1, 0, 0, 0, 0])
    assert_array_equal(exported.predict_proba(X), shares)
    assert_array_equal(forest.oob_decision_function_[out], shares[out])


def test_importance_is_that_of_the_constrained_forest():
    y = 2 * FRAME.a + FRAME.b
    forest = regressor(n_estimators=10, monotonic_cst={"a": -1}).fit(FRAME, y)
    assert forest.feature_importances_.argmax() == 1
    assert oob_importance(forest, FRAME, y, random_state=0).ranking[0] == 1


@pytest.mark.parametrize("given", [{"d": 1}, [0, 0, 0, 1, 0]], ids=str)
def test_refits_keep_each_constraint_on_its_column(given):
    forest, y = regressor(n_estimators=30, monotonic_cst=given), FRAME.b + 2 * FRAME.d
    assert OOBFeatureSelector(forest, 2).fit(FRAME, y).estimator_.monotonic_cst == [0, 1]
    assert oob_importance(forest.fit(FRAME, y), FRAME, y, "retrain").ranking[0] == 3


def test_a_saved_series_still_goes_by_its_names(tmp_path):
    given = pd.Series([0, 0, 0, 0, 1], list("edcba"))
    forest = regressor(monotonic_cst=given).fit(FRAME, WAVES)
    forest.save(tmp_path / "model")
    assert_same_trees(gpuforest.load(tmp_path / "model").fit(FRAME, WAVES), forest)


def test_a_series_with_the_integer_labels_in_another_order_is_refused():
    frame, given = pd.DataFrame(NORMAL[:300]), pd.Series([1, 0, 0, 0, 0])
    assert_monotone(regressor(monotonic_cst=given).fit(frame, WAVES), NORMAL[:300], given.tolist())
    with pytest.raises(ValueError, match="index differs"):
        regressor(monotonic_cst=given[::-1]).fit(frame, WAVES)
