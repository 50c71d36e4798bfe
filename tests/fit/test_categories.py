"""Each tree orders levels by its own bag, and only where the targets give it reason to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._backends.cuda import bagging
from gpuforest._fit import category_order
from gpuforest._fit.grow import tree_keys
from tests.fit.planning import CPU, assert_same_plans, plan

LEVELS = np.arange(2000) % 20
EFFECTS = np.random.default_rng(0).permutation(20)


def ranks_of(levels, y, backend=CPU, **options):
    return plan(backend, y, levels, n_levels=[int(np.nanmax(levels)) + 1], **options).level_ranks


def test_levels_are_shrunk_and_pooled_and_tie_by_level(backend):
    # Level 1 is purest but small. Levels 3 and 4 share a mean of 2/3, and NaN has no say.
    rows = [(0, 80, 20), (1, 3, 0), (2, 45, 55), (3, 2, 0), (4, 0, 1), (np.nan, 500, 0)]
    levels = np.concatenate([[level] * (ones + zeros) for level, ones, zeros in rows])
    y = np.concatenate([[1] * ones + [0] * zeros for _, ones, zeros in rows])

    assert ranks_of(levels, y, backend, bootstrap=False).tolist() == [[4, 3, 0, 1, 2]] * 5


def test_levels_of_a_row_or_two_are_learnt_where_they_decide_the_target():
    random = np.random.default_rng(0)
    levels = random.integers(140, size=900)
    X, y = levels[:, None], random.normal(size=140)[levels] + 0.1 * random.normal(size=900)
    forest = RandomForestRegressor(20, categorical_features=[0], random_state=0, device="cpu")

    assert forest.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.8


@given(st.integers(0, 2**32), st.integers(2, 12))
def test_scores_follow_the_plain_formulas(seed, n_levels):
    random = np.random.default_rng(seed)
    levels = random.integers(n_levels, size=40)
    targets = random.integers(30_000, size=40) + levels * random.integers(3000)
    sizes = np.bincount(levels, minlength=n_levels)
    sums = np.array([sizes, np.bincount(levels, targets, n_levels)], np.int64)

    scores, passes = category_order.score_levels(sums[:, None], (targets**2).sum()[None], None)

    def compare(pools):
        deviations = np.array([targets[pools == pool].mean() for pool in pools]) - targets.mean()
        between, freedom = (deviations**2).sum(), len(set(pools)) - 1
        within = ((targets - targets.mean() - deviations) ** 2).sum() / (39 - freedom)
        spread = (between - freedom * within) / 40
        gate = targets.var(ddof=1) * (1 + 3 * np.sqrt(2 / freedom))
        return between / freedom > gate, min(within / spread, 10) if spread > 0 else 10

    is_pooled = sizes[levels] < min(compare(levels)[1], 3)
    is_informative, prior = compare(np.where(is_pooled, -1, levels))
    members = [
        targets[sizes[levels] < 3 if pooled else levels == level]
        for level, pooled in zip(levels, is_pooled, strict=True)
    ]
    shrunk = [(own.mean() - targets.mean()) * len(own) / (len(own) + prior) for own in members]
    assert passes[0] == is_informative
    assert scores[0, levels] / 2**30 - 2**17 == pytest.approx(shrunk, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda y: y, lambda y: y + 1e12, lambda y: y * 1e-200, lambda y: y * 1e130,
        lambda y: np.where(np.arange(2000) == 0, 1e100, y), lambda y: np.exp(y / 3),
        lambda y: np.where(np.arange(2000) < 400, y, 0),
    ],
    ids=["plain", "offset", "tiny", "huge", "outlier", "skewed", "mostly zero"],
)  # fmt: skip
def test_regression_orders_survive_awkward_targets(backend, change):
    y = change(EFFECTS[LEVELS] + np.random.default_rng(0).normal(0, 0.3, 2000))

    for ranks in ranks_of(LEVELS, y, backend):
        assert np.corrcoef(ranks, EFFECTS)[0, 1] > 0.9


def test_a_target_too_rare_for_the_sample_still_orders_levels():
    rows = np.arange(20_480)
    y = np.where((rows % 20 == 7) & (rows < 600), 1e-3, 0)

    assert (ranks_of(rows % 20, y, bootstrap=False)[:, 7] == 19).all()


@pytest.mark.parametrize("rows_per_level", [1, 7, 40])
@pytest.mark.parametrize("max_samples", [None, 4.0])
def test_noise_and_identifiers_get_orders_that_do_not_fit_the_bag(rows_per_level, max_samples):
    levels = np.arange(500 * rows_per_level) % 500
    y = np.random.default_rng(0).integers(2, size=len(levels))

    ranks = ranks_of(levels, y, keys=tree_keys(0, 20), max_samples=max_samples)

    assert abs(np.corrcoef(ranks.mean(axis=0), np.bincount(levels, y))[0, 1]) < 0.15
    assert len(np.unique(ranks, axis=0)) == 20


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_targets_outside_the_bag_have_no_say(n_classes):
    y = EFFECTS[LEVELS] + np.random.default_rng(0).normal(0, 9, 2000)
    y = np.digitize(y, np.linspace(0, 20, n_classes + 1)[1:-1]) if n_classes else y
    plans = plan(CPU, y, LEVELS, n_levels=[20])

    changed = np.where(plans.counts[0] > 0, y, 0 if n_classes else 1e6)
    ranks = ranks_of(LEVELS, changed)

    assert (ranks[0] == plans.level_ranks[0]).all()
    assert (ranks[1:] != plans.level_ranks[1:]).any()


def test_each_tree_draws_an_order_of_the_classes():
    levels = np.arange(300) % 3

    ranks = ranks_of(levels, levels * 50, keys=tree_keys(0, 120), bootstrap=False)

    orders, n_trees = np.unique(ranks, axis=0, return_counts=True)
    assert len(orders) == 6 and n_trees.min() > 8


def test_levels_of_one_class_lie_together_whatever_their_sizes(backend):
    levels = np.arange(60).repeat(3 + np.arange(60) % 17)

    for ranks in ranks_of(levels, levels % 20, backend, bootstrap=False):
        assert np.count_nonzero(np.diff(ranks.argsort() % 20)) == 19


@pytest.mark.parametrize(
    ("n_levels", "n_rows", "n_classes", "least"),
    [(200, 6000, 20, 0.98), (1000, 20_000, 20, 0.98), (200, 6000, 100, 0.94)],
)
def test_levels_that_decide_many_classes_score_as_one_hot_columns(
    n_levels, n_rows, n_classes, least
):
    random = np.random.default_rng(0)
    levels = random.integers(0, n_levels, n_rows)
    X = np.c_[levels, random.normal(size=(n_rows, 10))]
    y, n_fitted = random.permutation(n_levels)[levels] % n_classes, n_rows * 2 // 3
    forest = RandomForestClassifier(categorical_features=[0], random_state=0, device="cpu")

    forest.fit(X[:n_fitted], y[:n_fitted])

    assert forest.score(X[n_fitted:], y[n_fitted:]) >= least  # one-hot columns score 1


def test_means_are_weighted_and_one_huge_weight_erases_nothing(backend):
    is_heavy = np.arange(2000) < 400
    y = np.where(is_heavy, EFFECTS[LEVELS], 19 - EFFECTS[LEVELS]).astype(float)
    weights = np.where(is_heavy, 100.0, 1)
    weights[0] = 1e12

    assert (ranks_of(LEVELS, y, backend, sample_weight=weights, bootstrap=False) == EFFECTS).all()


def test_the_most_levels_are_ranked():
    levels = np.arange(3 * 65535) % 65535

    ranks = ranks_of(levels, (levels < 30_000).astype(int), bootstrap=False)

    assert (ranks == np.roll(np.arange(65535), 30_000)).all()


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("n_terms", [1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_ranks_match_on_every_device_and_in_any_batch(
    cuda_backend, monkeypatch, n_classes, n_terms, weighted
):
    random = np.random.default_rng(1)
    n_levels = [7, 0, 1, 90, 7]
    X = np.array([random.permutation(1025) % (n or 999) for n in n_levels], float).T
    X[random.random(X.shape) < 0.05] = np.nan
    y = np.nan_to_num(X[:, 0] + X[:, 3] % 5) + random.normal(size=1025)
    y = np.digitize(y, [4, 7][: n_classes - 1]) if n_classes else y
    options = {
        "n_levels": n_levels, "bootstrap": n_classes != 3,
        "sample_weight": random.lognormal(0, 3, 1025) if weighted else None,
    }  # fmt: skip
    expected = plan(CPU, y, X, **options)

    monkeypatch.setattr(bagging, "SHARED_CELLS", 100)
    monkeypatch.setattr(bagging, "CHUNK_ROWS", 700)
    monkeypatch.setattr(category_order, "GROUP_CELLS", 1024)
    for backend in (CPU, cuda_backend):
        assert_same_plans(plan(backend, y, X, n_terms=n_terms, **options), expected)
    assert (np.sort(expected.level_ranks[:, 8:98]) == np.arange(90)).all()
