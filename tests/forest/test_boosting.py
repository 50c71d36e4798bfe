"""AdaBoost: SAMME's arithmetic, its kernels, and the same model on every device."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.metrics import average_precision_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier
from sklearn.utils import estimator_checks

from gpuforest import AdaBoostClassifier, load
from gpuforest._backends import get_backend
from gpuforest._tables import to_device, to_host
from tests.forest.common import LABELS, NORMAL

THREE = np.digitize(NORMAL[:, 0] + NORMAL[:, 1] * NORMAL[:, 2], [-0.5, 0.5])


def booster(n_estimators=8, device="cpu", **parameters):
    return AdaBoostClassifier(
        n_estimators=n_estimators, random_state=0, device=device, **parameters
    )


@estimator_checks.parametrize_with_checks([booster(3)])
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("y", "rate"), [(LABELS, 1.0), (THREE, 0.5)])
def test_the_rounds_are_those_of_scikit_learns(y, rate):
    X = (4 * NORMAL).round()  # few enough values for an exact search
    weights = 1 + np.arange(1000) % 3
    ours = booster(learning_rate=rate).fit(X, y, weights)
    stump = DecisionTreeClassifier(max_depth=1)
    theirs = ensemble.AdaBoostClassifier(stump, n_estimators=8, learning_rate=rate, random_state=0)
    theirs.fit(X, y, weights)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-10)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-10)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-10)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(
            1.0 * getattr(ours, method)(X), 1.0 * getattr(theirs, method)(X), atol=1e-10
        )


@pytest.mark.parametrize("resample", [False, True])
def test_every_device_fits_the_same_model(device, resample):
    X = NORMAL[:300].copy()
    X[:, 1], X[::7, 0] = X[:, 1].round(), np.nan
    weights = np.arange(300) % 5
    options = {"max_depth": 2, "resample": resample, "categorical_features": [1]}
    expected = booster(4, **options).fit(X, THREE[:300], weights)
    rows = X if device == "cpu" else to_device(X, "cuda:0")
    model = booster(4, device, **options).fit(rows, THREE[:300], weights)
    assert_array_equal(model.estimator_weights_, expected.estimator_weights_)
    assert type(model.predict_proba(rows)) is type(rows)
    assert_array_equal(to_host(model.predict_proba(rows)), expected.predict_proba(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected.predict(X))


@pytest.mark.parametrize("n_rows", [1, 33, 4100])
def test_the_kernels_equal_their_twins(cuda_backend, n_rows):
    generator = np.random.default_rng(n_rows)
    votes, labels = (generator.integers(3, size=n_rows).astype(t) for t in ("i4", "u2"))
    weights = 1 + generator.lognormal(0, 3, n_rows)

    def steps(backend):
        arrays = [backend.asarray(array.copy()) for array in (votes, labels, weights)]
        sums = backend.weigh_votes(*arrays, 4096.0)
        backend.reweigh_rows(*arrays, (0.3, 2.1))
        drawn = backend.draw_by_weight(arrays[2], np.uint64(2**63 + 5))
        return [sums, *map(backend.to_host, (arrays[2], *drawn))]

    for found, expected in zip(steps(cuda_backend), steps(get_backend("cpu")), strict=True):
        assert_array_equal(found, expected)


def test_rows_are_drawn_by_weight_even_past_what_a_bag_can_count(backend):
    weights = np.r_[3000.0, 1000.0, np.ones(1998)]
    drawn = backend.draw_by_weight(backend.asarray(weights), np.uint64(0))
    (counts,), draws = map(backend.to_host, drawn)
    assert (counts * draws).sum() == 2000
    assert_allclose(draws[:2], [1000, 333], rtol=0.15)


def test_stages_and_slices_are_the_shorter_fits():
    model, short = (booster(n, resample=True).fit(NORMAL, THREE) for n in (6, 4))
    for method in ("predict", "predict_proba", "decision_function"):
        expected = getattr(short, method)(NORMAL)
        assert_array_equal(list(getattr(model, f"staged_{method}")(NORMAL))[3], expected)
        assert_array_equal(getattr(model[:4], method)(NORMAL), expected)
    assert list(model.staged_score(NORMAL, THREE))[3] == short.score(NORMAL, THREE)
    assert_array_equal(model[:4].feature_importances_, short.feature_importances_)


def test_stumps_find_a_rare_tail():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    y = X[:, 1] > 2.878  # 0.2% of the rows
    model = booster(5).fit(X[::2], y[::2])
    assert average_precision_score(y[1::2], model.decision_function(X[1::2])) > 0.95


@pytest.mark.parametrize("resample", [False, True])
def test_stumps_divide_categories_by_their_targets(resample):
    levels = np.random.default_rng(0).integers(20, size=1000)
    frame = pd.DataFrame({"shop": pd.Categorical(levels), "size": NORMAL[:, 0]})
    y = (levels % 2 == 1) & (frame["size"] > -0.5)
    assert booster(5, resample=resample).fit(frame, y).score(frame, y) > 0.99


def test_a_sparse_table_gives_the_model_of_the_dense_one(device):
    X = NORMAL[:200] * (NORMAL[:200] > 0)
    model = booster(3, device).fit(sparse.csr_array(X), LABELS[:200])
    assert_array_equal(model.predict_proba(X), booster(3).fit(X, LABELS[:200]).predict_proba(X))


def test_a_perfect_tree_ends_the_fit():
    model = booster(3).fit(NORMAL, NORMAL[:, 0] > 0)
    assert len(model.estimators_) == 1
    assert model.estimator_weights_.tolist() == [1, 0, 0]
    assert model.estimator_errors_.tolist() == [0, 1, 1]
    assert booster().fit(NORMAL, np.full(1000, 4)).predict_proba(NORMAL[:1]).tolist() == [[1]]


def test_an_unlucky_draw_does_not_end_the_fit():
    X = NORMAL[:200]
    model = booster(60, resample=True).fit(X, X[:, 0] * X[:, 1] + 0.3 * X[:, 2] > 0)
    assert len(model) == 60 and model.estimator_weights_.min() > 0


@pytest.mark.parametrize("resample", [False, True])
def test_a_first_tree_no_better_than_chance_is_an_error(resample):
    with pytest.raises(ValueError, match="no better than chance"):
        booster(resample=resample).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


@pytest.mark.parametrize("rate", [1e-9, 30, 1e6])
def test_extreme_learning_rates_give_finite_results(rate):
    assert np.isfinite(booster(learning_rate=rate).fit(NORMAL, THREE).predict_proba(NORMAL)).all()


@pytest.mark.parametrize(
    ("name", "value"), [("learning_rate", 0), ("resample", "yes"), ("max_depth", 0)]
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        booster(**{name: value}).fit(NORMAL, LABELS)


@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 2, "criterion": "entropy"},
        {"max_leaf_nodes": 4},
        {"max_depth": 3, "min_impurity_decrease": 0.01},
        {"max_depth": 3, "ccp_alpha": 0.01},
        {"max_depth": 3, "min_samples_split": 500, "min_samples_leaf": 90},
    ],
    ids=str,
)
def test_a_trees_parameters_give_the_rounds_of_scikit_learns(options):
    X, weights = (4 * NORMAL).round(), np.random.default_rng(0).uniform(1, 2, 1000)
    tree, shared = DecisionTreeClassifier(**options), {"n_estimators": 4, "random_state": 0}
    ours = AdaBoostClassifier(tree, device="cpu", **shared).fit(X, THREE, weights)
    theirs = ensemble.AdaBoostClassifier(tree, **shared).fit(X, THREE, weights)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-8)
    assert ours.estimator_.get_params() == tree.get_params()
    found, expected = (
        m.estimators_[3].tree_.compute_feature_importances(False) for m in (ours, theirs)
    )
    assert_allclose(found, expected, rtol=1e-3)  # a search rounds its node's weights


@pytest.mark.parametrize(
    "tree",
    [
        DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=3),
        ExtraTreeClassifier(max_depth=2),
    ],
    ids=["pruned", "random"],
)
def test_a_given_tree_is_boosted_alike_on_every_device_and_after_loading(device, tree, tmp_path):
    X, y = NORMAL[:200], THREE[:200]
    model = booster(3, device, estimator=tree).fit(X, y)
    model.save(tmp_path / "model.forest")
    loaded = load(tmp_path / "model.forest").set_params(device="cpu")
    assert repr(loaded.estimator) == repr(tree)
    assert_array_equal(loaded.fit(X, y).decision_function(X), model.decision_function(X))


def test_a_random_splitter_cuts_at_random():
    trees = [DecisionTreeClassifier(max_depth=1, splitter=kind) for kind in ("best", "random")]
    best, random = (
        booster(1, estimator=tree).fit(NORMAL[:, :1], NORMAL[:, 0] > 0) for tree in trees
    )
    assert best.estimator_errors_[0] == 0 < random.estimator_errors_[0]


@pytest.mark.parametrize(
    ("estimator", "options", "error", "message"),
    [
        (100, {}, TypeError, "n_estimators=100"),
        (DecisionTreeRegressor(), {}, TypeError, "not sklearn.DecisionTreeRegressor"),
        (DecisionTreeClassifier(), {"max_depth": 3}, ValueError, "max_depth=3 on that tree"),
        (DecisionTreeClassifier(class_weight="balanced"), {}, ValueError, "class_weight"),
        (DecisionTreeClassifier(max_depth=0), {}, ValueError, "max_depth must be"),
        (DecisionTreeClassifier(splitter="worst"), {}, ValueError, "splitter must be"),
    ],
)
def test_an_estimator_that_cannot_be_followed_is_refused(estimator, options, error, message):
    with pytest.raises(error, match=message):
        AdaBoostClassifier(estimator, **options).fit(NORMAL, LABELS)


@pytest.mark.parametrize("y", [np.where(LABELS, "yes", "no"), THREE, NORMAL[:, 0] > 0])
def test_the_export_decides_as_the_model_does(y):
    X = pd.DataFrame(NORMAL).add_prefix("x")
    model = booster(max_depth=3, max_features="log2+1").fit(X, y)
    exported = model.to_sklearn()
    assert type(exported) is ensemble.AdaBoostClassifier
    assert_array_equal(exported.predict(X), model.predict(X))
    assert_allclose(exported.decision_function(X), model.decision_function(X), atol=1e-12)
    assert_allclose(exported.predict_proba(X), model.predict_proba(X), atol=1e-12)
    assert_allclose(exported.feature_importances_, model.feature_importances_, atol=1e-12)
    assert exported.fit(X, y).score(X, y) > 0.6
