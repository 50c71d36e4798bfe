"""Prediction intervals cover what they promise."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import ExtraTreesQuantileRegressor, load
from gpuforest._oob import intervals
from gpuforest._oob.copies import number_copies
from gpuforest._tables import device_of, to_device, to_host
from tests.quantile.test_quantiles import NEW, X, Y, forest_of


def uneven(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 3 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.normal(size=n_rows)


def share_inside(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


@pytest.mark.parametrize("leaf", [1, 5, 50])
@pytest.mark.parametrize("shape", [np.asarray, np.round], ids=["continuous", "whole"])
def test_intervals_cover_their_share_and_follow_the_noise(leaf, shape):
    (X, y), (new, truth) = uneven(8000, 0), uneven(8000, 1)
    forest = forest_of(40, min_samples_leaf=leaf, max_features=2).fit(X, shape(4 * y))
    for coverage in (0.8, 0.95):
        ends = forest.predict_interval(new, coverage)
        assert share_inside(ends, shape(4 * truth)) == pytest.approx(coverage, abs=0.015)
        widths = ends[:, 1] - ends[:, 0]
        assert widths[new[:, 1] > 0.8].mean() > 2 * widths[new[:, 1] < 0.2].mean()


def test_targets_that_are_mostly_zero_are_not_covered_too_often():
    (X, y), (new, truth) = uneven(6000, 0), uneven(6000, 1)
    forest = forest_of(20, min_samples_leaf=20).fit(X, np.maximum(y - 2, 0))
    ends = forest.predict_interval(new, 0.8)
    assert share_inside(ends, np.maximum(truth - 2, 0)) == pytest.approx(0.8, abs=0.02)
    assert ends.min() == 0


def test_rows_count_by_their_weight():
    (X, y), (new, truth) = uneven(8000, 0), uneven(4000, 1)
    is_corrupt = np.arange(len(y)) % 3 == 0
    forest = forest_of(30, min_samples_leaf=20)
    forest.fit(X, y + 50 * is_corrupt, np.where(is_corrupt, 1e-4, 1))
    assert share_inside(forest.predict_interval(new), truth) == pytest.approx(0.9, abs=0.02)


def test_groups_keep_copies_from_narrowing_the_intervals():
    (X, y), (new, truth) = uneven(2000, 0), uneven(4000, 1)
    groups = np.arange(2000).repeat(3)
    forest = forest_of(30, min_samples_leaf=1).fit(X[groups], y[groups], groups=groups)
    assert share_inside(forest.predict_interval(new), truth) == pytest.approx(0.9, abs=0.025)


def counts(n_rows, seed, n_values):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_values, size=(n_rows, 3))
    return X, rng.poisson(1 + X[:, 0])


def measured(n_rows, seed):
    X, y = uneven(n_rows, seed)
    return (10 * X).astype(int), y


@pytest.mark.parametrize(
    ("table", "rows", "most"),
    [
        (uneven, np.arange(2000).repeat(2), 0.93),
        (uneven, np.tile(np.arange(2000), 4), 0.93),
        (uneven, np.random.default_rng(0).integers(2000, size=4000), 0.97),
        (measured, np.arange(2000).repeat(2 + np.arange(2000) % 2), 0.96),
        (partial(counts, n_values=10), np.arange(2000).repeat(2), 0.94),
    ],
    ids=["twice", "stacked", "resampled", "few-values", "counts"],
)
def test_copies_are_no_evidence_for_a_row(table, rows, most):
    (X, y), (new, truth) = table(2000, 0), table(3000, 1)
    forest = forest_of(50, min_samples_leaf=1).fit(X[rows], y[rows])
    assert 0.87 < share_inside(forest.predict_interval(new), truth) < most


@pytest.mark.parametrize("n_values", [1, 2, 5, 10, 15])
def test_rows_that_repeat_by_chance_all_count(n_values):
    (X, y), (new, truth) = counts(2000, 0, n_values), counts(3000, 1, n_values)
    forest = forest_of(30, min_samples_leaf=1).fit(X, y)
    assert number_copies(forest._held, forest.trees_) is None
    assert 0.87 < share_inside(forest.predict_interval(new), truth) < 0.95


@pytest.mark.parametrize(
    "target", [lambda X, y: np.floor(4 * X[:, 0]), lambda X, y: y * (X[:, 0] > 0.6)]
)
def test_rows_that_share_their_leaves_where_the_target_is_constant_are_no_copies(target):
    X, y = uneven(2000, 0)
    forest = forest_of(30, min_samples_leaf=1).fit(X, target(X, y))
    assert len(np.unique(forest.apply(X), axis=0)) < 1500
    assert number_copies(forest._held, forest.trees_) is None


@pytest.mark.parametrize("n_steps", [10, 20, 40])
def test_many_steps_without_noise_keep_intervals_of_no_width(n_steps):
    (X, _), (new, _) = uneven(4000, 0), uneven(1000, 1)
    forest = forest_of(20, min_samples_leaf=1).fit(X, np.floor(n_steps * X[:, 0]))
    ends = forest.predict_interval(new)
    assert share_inside(ends, np.floor(n_steps * new[:, 0])) > 0.97 and not np.diff(ends).any()


def test_few_values_that_decide_the_target_have_intervals_of_no_width():
    X, new = counts(1500, 0, 4)[0], counts(50, 1, 4)[0]
    forest = forest_of(20, min_samples_leaf=1).fit(X, X @ [1, 4, 16])
    assert_array_equal(forest.predict_interval(new).T, [new @ [1, 4, 16]] * 2)


@pytest.mark.parametrize("n_products", [20, 30, 100])
def test_a_target_that_one_category_decides_has_intervals_of_no_width(n_products):
    rng = np.random.default_rng(0)
    shares, prices = 1 / np.arange(1, n_products + 1), rng.random(n_products)
    products = rng.choice(n_products, 4500, p=shares / shares.sum())
    X, y = np.column_stack([products, rng.random(4500)]), prices[products]
    forest = forest_of(20, min_samples_leaf=1, categorical_features=[0]).fit(X[:4000], y[:4000])
    assert_array_equal(forest.predict_interval(X[4000:]).T, [y[4000:]] * 2)


def test_many_copies_of_a_few_rows_are_still_copies():
    (X, y), (new, truth) = uneven(500, 0), uneven(2000, 1)
    rows = np.append(np.arange(500), np.arange(50).repeat(100))
    forest = forest_of(30, min_samples_leaf=1).fit(X[rows], y[rows])
    assert 0.85 < share_inside(forest.predict_interval(new), truth) < 0.95


def test_copies_that_are_in_every_bag_are_refused_with_the_remedies():
    rows = np.arange(100).repeat(20)
    with pytest.raises(
        ValueError, match="holds copies of rows.*Drop the copies, or fit with groups"
    ):
        forest_of(20, min_samples_leaf=1).fit(X[rows], Y[rows]).predict_interval(NEW)
    for groups in (rows, np.arange(len(rows))):
        forest = forest_of(20, min_samples_leaf=1).fit(X[rows], Y[rows], groups=groups)
        assert np.isfinite(forest.predict_interval(NEW)).all()


def test_copies_are_found_after_a_warm_start_and_a_load(tmp_path):
    rows = np.arange(len(X)).repeat(2)
    whole = forest_of(30, min_samples_leaf=1).fit(X[rows], Y[rows])
    grown = forest_of(10, min_samples_leaf=1, warm_start=True).fit(X[rows], Y[rows])
    grown.set_params(n_estimators=30).fit(X[rows], Y[rows]).save(tmp_path / "copies.forest")
    ends = load(tmp_path / "copies.forest").predict_interval(NEW)
    assert_array_equal(ends, whole.predict_interval(NEW))
    assert (ends[:, 1] > ends[:, 0]).all()


def test_a_long_table_is_calibrated_on_a_sample(monkeypatch):
    monkeypatch.setattr(intervals, "CALIBRATION_ROWS", 2000)
    (X, y), (new, truth) = uneven(6000, 0), uneven(4000, 1)
    order = X[:, 1].argsort()
    forest = forest_of(20, ExtraTreesQuantileRegressor).fit(X[order], y[order])
    assert len(set(intervals.calibration_rows(6000))) == 2000
    assert share_inside(forest.predict_interval(new), truth) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("leaf", [1, 20], ids=["widened", "narrowed"])
def test_a_gpu_calibrates_as_the_cpu_does(runtime, leaf):
    on_gpu, on_cpu = (forest_of(9, min_samples_leaf=leaf).fit(X, Y) for _ in range(2))
    ends = on_gpu.set_params(device="cuda").predict_interval(to_device(NEW, "cuda:0"), 0.6)
    assert device_of(ends) == "cuda:0"
    assert_array_equal(to_host(ends), on_cpu.predict_interval(NEW, 0.6))
    assert (on_cpu._held.calibrations[0.6].stretch > 0) == (leaf == 1)


def test_the_shares_around_a_target_are_counted_over_the_trees_that_count(device):
    forest = forest_of(2, bootstrap=False, device=device).fit(np.zeros((4, 1)), [1, 2, 2, 5])
    found = forest._shares_in(np.int32([[0, 0], [-1, 0], [0, -1]]), np.array([2, 0, 5]))
    assert found.tolist() == [[0.25, 0.75], [0, 0], [0.75, 1]]


def test_a_constant_target_has_an_interval_of_no_width():
    assert np.unique(forest_of().fit(X, 0 * Y + 3).predict_interval(NEW)).tolist() == [3]


def test_too_few_rows_for_the_coverage_are_refused():
    forest = forest_of(50).fit(X[:19], Y[:19])
    assert np.isfinite(forest.predict_interval(NEW, 0.95)).all()
    with pytest.raises(ValueError, match="coverage of 0.96 takes 24, and there are 19"):
        forest.predict_interval(NEW, 0.96)
    with pytest.raises(ValueError, match="there are 0"):
        forest_of().fit(X[:1], Y[:1]).predict_interval(NEW)
    with pytest.raises(ValueError, match="no out-of-bag rows"):
        forest_of(bootstrap=False).fit(X, Y).predict_interval(NEW)


@pytest.mark.parametrize("bad", [0, 1, 90, np.nan, "0.9", [0.9]])
def test_a_bad_coverage_is_refused(bad):
    with pytest.raises(ValueError, match="coverage must be above 0 and below 1"):
        forest_of(1).fit(X, Y).predict_interval(NEW, bad)
