"""A sampler acts inside each bag, and no tree sees anything made from its out-of-bag rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV

from gpuforest import ExtraTreesClassifier, RandomForestClassifier
from gpuforest._backends import get_backend
from gpuforest._ensemble.forest import training_rows
from gpuforest._fit.balance import MAX_SYNTHETIC_DRAWS, Balance
from gpuforest._tables import to_device
from gpuforest.sampling import (
    ADASYN,
    SMOTE,
    BorderlineSMOTE,
    ClusterSMOTE,
    RandomOverSampler,
    RandomUnderSampler,
)
from tests.forest.common import NORMAL

RARE = NORMAL[:, 0] + NORMAL[:, 1] + NORMAL[:, 4] > 2.2  # a tenth of the rows
X = NORMAL[:, :4]
KINDS = [SMOTE, RandomOverSampler, RandomUnderSampler]
GROUPS = np.arange(1000) // 4


def forest(sampler, n_estimators=4, device="cpu", **parameters):
    options = {"random_state": 0, "device": device} | parameters
    return RandomForestClassifier(n_estimators, sampler=sampler, **options)


def rare_shares(sampler, *arguments, **parameters):
    """The rare class's share of each bag's weight, read off trees that cannot split."""
    model = forest(sampler, 6, min_samples_split=10**6, **parameters).fit(X, RARE, *arguments)
    return np.array([tree.predict_proba(X[:1])[0, 1] for tree in model])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.3, 0.5])
@pytest.mark.parametrize(
    "bags",
    [{}, {"bootstrap": False}, {"bootstrap": False, "max_samples": 0.5}, {"max_samples": 4.0}],
)
def test_each_bag_reaches_the_balance(kind, share, bags):
    for groups in (None, GROUPS) if bags != {"bootstrap": False} else (None,):
        shares = rare_shares(kind(target_share=share), None, groups, **bags)
        # Draws are rounded at random, which counts for more in a small, thinned bag.
        assert_allclose(shares, share, atol=0.09 if kind is RandomUnderSampler else 0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_multiply_and_balanced_ones_even_out_the_rest(kind):
    assert rare_shares(kind(), 1 + 2 * RARE).mean() == pytest.approx(0.75, abs=0.02)
    assert rare_shares(kind(), class_weight={1: 3}).mean() == pytest.approx(0.75, abs=0.02)
    for preset in ("balanced", "balanced_subsample"):
        shares = rare_shares(kind(target_share=0.3), class_weight=preset)
        assert shares.mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_zero_is_absent(kind):
    kept = np.arange(1000) % 3 > 0
    y = np.where(kept, RARE, 2)
    found = forest(kind()).fit(X, y, kept).predict_proba(X)
    assert_array_equal(found[:, :2], forest(kind()).fit(X[kept], y[kept]).predict_proba(X))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_a_tree_sees_nothing_made_from_its_out_of_bag_rows(kind, groups):
    """Each rare row has a column of its own, which only it and its offspring can make vary."""
    y = np.arange(1000) % 40 == 0
    table = np.eye(25)[np.arange(1000) // 40] * y[:, None]
    model = forest(kind(), max_features=1).fit(table, y, groups=groups)
    bags = training_rows(model, table, y).bags(0, len(model))
    for tree, bag, samples in zip(model, bags, model.estimators_samples_, strict=True):
        assert len(tree.trees_.feature) > 3 and bag[y][tree.trees_.feature].all()
        assert bag[samples].all()
        if groups is None:
            assert_array_equal(np.bincount(samples, minlength=1000), bag)
        else:
            assert_array_equal(bag, bag[::4].repeat(4))


def test_the_samples_are_the_rows_that_an_under_sampled_tree_learned_from():
    model = forest(RandomUnderSampler()).fit(X, RARE, groups=GROUPS)
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        assert tree.trees_.leaf_weight.sum() == len(rows) < 300
        assert tree.score(X[rows], RARE[rows]) == 1


@pytest.mark.parametrize("kind", [*KINDS, ADASYN, BorderlineSMOTE, ClusterSMOTE])
def test_pure_noise_scores_as_chance_out_of_bag(kind):
    noise, y = np.random.default_rng(0).normal(size=(2000, 10)), np.arange(2000) < 200
    model = forest(kind(), 30, oob_score=True).fit(noise, y)
    assert roc_auc_score(y, model.oob_decision_function_[:, 1]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("kind", [SMOTE, RandomUnderSampler])
def test_recall_rises_and_the_out_of_bag_score_holds_on_new_rows(kind):
    rows = np.random.default_rng(0).normal(size=(14_000, 5))
    table, y = rows[:, :4], rows[:, 0] + rows[:, 1] + rows[:, 4] > 2.6
    plain, model = (
        forest(sampler, 40, min_samples_leaf=5, oob_score=True).fit(table[:4000], y[:4000])
        for sampler in (None, kind())
    )
    recalls = [recall_score(y[4000:], m.predict(table[4000:])) for m in (plain, model)]
    assert recalls[1] > recalls[0] + 0.15
    on_new_rows = roc_auc_score(y[4000:], model.predict_proba(table[4000:])[:, 1])
    out_of_bag = roc_auc_score(y[:4000], model.oob_decision_function_[:, 1])
    assert out_of_bag == pytest.approx(on_new_rows, abs=0.03)


def test_copies_raise_the_recall_of_fully_grown_trees_since_they_steer_the_bags():
    plain, model = (forest(sampler, 30, oob_score=True) for sampler in (None, RandomOverSampler()))
    missed = [m.fit(X, RARE).oob_class_error_curve_[-1, 1] for m in (plain, model)]
    assert missed[1] < missed[0] - 0.05
    draws = np.bincount(RARE[np.concatenate(model.estimators_samples_)])
    assert_allclose(
        draws / np.bincount(RARE) / 30, [0.625 * 1000 / (2 * np.sum(~RARE)), 1.25], rtol=0.05
    )


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("kind", KINDS)
def test_every_device_grows_the_same_forest(device, kind):
    table, y = X[:200].copy(), np.digitize(X[:200, 0], [0.5, 1.2])
    table[:, 1], table[::7, 2] = table[:, 1].round(), np.nan
    options = {"max_depth": 3, "categorical_features": [1], "oob_score": True}
    arguments = y, np.arange(200) % 5, GROUPS[:200]
    expected = forest(kind(), 3, **options).fit(table, *arguments)
    rows = table if device == "cpu" else to_device(table, "cuda:0")
    found = forest(kind(), 3, device, **options).fit(rows, *arguments)
    assert_array_equal(found.predict_proba(table), expected.predict_proba(table))
    assert_array_equal(found.oob_decision_function_, expected.oob_decision_function_)


@given(st.sampled_from([1, 33, 1025]), st.sampled_from([1, 33, 1025]), st.integers(0, 99))
def test_the_kernels_equal_their_twins(cuda_backend, n_rows, n_synthetic, seed):
    draw = np.random.default_rng(seed).integers
    keys, rates = draw(2**64, size=2, dtype="u8"), draw(2**32 + 1, size=(2, 3), dtype="u8")
    arrays = draw(3, size=(2, n_rows), dtype="u1"), draw(3, size=n_rows + n_synthetic, dtype="u2")
    arrays += (draw(n_rows, size=(2, n_synthetic), dtype="i4"),)

    def steps(backend):
        counts, labels, parents = map(backend.asarray, arrays)
        results = [backend.thin_bags(keys, bags, labels[:n_rows], rates) for bags in (counts, None)]
        results.append(backend.extend_bags(keys, counts, labels, parents, 30 * rates))
        return map(backend.to_host, results)

    for found, expected in zip(steps(cuda_backend), steps(get_backend("cpu")), strict=True):
        assert_array_equal(found, expected)


def test_a_synthetic_row_is_never_drawn_more_often_than_a_histogram_can_count():
    labels, parents = np.uint16([0] * 500 + [1] * 4), np.int32([[500, 500], [500, 501]])
    balance = Balance(np.array([500, 2]), np.array([500, 500]), np.uint64(0), labels, parents)
    counts = np.uint8([[1] * 501 + [0]])
    bags = balance.extend(get_backend("cpu"), np.uint64([0]), counts)
    assert bags[0, 500:].tolist() == [1, 0, MAX_SYNTHETIC_DRAWS, 0]


def test_thinning_never_empties_a_bag():
    model = forest(RandomUnderSampler(), 40).fit(X, np.arange(1000) == 0)
    assert min(map(len, model.estimators_samples_)) > 0
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_start_continues_the_forest_also_after_a_pickle(kind):
    model = forest(kind(), 2, warm_start=True).fit(X, RARE)
    model = pickle.loads(pickle.dumps(model)).set_params(n_estimators=4).fit(X, RARE)
    whole = forest(kind()).fit(X, RARE)
    assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
    assert_array_equal(*(np.concatenate(m.estimators_samples_) for m in (model, whole)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_samplers_own_seed_counts_and_it_stays_unfitted(kind):
    samplers = [kind(random_state=seed) for seed in (0, 1)]
    assert not np.array_equal(*(forest(s).fit(X, RARE).predict_proba(X) for s in samplers))
    assert not hasattr(samplers[0], "sampling_strategy_")


def test_new_rows_are_no_evidence_for_the_order_of_levels():
    table = np.c_[X, np.arange(1000) % 100]
    plain, resampled = (
        forest(sampler, max_depth=1, categorical_features=[4]).fit(table, RARE).trees_.columns
        for sampler in (None, SMOTE())
    )
    assert_array_equal(resampled.level_ranks, plain.level_ranks)


def test_distances_inside_a_forest_ignore_units():
    shares = [forest(SMOTE()).fit(T, RARE).predict_proba(T) for T in (X, X * [2**20, 1, 1, 1])]
    assert_array_equal(*shares)


def test_a_search_reaches_the_samplers_parameters_on_a_mixed_frame():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(shop=pd.Categorical(GROUPS % 7))
    model = ExtraTreesClassifier(3, sampler=SMOTE(), random_state=0, device="cpu")
    search = GridSearchCV(model, {"sampler__k_neighbors": [1, 9]}, cv=2, scoring="roc_auc")
    first, second = search.fit(frame, RARE).cv_results_["mean_test_score"]
    assert first != second and min(first, second) > 0.7


@pytest.mark.parametrize("kind", [RandomOverSampler, RandomUnderSampler])
def test_random_samplers_take_sparse_tables(kind):
    table = X * (X > 0)
    found = forest(kind()).fit(sparse.csc_array(table), RARE).predict_proba(table)
    assert_array_equal(found, forest(kind()).fit(table, RARE).predict_proba(table))


@pytest.mark.parametrize(
    ("sampler", "table", "message"),
    [
        ("smote", X, "sampler must be None or a sampler from gpuforest.sampling"),
        (SMOTE(k_neighbors=0), X, "k_neighbors"),
        (SMOTE(), sparse.csr_array(X), "sparse X"),
        (SMOTE(categorical_features=[1]), X, "on the forest alone"),
        (SMOTE(sampling_strategy={True: 2**31}), X, "real and synthetic rows"),
        (RandomOverSampler(), np.where(X > 3, np.inf, X), "inf"),
        (RandomUnderSampler(sampling_strategy={False: 0, True: 0}), X, "leaves no row"),
        (RandomUnderSampler(replacement=True), X, "bootstrap decides"),
    ],
)
def test_what_cannot_be_done_is_named(sampler, table, message):
    with pytest.raises(ValueError, match=message):
        forest(sampler).fit(table, RARE)
