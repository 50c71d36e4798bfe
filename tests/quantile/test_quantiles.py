"""Quantiles by Meinshausen's weights."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import gpuforest
from gpuforest import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor, quantile
from gpuforest._backends.cpu import quantiles as twin
from gpuforest._backends.cuda import quantiles as launcher
from gpuforest._io.files.container import read_file, write_file
from gpuforest._oob import held
from gpuforest._tables import device_of, to_device, to_host
from gpuforest.inspection import partial_dependence, shap_values
from tests.forest.test_scikit_learn import excused_checks

LEVELS = [0, 0.05, 0.1, 0.5, 0.7, 0.999, 1]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
Y = (X[:, 0] + RNG.normal(size=150)).round(1)  # with ties
NEW = RNG.normal(size=(33, 3))


def forest_of(n_trees=6, kind=RandomForestQuantileRegressor, **options):
    return kind(n_trees, **{"min_samples_leaf": 3, "random_state": 0, "device": "cpu"} | options)


def row_weights(forest, X, queries, carried=1.0, out_of_bag=False):
    """Each query's weight for each training row, from `apply` and the bags."""
    trained, asked = forest.apply(X), forest.apply(queries)
    weights = np.zeros((len(asked), len(trained)))
    for tree, bag in enumerate(forest.estimators_samples_):
        draws = np.bincount(bag, minlength=len(trained))
        shares = (asked[:, tree, None] == trained[:, tree]) * draws * carried
        shares /= shares.sum(axis=1, keepdims=True)
        weights += shares * (draws[:, None] == 0) if out_of_bag else shares
    return weights


def slow_quantiles(weights, y):
    found, order = np.full((len(weights), len(LEVELS)), np.nan), y.argsort()
    for query in np.flatnonzero(weights.any(axis=1)):
        shares = weights[query, order].cumsum() / weights[query].sum()
        found[query] = [y[order][np.argmax((shares > 0) & (shares >= q - 1e-12))] for q in LEVELS]
    return found


def test_one_leaf_gives_the_least_target_whose_share_is_enough(device):
    forest = forest_of(1, bootstrap=False, device=device).fit(np.zeros((10, 1)), np.arange(10))
    found = forest.predict([[0]], [0, 0.1, 0.11, 0.3, 0.7, 1, 0.5])
    assert found.tolist() == [[0, 0, 1, 2, 6, 9, 4]]
    assert forest.predict([[0]]).tolist() == [4]
    assert forest.predict([[0]], "mean").tolist() == [4.5]


@pytest.mark.parametrize(
    "options",
    [
        {"min_samples_leaf": 1, "n_trees": 35},
        {"max_depth": 1},
        {"max_samples": 0.3, "max_leaf_nodes": 5},
        {"kind": ExtraTreesQuantileRegressor},
        {"bootstrap": False, "feature_combinations": 2},
    ],
    ids=str,
)
def test_quantiles_follow_from_the_leaves_and_the_bags(device, options, monkeypatch):
    monkeypatch.setattr(held, "BATCH_CELLS", 4 * len(X))
    monkeypatch.setattr(quantile, "CHUNK_CELLS", 100)
    forest = forest_of(**options).fit(X, Y)
    expected = slow_quantiles(row_weights(forest, X, NEW), Y)
    assert_array_equal(forest.set_params(device=device).predict(NEW, LEVELS), expected)
    assert (np.diff(expected) >= 0).all()


@pytest.mark.parametrize("cost", [0, 10**6])
def test_the_twin_finds_the_same_by_bisection_and_by_sorting(cost, monkeypatch):
    for name, value in ("SEARCH_COST", cost), ("SORTED_ENTRIES", 99), ("BLOCK_LEAVES", 200):
        monkeypatch.setattr(twin, name, value)
    forest = forest_of(n_jobs=2).fit(X, Y)
    expected = slow_quantiles(row_weights(forest, X, X, out_of_bag=True), Y)
    assert_array_equal(forest.predict(X, LEVELS, oob_score=True), expected)


@pytest.mark.parametrize("n_rows", [1, 33, 1025])
def test_a_gpu_fits_and_predicts_as_the_cpu_does(runtime, n_rows):
    rng = np.random.default_rng(n_rows)
    X, y, weights = rng.normal(size=(n_rows, 2)), rng.normal(size=n_rows), rng.pareto(1, n_rows)
    on_gpu, on_cpu = (forest_of(3, max_depth=3, device=d) for d in ("cuda", "cpu"))
    found = on_gpu.fit(to_device(X, "cuda:0"), y, weights).predict(
        to_device(X[:9], "cuda:0"), LEVELS
    )
    assert device_of(found) == "cuda:0"
    assert_array_equal(to_host(found), on_cpu.fit(X, y, weights).predict(X[:9], LEVELS))


def test_the_windows_of_many_trees_spill_to_global_memory(runtime, monkeypatch):
    monkeypatch.setattr(launcher, "SHARED_BYTES", 0)
    monkeypatch.setattr(launcher, "SPILL_BYTES", 10_000)
    forest = forest_of().fit(X, Y)
    expected = forest.predict(NEW, LEVELS)
    assert_array_equal(forest.set_params(device="cuda").predict(NEW, LEVELS), expected)


def test_weights_multiply_where_they_cannot_steer_the_bags(device):
    weights = np.arange(len(X)) % 4 * 0.25
    forest = forest_of(bootstrap=False, max_features=1).fit(X, Y, weights)
    expected = slow_quantiles(row_weights(forest, X, NEW, weights), Y)
    assert_array_equal(forest.set_params(device=device).predict(NEW, LEVELS), expected)


def test_weights_that_steer_the_bags_count_once():
    y = np.arange(2000) % 2
    forest = forest_of(20).fit(np.zeros((2000, 1)), y, 1 + 8 * y)
    assert forest.predict([[0]], [0.085, 0.115]).tolist() == [[0, 1]]


def test_out_of_bag_quantiles_skip_the_trees_that_drew_a_row(device):
    groups, weights = np.arange(len(X)) // 5, np.arange(len(X)) >= 5
    forest = forest_of(4).fit(X, Y, weights, groups)
    expected = slow_quantiles(row_weights(forest, X, X, out_of_bag=True), Y)
    expected[:5] = np.nan
    assert 0 < np.isnan(expected[5:]).mean() < 0.5
    forest.set_params(device=device)
    assert_array_equal(forest.predict(X, LEVELS, oob_score=True), expected)
    with pytest.raises(ValueError, match="X is not the table"):
        forest.predict(X + 1, oob_score=True)


def test_any_table_has_quantiles():
    frame = pd.DataFrame({"size": np.where(X[:, 1] > 1, np.nan, X[:, 0])})
    frame = frame.assign(side=np.where(X[:, 2] > 0, "a", "b"), day=pd.date_range("2020", None, 150))
    for table in (frame, sparse.csr_array(X * (X > 0))):
        forest = forest_of().fit(table, Y)
        expected = slow_quantiles(row_weights(forest, table, table), Y)
        assert_array_equal(forest.predict(table, LEVELS), expected)


def test_slices_stages_and_warm_starts_hold_the_rows_of_their_trees():
    whole, few = forest_of().fit(X, Y), forest_of(2, warm_start=True).fit(X, Y)
    assert_array_equal(whole[:2].predict(NEW, LEVELS), few.predict(NEW, LEVELS))
    assert_array_equal(list(whole.staged_predict(NEW))[1], few.predict(NEW))
    few.set_params(n_estimators=6).fit(X, Y)
    assert_array_equal(few[::-1].predict(NEW, LEVELS), whole.predict(NEW, LEVELS))
    assert_array_equal(few.predict_interval(NEW), whole.predict_interval(NEW))
    assert_array_equal(whole[3].predict(NEW), whole[3:4].predict(NEW, "mean"))


def test_merged_forests_weigh_the_rows_of_each(device, tmp_path):
    weights = 1.0 + np.arange(60) % 2
    first = forest_of(2, bootstrap=False).fit(X[:60], Y[:60], weights)
    second = forest_of(3, random_state=1).fit(X[60:], Y[60:])
    both = [row_weights(first, X[:60], NEW, weights), row_weights(second, X[60:], NEW)]
    gpuforest.merge([first, second]).save(tmp_path / "model")
    merged = gpuforest.load(tmp_path / "model").set_params(device=device)
    assert_array_equal(merged.predict(NEW, LEVELS), slow_quantiles(np.hstack(both), Y))
    with pytest.raises(ValueError, match="same training data"):
        merged.predict_interval(NEW)


def test_a_saved_or_pickled_forest_gives_the_same_quantiles_and_intervals(tmp_path):
    forest = forest_of(default_quantiles=[0.2, 0.8]).fit(X, Y, np.arange(150) % 7)
    expected = forest.predict(NEW, [0.2, 0.8]), forest.predict_interval(NEW)
    forest.save(tmp_path / "model")
    for copy in gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest)):
        assert_array_equal((copy.predict(NEW), copy.predict_interval(NEW)), expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda fit: fit["leaves"].fill(100),
        lambda fit: fit.update(leaves=fit["leaves"][:, :3]),
        lambda fit: fit.update(leaves=fit["leaves"][:, :0]),
        lambda fit: fit.update(targets=fit["targets"][1:]),
        lambda fit: fit.update(weights=np.zeros(150)),
    ],
)
def test_held_rows_that_do_not_fit_the_trees_are_refused(damage, tmp_path):
    forest_of().fit(X, Y).save(path := tmp_path / "model")
    header = read_file(path)
    damage(header["held"][0])
    write_file(path, header)
    with pytest.raises(gpuforest.ModelFileError, match="held"):
        gpuforest.load(path)


def test_without_its_targets_it_is_the_plain_forest(tmp_path):
    forest = forest_of().fit(X, Y)
    forest.without_targets().save(tmp_path / "stripped")
    forest_of(kind=gpuforest.RandomForestRegressor).fit(X, Y).save(tmp_path / "plain")
    assert (tmp_path / "stripped").read_bytes() == (tmp_path / "plain").read_bytes()
    with pytest.raises(ValueError, match="without_targets"):
        forest.to_sklearn()


def test_a_search_for_a_high_quantile_does_not_favour_one_near_the_mean():
    noise = np.random.default_rng(0).normal(size=len(X))
    forest = forest_of(1, default_quantiles=0.95)  # with leaves of one row, that is any target
    search = GridSearchCV(forest, {"min_samples_leaf": [1, 40]}, cv=3).fit(X, noise)
    assert search.best_params_ == {"min_samples_leaf": 40}


def test_the_score_is_r2_for_the_middle_and_the_pinball_losss_for_other_quantiles():
    forest, weights = forest_of().fit(X, Y), np.arange(len(X)) % 3
    for middle in (0.5, "mean"):
        expected = r2_score(Y, forest.predict(X, middle))
        assert forest.set_params(default_quantiles=middle).score(X, Y) == expected
    each = [
        d2_pinball_score(Y, forest.predict(X, q), sample_weight=weights, alpha=q)
        for q in (0.1, 0.9)
    ]
    assert forest.set_params(default_quantiles=[0.1, 0.9]).score(X, Y, weights) == np.mean(each)


def test_shap_values_explain_the_mean(device):
    forest = forest_of(2, device=device, default_quantiles=0.9).fit(X, Y)
    found = shap_values(forest, NEW[:5])
    total = found.base_values + found.values.sum(axis=1)
    assert_allclose(total, forest.predict(NEW[:5], "mean"), atol=1e-5)


@pytest.mark.parametrize("quantiles", [0.5, [0.1, 0.9], "mean"])
def test_partial_dependence_has_a_curve_for_each_default_quantile(quantiles):
    forest = forest_of(default_quantiles=quantiles).fit(X, Y)
    found = partial_dependence(forest, NEW, 0, grid_resolution=3, kind="both")
    for point, value in enumerate(found.grid_values[0]):
        expected = forest.predict(np.where([1, 0, 0], value, NEW)).reshape(len(NEW), -1).T
        assert_allclose(found.individual[:, :, point], expected)
        assert_allclose(found.average[:, point], expected.mean(axis=1))


def test_changing_y_after_the_fit_changes_no_quantile():
    forest = forest_of().fit(X, y := Y.copy())
    y[:] = 99
    assert forest.predict(NEW, 1).max() <= Y.max()


def test_huge_leaves_take_no_memory_for_each_pair_of_rows():
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    forest = forest_of(5, max_depth=2).fit(X, X[:, 0])
    tracemalloc.start()
    forest.predict(X, [0.1, 0.9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 5 * len(X)


@pytest.mark.parametrize("bad", [-0.1, 1.5, [0.5, 50], np.nan, [], [[0.5]], "median", True])
def test_a_bad_quantile_is_refused(bad):
    with pytest.raises(ValueError, match="quantiles? must be"):
        forest_of(1).fit(X, Y).predict(X, bad)
    with pytest.raises(ValueError, match="quantiles? must be"):
        forest_of(1, default_quantiles=bad).fit(X, Y)


def test_what_has_no_quantiles_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="monotonic_cst must be None"):
        forest_of(monotonic_cst=[1, 0, 0]).fit(X, Y)
    with pytest.raises(ValueError, match="one (output|column|target)|1d"):
        forest_of().fit(X, X)
    with pytest.raises(ValueError, match="infinity in column 0"):
        forest_of().fit(X, Y).predict([[np.inf, 0, 0]])
    monkeypatch.setattr(held, "MAX_HELD_ROWS", 100)
    with pytest.raises(ValueError, match="would hold 150 rows, and the limit is 100"):
        forest_of().fit(X, Y)


@estimator_checks.parametrize_with_checks(
    [RandomForestQuantileRegressor(5, random_state=0, device="cpu")],
    expected_failed_checks=excused_checks,
)
def test_scikit_learns_conventions_hold(estimator, check):
    check(estimator)
