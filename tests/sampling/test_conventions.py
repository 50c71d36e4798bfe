"""imbalanced-learn's names, tags and ensembles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.utils import get_tags

from gpuforest._tables import to_device, to_host
from gpuforest.sampling import ADASYN, BorderlineSMOTE, RandomOverSampler
from tests.forest.common import classifier
from tests.sampling.test_kinds import COPYING, INTERPOLATING, ROWS, B, make, parents_of

RARE = B[:, 0] + B[:, 1] > 1.8
NEW_KINDS = [(BorderlineSMOTE, {"kind": "borderline-2"}), (RandomOverSampler, {"shrinkage": 1})]


def test_adasyn_takes_its_neighbours_by_either_name():
    by_n, by_k, plain = (
        make(ADASYN, **options).fit_resample(B, RARE)[0]
        for options in ({"n_neighbors": 3}, {"k_neighbors": 3}, {})
    )
    assert np.array_equal(by_n, by_k) and not np.array_equal(by_n, plain)


def test_borderline_2_goes_less_than_half_way_to_near_rows_of_other_classes():
    sampler = make(BorderlineSMOTE, kind="borderline-2", k_neighbors=3)
    parents = parents_of(sampler, B, RARE)
    assert_array_equal(parents.firsts, parents_of(make(BorderlineSMOTE), B, RARE).firsts)
    nearest = cdist(B[parents.firsts], B).argsort(axis=1)[:, 1:4]
    assert_allclose((nearest == parents.seconds[:, None]).mean(axis=0), 1 / 3, atol=0.06)
    assert (nearest == parents.seconds[:, None]).any(axis=1).all()
    steps, is_own = parents.steps / 2**32, RARE[parents.seconds]
    assert steps[~is_own].max() < 0.5
    assert_allclose([steps[is_own].mean(), steps[~is_own].mean()], [1 / 2, 1 / 8], rtol=0.15)
    rows, labels = sampler.fit_resample(B, RARE)
    firsts, seconds = B[parents.firsts], B[parents.seconds]
    assert_allclose(rows[1000:], firsts + steps[:, None] * (seconds - firsts), atol=1e-12)
    assert labels[1000:].all()


def test_borderline_2_takes_levels_from_the_class_itself():
    X = pd.DataFrame(B).assign(shop=np.where(RARE, "north", "south")).rename(columns=str)
    rows, _ = make(BorderlineSMOTE, kind="borderline-2").fit_resample(X, RARE)
    assert set(rows["shop"][1000:]) == {"north"}


def test_shrinkage_adds_independent_normal_noise_of_the_stated_size():
    X, y = B * [1, 10, 100, 1, 1], np.repeat([0, 1, 2], [900, 50, 50])
    sampler = make(RandomOverSampler, sampling_strategy={1: 9000, 2: 60}, shrinkage={1: 2, 2: 0})
    rows, labels = sampler.fit_resample(X, y)
    noise = rows - X[sampler.sample_indices_]
    assert not noise[:1000].any() and not noise[labels == 2].any()
    standard = noise[1000:9950] / (2 * (4 / 7000) ** (1 / 9) * X[y == 1].std(axis=0))
    assert_allclose(np.cov(standard.T), np.eye(5), atol=0.05)
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("dtype", "offset"), [("u1", 0), ("i1", -128), ("i8", 2**63 - 200), ("u8", 2**64 - 200)]
)
def test_noisy_integers_stay_exact_and_in_their_range(dtype, offset):
    X = np.array([[offset + row % 100] for row in range(1000)], dtype)
    sampler = make(RandomOverSampler, shrinkage=1)
    rows, _ = sampler.fit_resample(X, ROWS < 100)
    small, _ = sampler.fit_resample(ROWS[:, None] % 100.0, ROWS < 100)
    assert rows.dtype == dtype
    assert [value - offset for value in rows[:, 0].tolist()] == small.round().clip(0, 99)[
        :, 0
    ].tolist()


def test_noise_moves_a_frames_numbers_and_times_and_nothing_else():
    X = pd.DataFrame(
        {
            "amount": np.where(ROWS % 9, B[:, 0], np.nan),
            "items": pd.Series(ROWS % 50, dtype="UInt8").mask(ROWS % 7 == 0),
            "day": np.datetime64("2024-01-01") + np.timedelta64(1, "D") * ROWS,
            "shop": np.where(ROWS % 3, "north", "south"),
            "paid": ROWS % 2 == 0,
        }
    )
    sampler = make(RandomOverSampler, shrinkage=1)
    rows, _ = sampler.fit_resample(X, RARE)
    copies = X.iloc[sampler.sample_indices_].reset_index(drop=True)
    assert rows.dtypes.equals(X.dtypes) and rows.isna().equals(copies.isna())
    assert rows[:1000].equals(X) and rows["items"].max() == 49
    assert (rows != copies)[1000:].mean().round().tolist() == [1, 1, 1, 0, 0]
    plain, _ = sampler.fit_resample(np.c_[X["amount"], B[:, 1:]], RARE)
    assert_array_equal(rows["amount"], plain[:, 0])


@pytest.mark.parametrize(("kind", "options"), NEW_KINDS)
def test_rows_and_forests_are_the_same_on_every_device(device, kind, options):
    X, y = B[:200].astype(np.float32), RARE[:200]
    given = X if device == "cpu" else to_device(X, "cuda:0")
    rows, _ = make(kind, device, **options).fit_resample(given, y)
    assert type(rows) is type(given)
    assert_array_equal(to_host(rows), make(kind, **options).fit_resample(X, y)[0])
    found, expected, plain = (
        classifier(where, sampler=sampler).fit(X, y).predict_proba(B)
        for where, sampler in [(device, kind(**options)), ("cpu", kind(**options)), ("cpu", kind())]
    )
    assert np.array_equal(found, expected) and not np.array_equal(found, plain)


def test_a_new_row_takes_no_weight_from_a_parent_of_another_class():
    sampler = BorderlineSMOTE(kind="borderline-2")
    forest = classifier(sampler=sampler, class_weight={True: 3}, bootstrap=False, max_depth=1)
    assert_allclose(forest.fit(B, RARE)[0].tree_.value[0, 0], [1 / 4, 3 / 4], atol=0.01)


@pytest.mark.filterwarnings("ignore:No row of class")
@pytest.mark.parametrize(("kind", "options"), NEW_KINDS)
def test_out_of_bag_scores_of_noise_stay_near_chance(kind, options):
    y = ROWS % 5 == 0
    forest = classifier("cpu", 40, sampler=kind(**options), oob_score=True).fit(B, y)
    assert roc_auc_score(y, forest.oob_decision_function_[:, 1]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (ADASYN, {"n_neighbors": 0}, "n_neighbors must be"),
        (ADASYN, {"n_neighbors": 3, "k_neighbors": 4}, "only one"),
        (BorderlineSMOTE, {"kind": "borderline-3"}, "kind must be"),
        (BorderlineSMOTE, {"kind": "borderline-2", "k_neighbors": 1024}, "k_neighbors must be"),
        (RandomOverSampler, {"shrinkage": -1}, "shrinkage must be"),
        (RandomOverSampler, {"shrinkage": {True: np.nan}}, "shrinkage must be"),
        (RandomOverSampler, {"shrinkage": {False: 1}}, "no factor for class True"),
    ],
)
def test_bad_parameters_are_refused_by_name(kind, options, message):
    with pytest.raises(ValueError, match=message):
        make(kind, **options).fit_resample(B, RARE)


def test_noise_needs_a_dense_table():
    sampler = make(RandomOverSampler, shrinkage=1)
    assert get_tags(RandomOverSampler()).input_tags.sparse > get_tags(sampler).input_tags.sparse
    with pytest.raises(TypeError, match="sparse"):
        sampler.fit_resample(sparse.csr_array(B), RARE)
    with pytest.raises(ValueError, match="sparse"):
        classifier(sampler=sampler).fit(sparse.csr_array(B), RARE)


@pytest.mark.parametrize("kind", [*INTERPOLATING, *COPYING])
def test_imbalanced_learn_knows_a_sampler_and_bags_with_it(kind):
    imblearn = pytest.importorskip("imblearn")
    sampler, tags = make(kind), get_tags(make(kind))
    assert imblearn.base.is_sampler(sampler) and tags.input_tags.dataframe
    sampler.fit_resample(B, RARE)
    assert tags.sampler_tags.sample_indices == hasattr(sampler, "sample_indices_")

    model = imblearn.ensemble.BalancedBaggingClassifier(sampler=sampler, random_state=0)
    model.fit(B[:500], RARE[:500])
    assert_allclose(model.estimators_[0][-1].tree_.value[0, 0], [0.5, 0.5])
    assert recall_score(RARE[500:], model.predict(B[500:])) > 0.6
