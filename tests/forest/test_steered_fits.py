"""What weights do to a forest's scores, with every kind of bag."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.forest.common import assert_same_trees, classifier, regressor

X, TARGET = make_friedman1(3000, noise=1, random_state=0)
ROWS = np.random.default_rng(0).normal(size=(8000, 6))
TABLE, RARE = ROWS[:, :5], ROWS[:, 0] + ROWS[:, 5] > 1.8
BAGS = {
    "bootstrap": ({}, None),
    "groups": ({}, 5),
    "half": ({"max_samples": 0.5}, None),
    "no replacement": ({"bootstrap": False, "max_samples": 0.632}, None),
}


def groups_of(size, n_rows):
    return size and np.arange(n_rows) // size


def r2(forest, y, *arguments):
    return forest.fit(X[:1500], y, *arguments).score(X[1500:], TARGET[1500:])


def theirs(y, weights):
    """scikit-learn 1.9 draws rows by weight. Older ones do not, so its trees get the draws here."""
    rows = np.random.default_rng(0).choice(1500, (30, 1500), p=weights / weights.sum())
    trees = ensemble.RandomForestRegressor(1, bootstrap=False, random_state=0)
    predicted = np.mean([trees.fit(X[bag], y[bag]).predict(X[1500:]) for bag in rows], axis=0)
    return 1 - np.mean((predicted - TARGET[1500:]) ** 2) / TARGET[1500:].var()


@pytest.mark.parametrize("share", [0.2, 0.7])
def test_doubtful_rows_do_not_wreck_the_fit(share):
    random = np.random.default_rng(0)
    is_noise = random.random(1500) < share
    y = np.where(is_noise, random.normal(14, 30, 1500), TARGET[:1500])
    weights = np.where(is_noise, 0.01, 1)
    expected = theirs(y, weights)
    assert expected > 0.65
    for name, (options, size) in BAGS.items():
        found = r2(regressor("cpu", 30, **options), y, weights, groups_of(size, 1500))
        assert found > expected - 0.05, name


def test_inverse_variance_weights_help():
    random = np.random.default_rng(0)
    deviations = 0.5 * 40 ** random.random(1500)
    y, weights = TARGET[:1500] + random.normal(0, deviations), deviations**-2
    plain, weighted = (r2(regressor("cpu", 30), y, w) for w in (None, weights))
    assert weighted > max(plain + 0.05, theirs(y, weights) - 0.01)


def test_one_huge_weight_leaves_the_other_rows_their_say():
    weights = np.r_[1e9, np.ones(1499)]
    plain, weighted = (r2(regressor("cpu", 30), TARGET[:1500], w) for w in (None, weights))
    assert weighted > plain - 0.02


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("bags", ["bootstrap", "groups", "no replacement"])
def test_more_weight_raises_a_classes_recall_and_the_out_of_bag_auc_holds(bags):
    (options, size), recalls = BAGS[bags], []
    for weight in (1, 3, 10, 100):
        forest = classifier("cpu", 81, class_weight={1: weight}, oob_score=True, **options)
        forest.fit(TABLE[:2000], RARE[:2000], groups=groups_of(size, 2000))
        shares = forest.predict_proba(TABLE[2000:])[:, 1]
        recalls.append(recall_score(RARE[2000:], shares > 0.5))
        out_of_bag = roc_auc_score(RARE[:2000], forest.oob_decision_function_[:, 1])
        assert out_of_bag == pytest.approx(roc_auc_score(RARE[2000:], shares), abs=0.04)
    assert np.diff(recalls).min() > 0.05
    assert recalls[-1] > 0.75


@pytest.mark.parametrize("sampler", [None, SMOTE(), RandomOverSampler(), RandomUnderSampler()])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_class_weights_and_the_same_sample_weights_give_one_forest(sampler, bootstrap):
    frame = pd.DataFrame({"x": TABLE[:400, 0], "level": ROWS[:400, 5].round(1).astype(str)})
    y, class_weight = RARE[:400], {False: 0.3, True: 7}
    forest = classifier(sampler=sampler, bootstrap=bootstrap)
    by_row = forest.fit(frame, y, compute_sample_weight(class_weight, y))[:]
    assert_same_trees(forest.set_params(class_weight=class_weight).fit(frame, y), by_row)


@pytest.mark.parametrize("sampler", [None, SMOTE(), RandomOverSampler(), RandomUnderSampler()])
def test_doubtful_labels_hardly_count_with_any_sampler(sampler):
    y, is_flipped = TABLE[:, 0] > 1, np.arange(2000) % 5 < 2
    forest = classifier("cpu", 15, sampler=sampler, class_weight="balanced_subsample")
    forest.fit(TABLE[:2000], y[:2000] ^ is_flipped, np.where(is_flipped, 0.001, 1))
    assert np.mean(forest.predict(TABLE[:2000]) == y[:2000]) > 0.99
    assert is_flipped[np.concatenate(forest.estimators_samples_)].mean() < 0.01


def test_a_warm_start_steers_only_the_new_trees():
    y, weights = TARGET[:200], np.where(np.arange(200) < 100, 1, 1e-9)
    forest = regressor(warm_start=True).fit(X[:200], y, weights)
    forest.set_params(n_estimators=5).fit(X[:200], y, weights[::-1])
    assert [set(bag // 100) for bag in forest.estimators_samples_] == [{0}] * 3 + [{1}] * 2
    assert_same_trees(forest[3:], regressor("cpu", 5).fit(X[:200], y, weights[::-1])[3:])
