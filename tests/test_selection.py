"""Choosing parameters and columns by out-of-bag results."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from gpuforest._backends import get_backend
from gpuforest._fit import dataset
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.sampling import SMOTE, RandomOverSampler
from gpuforest.selection import OOBFeatureSelector, OOBSearch
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, make_kind, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

X, Y = NORMAL[:200], LABELS[:200]


@pytest.mark.parametrize(
    "kind", ["categories regression weights", "balanced-bags groups", "sparse multiclass"]
)
def test_the_search_equals_separate_fits(kind):
    forest, X, y, arguments = make_kind(kind)
    grid = [{"max_depth": [1, 4], "feature_combinations": [1, 2]}, {"max_samples": [0.3]}]
    search = OOBSearch(forest, grid).fit(X, y, **arguments)
    fits = [
        clone(forest).set_params(oob_score=True, **point).fit(X, y, **arguments)
        for point in search.results_["params"]
    ]
    scores = [fit.oob_score_ for fit in fits]
    assert search.results_["score"].tolist() == scores
    assert search.results_["param_max_depth"].tolist() == [1, 4, 1, 4, None]
    assert (search.best_index_, search.best_score_) == (np.argmax(scores), max(scores))
    assert search.results_["rank"][search.best_index_] == 1
    assert search.best_params_ == search.results_["params"][search.best_index_]
    assert_same_trees(search.best_estimator_, fits[search.best_index_])
    assert_array_equal(search.predict(X), fits[search.best_index_].predict(X))


def test_the_search_reads_and_codes_the_table_once(device):
    backend = type(get_backend(device))
    with (
        mock.patch.object(
            dataset, "read_training_table", wraps=dataset.read_training_table
        ) as read,
        mock.patch.object(backend, "code_table", wraps=get_backend(device).code_table) as code,
    ):
        search = OOBSearch(classifier(device), {"max_depth": [1, 2, 3]}).fit(X, Y)
    assert (read.call_count, code.call_count) == (1, 1)
    scores = [classifier(max_depth=d, oob_score=True).fit(X, Y).oob_score_ for d in (1, 2, 3)]
    assert search.results_["score"].tolist() == scores


def test_the_search_calls_the_fit_of_a_subclass():
    class Balanced(type(classifier())):
        def fit(self, X, y, sample_weight=None, groups=None):
            return super().fit(X, y, 1 + 9 * y, groups)

    search = OOBSearch(Balanced(**classifier().get_params()), {}).fit(X, Y)
    assert_same_trees(search.best_estimator_, classifier().fit(X, Y, 1 + 9 * Y))


def test_parameters_that_change_the_table_get_their_own():
    table, y = X[:, :2].round(), np.digitize(X[:, 0] + X[:, 1], [-1, 1])
    grid = [
        {"categorical_features": [[0, 1], [False, True], None]},
        {"categorical_features": [None], "class_weight": [{0: 0}, None]},
    ]
    with pytest.warns(UserWarning, match="scores are of different rows"):
        results = OOBSearch(classifier(), grid, "accuracy").fit(table, y).results_
    for point, score in zip(results["params"], results["score"], strict=True):
        assert score == OOBSearch(classifier(**point), {}, "accuracy").fit(table, y).best_score_


def test_a_samplers_parameters_can_be_searched():
    y = X[:, 0] + X[:, 1] > 1.5
    grid = [{"sampler": [None]}, {"sampler__k_neighbors": [1, 9]}]
    search = OOBSearch(classifier(sampler=SMOTE()), grid).fit(X, y)
    samplers = [None, SMOTE(k_neighbors=1), SMOTE(k_neighbors=9)]
    scores = [classifier(sampler=s, oob_score=True).fit(X, y).oob_score_ for s in samplers]
    assert search.results_["score"].tolist() == scores
    assert len(set(scores)) > 1


def test_scorers_see_the_weighted_rows_that_were_out_of_bag():
    y, weights = np.where(Y, "yes", "no"), np.arange(200) % 4
    search = OOBSearch(classifier(), {}, "roc_auc").fit(X, y, weights)
    shares = search.best_estimator_.oob_decision_function_[:, 1]
    rows = ~np.isnan(shares)
    assert search.best_score_ == metrics.roc_auc_score(
        Y[rows], shares[rows], sample_weight=weights[rows]
    )
    assert search.score(X, y) == metrics.roc_auc_score(Y, search.predict_proba(X)[:, 1])
    search.set_params(scoring="accuracy").fit(X, y, weights)
    assert_allclose(search.best_score_, search.best_estimator_.oob_score_)
    search = OOBSearch(regressor(), {}, metrics.make_scorer(metrics.r2_score)).fit(X, X[:, 0])
    assert_allclose(search.best_score_, search.best_estimator_.oob_score_)
    assert not hasattr(search, "predict_proba")


def test_a_search_warns_if_the_forests_own_score_is_an_error():
    search = OOBSearch(regressor(oob_score=metrics.mean_squared_error), {"max_depth": [1, 4]})
    with pytest.warns(UserWarning, match="seems to be an error"):
        search.fit(X, X[:, 0])
    assert search.set_params(forest__oob_score=metrics.r2_score).fit(X, X[:, 0]).best_index_ == 1


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_a_search_scores_weighted_gpu_rows(runtime, scoring):
    weights = np.arange(200.0)
    table, y, on_gpu = (to_device(array, runtime.name) for array in (X, Y, weights))
    search = OOBSearch(classifier("cuda", max_depth=1), {}, scoring).fit(table, y)
    expected = np.average(search.predict(X) == Y, weights=weights)
    assert search.score(table, y, on_gpu) == pytest.approx(expected)


def test_nothing_is_chosen_if_every_tree_drew_every_row():
    with pytest.raises(ValueError, match="score is NaN"):
        OOBSearch(classifier(), {}, "accuracy").fit(X, Y, groups=np.zeros(200))
    with pytest.raises(ValueError, match="every tree drew every row"):
        OOBFeatureSelector(classifier()).fit(X, Y, groups=np.zeros(200))


def test_unseeded_candidates_share_their_bags_and_ties_go_to_the_first():
    search = OOBSearch(regressor().set_params(random_state=None), {"n_jobs": [1, 2]}).fit(
        X, X[:, 0]
    )
    assert search.results_["rank"].tolist() == [1, 1]
    assert search.best_params_ == {"n_jobs": 1}
    assert search.forest.random_state is None
    assert not search.forest.oob_score


def test_both_work_inside_scikit_learn():
    search = OOBSearch(classifier(n_estimators=10), {"max_depth": [1, None]})
    pipeline = make_pipeline(OOBFeatureSelector(classifier(n_estimators=10), 2), search)
    assert is_classifier(pipeline)
    assert cross_val_score(pipeline, X, Y, cv=2).min() > 0.85
    loaded = pickle.loads(pickle.dumps(pipeline.fit(X, Y)))
    assert_array_equal(loaded.predict_proba(X), pipeline.predict_proba(X))
    assert (search.n_features_in_, search.classes_.tolist()) == (2, [False, True])


@pytest.mark.parametrize(
    ("make", "n_wanted"), [(classifier, None), (regressor, None), (classifier, 5)]
)
def test_the_selector_finds_5_informative_columns_among_100(make, n_wanted):
    rng = np.random.default_rng(0)
    table, informative = rng.normal(size=(600, 100)), [3, 20, 41, 77, 99]
    y = table[:, informative].sum(axis=1)
    selector = OOBFeatureSelector(make(n_estimators=40, max_features="sqrt"), n_wanted, step=0.3)
    selector.fit(table, y > 0 if make is classifier else y)
    assert selector.get_support(indices=True).tolist() == informative
    assert selector.n_features_ == selector.estimator_.n_features_in_ == 5
    assert selector.results_["n_features"][:3].tolist() == [100, 70, 49]
    assert np.count_nonzero(selector.ranking_ == selector.ranking_.max()) == 30


def rare_class_of_one_column():
    rng = np.random.default_rng(0)
    table = rng.integers(0, 2, (4000, 6))
    return table, rng.random(4000) < np.where(table[:, 5], 0.16, 0.01)


@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_log_loss"])
def test_the_selector_keeps_the_column_of_a_class_too_rare_to_win_a_vote(scoring):
    selector = OOBFeatureSelector(classifier(n_estimators=20), step=0.5, scoring=scoring)
    assert selector.fit(*rare_class_of_one_column()).support_[5]


@pytest.mark.parametrize(
    "shift",
    [{"class_weight": "balanced"}, {"sampler": RandomOverSampler()}, {"sampler": SMOTE()}],
)
def test_the_selector_drops_noise_that_undoes_a_shift_of_the_shares(shift):
    selector = OOBFeatureSelector(classifier(n_estimators=30, **shift), step=0.5)
    assert selector.fit(*rare_class_of_one_column()).get_support(indices=True).tolist() == [5]


def test_class_weights_do_not_make_the_selector_prefer_large_leaves():
    """A Brier score weighted by class would keep only the column of two values."""
    rng = np.random.default_rng(0)
    table = np.c_[rng.choice([-1.5, 1.5], 4000), rng.normal(size=(4000, 3))]
    y = rng.random(4000) < 1 / (1 + np.exp(4.3 - 0.7 * table.sum(axis=1)))
    selector = OOBFeatureSelector(classifier(n_estimators=30, class_weight="balanced"))
    assert selector.fit(table, y).n_features_ >= 3


def test_a_calibrated_loss_is_that_of_a_weighted_line_through_each_class():
    y, weights = np.digitize(X[:, 0] + X[:, 1], [-1, 1]), np.arange(200) % 3
    selector = OOBFeatureSelector(classifier(n_estimators=4, class_weight={0: 5}), 5)
    shares = selector.fit(X, y, weights).estimator_.oob_decision_function_
    rows, expected = ~np.isnan(shares[:, 0]), 0
    for number, given in enumerate(shares[rows].T):
        fit = np.polyfit(given, y[rows] == number, 1, w=np.sqrt(weights[rows]), full=True)
        expected += fit[1] / weights[rows].sum() / 2
    assert_allclose(selector.results_["error"], expected)


def test_the_selector_keeps_the_auc_of_a_rare_class():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(32_000, 9))
    y = rng.random(32_000) < 1 / (1 + np.exp(3.4 - table[:, :5].sum(axis=1) / 2))
    train, test, forest = slice(12_000), slice(12_000, None), classifier(n_estimators=30)
    selector = OOBFeatureSelector(forest).fit(table[train], y[train])
    full = forest.fit(table[train], y[train]).predict_proba(table[test])
    chosen = selector.estimator_.predict_proba(selector.transform(table[test]))

    assert selector.support_[:5].all()
    full_auc, chosen_auc = (metrics.roc_auc_score(y[test], p[:, 1]) for p in (full, chosen))
    assert chosen_auc > full_auc - 0.01


def test_a_scorer_gives_the_selector_the_figures_of_its_loss():
    y, weights = X[:, 0] + X[:, 1], np.arange(200) % 3
    by_loss, by_scorer = (
        OOBFeatureSelector(regressor(n_estimators=10), scoring=scoring).fit(X, y, weights)
        for scoring in ("squared_error", "neg_mean_squared_error")
    )
    assert_allclose(by_scorer.results_["error"], by_loss.results_["error"])
    assert_allclose(by_scorer.results_["standard_error"], by_loss.results_["standard_error"], 0.5)
    assert by_scorer.get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize("class_weight", [None, {True: 3}])
def test_the_brier_score_settles_a_search_in_which_a_rare_class_makes_accuracies_equal(
    class_weight,
):
    grid = {
        "max_features": [1, 6, 2]
    }  # only a stump that sees all columns is sure of the right one
    search = OOBSearch(classifier(n_estimators=30, max_depth=1, class_weight=class_weight), grid)
    results = search.fit(*rare_class_of_one_column()).results_
    assert len(set(results["score"])) == 1
    assert (search.best_index_, results["rank"].tolist()) == (1, [3, 1, 2])


def test_the_selector_is_the_same_on_the_gpu_and_leaves_a_table_there(runtime):
    on_cpu = OOBFeatureSelector(classifier(), 0.4, step=0.5).fit(X, Y)
    table = to_device(X, runtime.name)
    on_gpu = OOBFeatureSelector(classifier("cuda"), 0.4, step=0.5).fit(table, Y)
    assert_array_equal(on_gpu.ranking_, on_cpu.ranking_)
    assert_array_equal(on_gpu.results_["error"], on_cpu.results_["error"])
    assert device_of(on_gpu.transform(table)) == runtime.name
    assert_array_equal(to_host(on_gpu.transform(table)), X[:, :2])


def test_the_selector_keeps_names_categories_and_weights():
    frame = pd.DataFrame({"noise": X[:, 2], "other": X[:, 3], "level": np.arange(200) % 5})
    frame["text"] = np.where(Y, "up", "down")
    y, weights = Y ^ (frame["level"] == 2), np.arange(200) % 3
    forest = classifier(n_estimators=20, categorical_features=["level"], max_features=4)
    selector = OOBFeatureSelector(forest, 2, scoring="error").fit(frame, y, weights)
    assert selector.get_feature_names_out().tolist() == ["level", "text"]
    pd.testing.assert_frame_equal(selector.transform(frame), frame[["level", "text"]])
    assert selector.estimator_.categorical_features.tolist() == [True, True]
    first = clone(forest).set_params(oob_score=True).fit(frame, y, weights)
    assert_allclose(selector.results_["error"][0], 1 - first.oob_score_, atol=1e-12)
    with pytest.raises(ValueError, match="feature names should match"):
        selector.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize("form", ["list", "sparse", "polars", "pyarrow"])
def test_the_selector_takes_any_table(form):
    if form in ("list", "sparse"):
        table = X.tolist() if form == "list" else sparse.coo_array(X)
    else:
        make = getattr(pytest.importorskip(form), "DataFrame" if form == "polars" else "table")
        table = make(dict(zip("abcde", X.T, strict=True)))
    chosen = OOBFeatureSelector(classifier(), 2).fit_transform(table, Y)
    assert_array_equal(chosen.toarray() if form == "sparse" else np.asarray(chosen), X[:, :2])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (OOBSearch(classifier(), {"depth": [1]}), "Invalid parameter 'depth'"),
        (OOBSearch(classifier(), []), "empty list"),
        (OOBSearch(classifier(), {"oob_score": [False]}), "cannot set oob_score"),
        (OOBSearch(classifier(), {}, ["f1", "recall"]), "one name or one scorer"),
        (OOBSearch(classifier(), {}, metrics.f1_score), "make_scorer"),
        (OOBSearch(classifier(), {}, lambda *_: np.nan), "score is NaN"),
        (OOBSearch(classifier(bootstrap=False), {}), "no out-of-bag rows"),
        (OOBFeatureSelector(classifier(bootstrap=False)), "no out-of-bag rows"),
        (OOBFeatureSelector(classifier(), 6), "from 1 to the 5 columns"),
        (OOBFeatureSelector(classifier(), 1.5), "n_features_to_select must be"),
        (OOBFeatureSelector(classifier(), step=1), "step must be"),
        (OOBFeatureSelector(classifier(), scoring="squared_error"), "one of .'brier', 'error'"),
        (OOBFeatureSelector(classifier(), scoring="best"), "'scoring' parameter"),
        (OOBFeatureSelector(classifier(), scoring=["f1"]), "one name or one scorer"),
        (OOBFeatureSelector(classifier(), scoring=lambda *_: np.nan), "scoring gives nan"),
    ],
)
def test_bad_parameters_are_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="gpuforest's random forest or extra-trees"):
        OOBSearch("forest", {}).fit(X, Y)
    with pytest.raises(NotFittedError):
        OOBSearch(classifier(), {}).predict(X)
    with pytest.raises(NotFittedError):
        OOBFeatureSelector(classifier()).transform(X)
    with pytest.raises(ValueError, match="X has 4 features"):
        OOBFeatureSelector(classifier(), 5).fit(X, Y).transform(X[:, :4])
