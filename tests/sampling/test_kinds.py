"""What all samplers promise, and where each kind starts its new rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from gpuforest._backends import get_backend
from gpuforest.sampling import (
    ADASYN,
    SMOTE,
    BorderlineSMOTE,
    ClusterSMOTE,
    RandomOverSampler,
    RandomUnderSampler,
    _clusters,
)
from gpuforest.sampling._metric import make_space
from gpuforest.sampling._plan import Problem, new_rows

INTERPOLATING = [SMOTE, ClusterSMOTE, BorderlineSMOTE, ADASYN]
COPYING = [RandomOverSampler, RandomUnderSampler]
B = np.random.default_rng(0).normal(size=(1000, 5))
B.flags.writeable = False
ROWS = np.arange(1000)
CPU = get_backend("cpu")


def make(kind, /, device="cpu", **parameters):
    return kind(
        random_state=0, **parameters, **({"device": device} if kind in INTERPOLATING else {})
    )


def parents_of(sampler, X, y):
    problem = Problem(CPU, X, y.astype(np.uint16), [0, 1])
    return sampler._plan(problem, sampler._aimed_counts(problem.class_counts), 0).parents(CPU)


def count_strangers(X, y, k):
    distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    return (y[distances.argsort(axis=1, kind="stable")[:, :k]] != y[:, None]).sum(axis=1)


@pytest.mark.filterwarnings("ignore:No row of class")
@pytest.mark.parametrize("kind", [*INTERPOLATING, RandomOverSampler])
@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.integers(4, 20), min_size=2, max_size=3, unique=True),
    n_levels=st.sampled_from([0, 3]),
)
def test_new_rows_lie_between_two_of_their_class_on_any_device(device, kind, seed, sizes, n_levels):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = np.c_[rng.normal(size=(len(y), 3)), rng.integers(max(n_levels, 1), size=len(y))]
    options = {"k_neighbors": 2, "categorical_features": [3] if n_levels else None}
    options = options if kind in INTERPOLATING else {}

    rows, labels = make(kind, device, **options).fit_resample(X, y)

    assert np.bincount(labels).tolist() == [max(sizes)] * len(sizes)
    assert_array_equal(np.c_[rows, labels][: len(y)], np.c_[X, y])
    assert_array_equal(rows, make(kind, **options).fit_resample(X, y)[0])
    for row, label in zip(rows[len(y) :], labels[len(y) :], strict=True):
        numbers, levels = X[y == label, :3], X[y == label, 3]
        legs = np.linalg.norm(numbers - row[:3], axis=1)
        is_between = legs[:, None] + legs - cdist(numbers, numbers) < 1e-12
        assert (is_between & (legs[:, None] <= legs) & (levels[:, None] == row[3])).any()


@pytest.mark.parametrize("kind", INTERPOLATING + COPYING)
def test_gpu_arrays_stay_on_the_gpu(runtime, kind):
    X, y = np.c_[B[:150, :2], ROWS[:150] % 3].astype(np.float32), B[:150, 0] > 1
    X[::7, 1] = np.nan
    options = {"categorical_features": [2], "scale": True} if kind in INTERPOLATING else {}
    results = make(kind, "auto", **options).fit_resample(runtime.upload(X), runtime.upload(y))
    for result, expected in zip(results, make(kind, **options).fit_resample(X, y), strict=True):
        assert_array_equal(runtime.download(result), expected, strict=True)


@pytest.mark.parametrize("kind", INTERPOLATING + COPYING)
def test_they_work_in_the_pipeline_of_imbalanced_learn(kind):
    make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    y, name = B[:, 0] > 1.5, kind.__name__.lower()
    pipeline = clone(make_pipeline(make(kind), LogisticRegression()))

    pipeline.set_params(**{f"{name}__target_share": 0.3}).fit(B, y)

    by_hand = LogisticRegression().fit(*make(kind, target_share=0.3).fit_resample(B, y))
    assert_array_equal(pipeline.predict_proba(B), by_hand.predict_proba(B))


def test_a_plan_for_a_forest_is_standardised_and_names_the_parents_of_its_rows(backend):
    X = np.c_[ROWS % 2, np.random.default_rng(0).uniform(0, 1e6, 1000), ROWS % 3]
    codes, is_categorical = np.uint16(ROWS >= 900), np.array([False, False, True])
    problem = Problem(backend, X, codes, ["a", "b"], is_categorical, scale=True)

    plan = SMOTE()._plan(problem, {"b": 400}, seed=0)

    rows, parents = backend.to_host(new_rows(problem, *plan.synthetic_rows)), plan.parents(backend)
    assert plan.new_codes().tolist() == [1] * 300
    assert_array_equal(rows, CPU.interpolate_rows(X, parents, None, is_categorical))
    assert (rows[:, [0, 2]] % 1 == 0).all()


def test_borderline_starts_from_the_rows_in_danger_and_no_others():
    y = B[:, 0] + B[:, 1] > 1.8
    strangers = count_strangers(B, y, 8)
    in_danger = np.flatnonzero(y & (strangers >= 4) & (strangers < 8))
    assert {3, 4, 7, 8} <= set(strangers[y])
    assert set(parents_of(make(BorderlineSMOTE, m_neighbors=8), B, y).firsts) == set(in_danger)


@pytest.mark.parametrize("X", [B, B.round()[:, :3]], ids=["distinct", "repeated"])
def test_adasyn_rounds_each_rows_share_up_or_down(X):
    y = B[:, 0] + B[:, 1] > 1.8
    weights = count_strangers(X, y, 5) * y
    starts = np.bincount(parents_of(make(ADASYN), X, y).firsts, minlength=1000)
    assert starts.sum() == 1000 - 2 * y.sum()
    assert np.abs(starts - starts.sum() * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("kind", [ADASYN, BorderlineSMOTE])
def test_a_class_without_a_border_warns_and_spreads_evenly(kind):
    X, y = B + 100 * (ROWS < 50)[:, None], ROWS < 50
    with pytest.warns(UserWarning, match="No row of class .* spread evenly") as caught:
        labels, firsts = make(kind).fit_resample(X, y)[1], parents_of(make(kind), X, y).firsts
    assert caught[0].filename == __file__
    assert np.bincount(labels).tolist() == [950, 950]
    assert set(firsts) == set(range(50))


def test_adasyn_can_add_fewer_rows_than_the_class_has():
    assert np.bincount(make(ADASYN).fit_resample(B, ROWS < 495)[1]).tolist() == [505, 505]


@pytest.mark.parametrize("kind", INTERPOLATING)
@pytest.mark.filterwarnings("ignore:No row of class")
def test_a_tiny_table_lowers_the_neighbours(kind):
    with pytest.warns(UserWarning, match="k_neighbors is now 1") as caught:
        assert make(kind).fit_resample(B[:5], ROWS[:5] < 2)[1].sum() == 3
    assert caught[0].filename == __file__


@pytest.mark.parametrize("seed", range(5))
def test_strays_breed_under_smote_but_not_under_cluster_smote(seed):
    rng = np.random.default_rng(seed)
    majority, strays = rng.normal(size=(2000, 2)), rng.normal(size=(10, 2))
    homes = np.repeat([[7, 0], [0, 7]], 95, axis=0) + rng.normal(scale=0.7, size=(190, 2))
    X, y = np.r_[majority, strays, homes], np.arange(2200) >= 2000

    plain, clustered = (
        kind(random_state=seed, device="cpu").fit_resample(X, y)[0][2200:]
        for kind in (SMOTE, ClusterSMOTE)
    )

    assert (np.linalg.norm(plain, axis=1) < 4).sum() > 50
    assert (np.linalg.norm(clustered, axis=1) < 4).sum() == 0
    assert (clustered[:, 0] > clustered[:, 1]).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("n_core", "size"), [(7, 7), (None, 25), (10**30, 50)])
def test_the_core_is_the_rows_nearest_the_centre(n_core, size):
    core = np.linalg.norm(B[:50] - B[:50].mean(axis=0), axis=1).argsort()[:size]
    parents = parents_of(make(ClusterSMOTE, n_clusters=1, n_core=n_core), B, ROWS < 50)
    assert set(parents.firsts) == set(core)


def test_centres_are_the_means_of_their_nearest_rows(backend):
    X = B[:200, :2] + 6 * (ROWS[:200, None] % 3) + 1e9
    space = make_space(backend, X, None, scale=False)
    centres = _clusters.find_centres(backend, space, 3, np.uint64(1))
    nearest = cdist(X - 1e9, centres - 1e9).argmin(axis=1)
    assert_allclose(centres, [X[nearest == c].mean(axis=0) for c in range(3)], rtol=0, atol=1e-5)


def test_clusters_are_found_in_a_sample_of_a_large_class(device, monkeypatch):
    monkeypatch.setattr(_clusters, "SAMPLE_ROWS", 8)
    X, y = B[:300] + 50 * (ROWS[:300, None] % 2), ROWS[:300] < 100
    rows = make(ClusterSMOTE, device, n_clusters=2).fit_resample(X, y)[0]
    assert (rows[300:, 0] > 25).mean() == pytest.approx(0.5, abs=0.15)
    assert_array_equal(rows, make(ClusterSMOTE, n_clusters=2).fit_resample(X, y)[0])


def test_random_copies_are_uniform():
    rows, _ = make(RandomOverSampler, sampling_strategy={True: 4004}).fit_resample(
        ROWS[:, None], ROWS < 4
    )
    assert_allclose(np.bincount(rows[1000:, 0]), [1000] * 4, rtol=0.1)


def test_under_sampling_keeps_distinct_rows_in_order_and_each_as_often():
    X, y, times_kept = ROWS[:25, None], ROWS[:25] % 5 == 0, np.zeros(25)
    for seed in range(400):
        rows, labels = RandomUnderSampler(random_state=seed).fit_resample(X, y)
        assert (np.diff(rows[:, 0]) > 0).all()
        assert_array_equal(labels, y[rows[:, 0]])
        times_kept[rows[:, 0]] += 1
    assert_allclose(times_kept, np.where(y, 400, 100), rtol=0.3)


def test_replacement_picks_the_classes_aimed_at_and_leaves_the_others():
    y = np.repeat([0, 1, 2], [600, 300, 100])
    sampler = make(RandomUnderSampler, sampling_strategy={0: 300, 1: 300}, replacement=True)
    rows, labels = sampler.fit_resample(ROWS[:, None], y)
    assert_array_equal(labels, y[rows[:, 0]])
    assert np.bincount(labels).tolist() == [300, 300, 100]
    n_distinct = np.bincount(y[np.unique(rows)])
    assert_allclose(n_distinct, [600 * (1 - np.exp(-0.5)), 300 * (1 - np.exp(-1)), 100], rtol=0.08)


@pytest.mark.parametrize("kind", COPYING)
def test_sample_indices_name_the_rows_of_the_latest_output(kind):
    sampler = make(kind)
    rows, _ = sampler.fit_resample(B, ROWS % 10 == 0)
    assert_array_equal(rows, B[sampler.sample_indices_])
    assert not hasattr(sampler.fit(B[:20], ROWS[:20] < 5), "sample_indices_")


@pytest.mark.parametrize("kind", COPYING)
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_copying_samplers_keep_a_sparse_format(kind, form):
    rows, _ = make(kind).fit_resample(form(B.round()), ROWS < 50)
    assert type(rows) is form
    assert_array_equal(rows.toarray(), make(kind).fit_resample(B.round(), ROWS < 50)[0])
    with pytest.raises(TypeError, match="sparse"):
        make(SMOTE).fit_resample(form(B), ROWS < 50)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (ClusterSMOTE, "n_clusters", 0),
        (ClusterSMOTE, "n_core", 0.5),
        (BorderlineSMOTE, "m_neighbors", 1024),
        (ADASYN, "k_neighbors", 1024),
        (RandomUnderSampler, "replacement", "yes"),
        (SMOTE, "categorical_features", "all"),
    ],
)
def test_bad_parameters_are_refused_by_name(kind, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        make(kind, **{name: value}).fit(B, ROWS < 50)
