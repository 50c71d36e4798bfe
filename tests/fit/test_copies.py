"""Copies of a row are no evidence for an order of levels, but rows that repeat by chance are."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import average_precision_score

from gpuforest import RandomForestClassifier
from gpuforest._backends.cpu import bagging
from gpuforest.sampling import SMOTE, RandomOverSampler
from tests.fit.planning import CPU, plan


def ranks_of(X, y, backend, n_levels, **options):
    return plan(backend, y, X, n_levels=n_levels, bootstrap=False, **options).level_ranks


@pytest.mark.parametrize("shape", [(1, 1), (33, 3), (1025, 5), (200, 35)])
@pytest.mark.parametrize("dtypes", [("u2", "u2"), ("f4", "f8"), ("u2", None)])
def test_the_first_of_equal_rows_is_marked(backend, monkeypatch, shape, dtypes):
    monkeypatch.setattr(bagging, "HASH_CELLS", 400)
    random = np.random.default_rng(0)
    kinds = random.integers(3, size=(1, shape[1])).repeat(shape[0], axis=0)
    kinds[:, ::2][:, -4:] = random.integers(3, size=kinds[:, ::2][:, -4:].shape)
    table, y = kinds.astype(dtypes[0]), random.integers(2, size=shape[0]) * bool(dtypes[1])
    if dtypes[0] == "f4":  # zeros and NaN of either sign
        table = np.copysign(np.where(kinds == 2, np.nan, table), random.normal(size=shape))
        table = np.where(kinds == 1, 1, table).astype("f4")
    factors = random.integers(2**64, size=shape[1], dtype=np.uint64)

    targets = backend.asarray(y.astype(dtypes[1])) if dtypes[1] else None
    marks = backend.mark_distinct_rows(backend.asarray(table), factors, targets)

    firsts = np.unique(np.c_[kinds, y], axis=0, return_index=True)[1]
    assert_array_equal(np.flatnonzero(backend.to_host(marks)), np.sort(firsts))


@pytest.mark.parametrize("n_terms", [1, 2])
@pytest.mark.parametrize("case", ["rare class", "rare class, no numbers", "all", "regression"])
def test_copies_leave_the_orders_as_they_were(backend, case, n_terms):
    random = np.random.default_rng(0)
    X = np.c_[random.integers(12, size=(600, 6)), random.normal(size=600)]
    y = (random.random(600) < np.where(X[:, 0] < 4, 0.4, 0.05)).astype(int)
    n_levels = [12] * 6 + [0]
    copied = np.flatnonzero(y) if "rare" in case else np.arange(600)
    rows = np.r_[:600, random.choice(copied, 1400)]
    if "no numbers" in case:
        X, n_levels = X[:, :6], n_levels[:6]
    if case == "regression":
        y = y * 1.0

    ranks = ranks_of(X[rows], y[rows], backend, n_levels, n_terms=n_terms)

    assert_array_equal(ranks, ranks_of(X, y, CPU, n_levels))


@pytest.mark.parametrize("rates", [(0.02, 0.2), (0.3, 0.7)])
def test_rows_that_repeat_by_chance_are_evidence(backend, rates):
    random = np.random.default_rng(0)
    X = np.c_[random.integers(20, size=8000), random.integers(3, size=8000)]
    y = (random.random(8000) < np.take(rates, X[:, 0] % 2)).astype(int)

    assert ((ranks_of(X, y, backend, [20, 0]) >= 10) == np.arange(20) % 2).all()


def test_with_copies_a_tree_leaves_out_many_levels_of_noise_but_not_few(backend):
    random = np.random.default_rng(0)
    X = np.c_[random.permutation(1000) % 100, random.permutation(1000) % 4, np.arange(1000) // 20]
    rows = np.r_[:1000, random.integers(60, size=900)]

    ranks = ranks_of(X[rows], (rows < 60).astype(int), backend, [100, 4, 50])

    assert not ranks[:, :100].any()
    assert (np.sort(ranks[:, 100:104]) == np.arange(4)).all()
    assert (ranks[:, 104:107] >= 47).all()


@pytest.mark.parametrize(
    "samplers",
    [[SMOTE()], [RandomOverSampler()], [SMOTE(sampling_strategy=0.3), RandomOverSampler()]],
    ids=["SMOTE", "copies", "both"],
)
def test_over_sampling_first_does_not_make_noise_look_informative(samplers):
    pd = pytest.importorskip("pandas")
    make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    random = np.random.default_rng(0)
    y = random.random(16_000) < 0.025
    X = pd.DataFrame(random.normal(size=(len(y), 6)) + 1.4 * y[:, None], columns=list("abcdef"))
    X.iloc[np.flatnonzero(~y)[::3]] = -1  # as real tables do, it has repeats of its own
    noisy = X.assign(noise=pd.Categorical(random.integers(900, size=len(y))))
    steps = [sampler.set_params(random_state=0) for sampler in samplers]
    model = make_pipeline(*steps, RandomForestClassifier(60, random_state=0, device="cpu"))

    plain, with_noise = (
        average_precision_score(
            y[6000:], model.fit(table[:6000], y[:6000]).predict_proba(table[6000:])[:, 1]
        )
        for table in (X, noisy)
    )

    assert with_noise > plain - 0.07 > 0.5
