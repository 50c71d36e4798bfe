"""Merges and warm starts of batches that hold other levels or classes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

from gpuforest import ExtraTreesRegressor, merge
from gpuforest.inspection import oob_importance
from gpuforest.sampling import SMOTE, RandomUnderSampler
from tests.files.models import round_trip
from tests.forest.common import NORMAL, classifier, regressor

WORDS = np.array(["ash", "birch", "cedar", "elm", "fir", "oak", "pine", "yew"], object)


def shares_of(forest, X, classes):
    shares = pd.DataFrame(forest.predict_proba(X), columns=forest.classes_)
    return shares.reindex(columns=classes, fill_value=0).to_numpy()


def assert_mean_of_parts(merged, parts, X):
    if is_classifier(merged):
        found, each = merged.predict_proba(X), [shares_of(p, X, merged.classes_) for p in parts]
    else:
        found, each = merged.predict(X), [part.predict(X) for part in parts]
    assert_allclose(found, np.average(each, 0, list(map(len, parts))), atol=1e-12)


def random_batch(rng, n_rows=120):
    """Each column has a random subset of its levels, and some cells are missing."""

    def draw(values):
        cells = rng.choice(rng.choice(values, rng.integers(1, len(values))), n_rows)
        return pd.Series(cells).mask(
            rng.random(n_rows) < rng.choice([0, 0.2, 1], p=[0.4, 0.5, 0.1])
        )

    sizes = rng.permutation(list("SMLX"))[: rng.integers(2, 5)]
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "word": draw(WORDS),
            "code": draw(np.arange(7) * 1.5).astype("category"),
            "day": draw(np.arange("2024-01", "2024-07", dtype="M8[M]").astype("M8[s]")),
            "size": pd.Categorical(rng.choice(sizes, n_rows), sizes, ordered=True),
        }
    ).astype({"day": "category"})
    return X, rng.choice(rng.choice(list("abcde"), 3), n_rows)


@pytest.mark.filterwarnings("ignore:.*none of its fitted levels")
@pytest.mark.parametrize("seed", range(8))
def test_a_merged_forest_predicts_the_mean_of_its_parts(seed, tmp_path):
    rng = np.random.default_rng(seed)
    batches = [random_batch(rng) for _ in range(4)]
    forest = [classifier(max_depth=4), classifier(voting="hard", max_depth=3), regressor()][
        seed % 3
    ]
    parts = [
        clone(forest).set_params(n_estimators=n).fit(X, y if is_classifier(forest) else X["x"])
        for n, (X, y) in enumerate(batches[:3], 1)
    ]
    for merged in (merge(parts), merge([merge(parts[:2]), parts[2]])):
        for X, _ in batches:
            assert_mean_of_parts(merged, parts, X)
    assert_mean_of_parts(round_trip(merged, tmp_path), parts, X)


@pytest.mark.parametrize("start", [np.datetime64("2024-01-01", "us"), np.timedelta64(0, "us")])
@pytest.mark.parametrize("forest", [regressor(), ExtraTreesRegressor(3, random_state=0)])
def test_batches_whose_times_have_different_units_merge(forest, start, tmp_path):
    rng, batches = np.random.default_rng(0), []
    for unit in ("D", "us", "s", "ms"):
        times = pd.Series(start + rng.integers(0, 90, 80).astype(f"m8[{unit}]"))
        batches.append(pd.DataFrame({"x": rng.normal(size=80), "t": times.mask(times.index < 5)}))
    batches.append(batches[0].assign(t=None))
    parts = [clone(forest).fit(X, rng.normal(size=80)) for X in batches]
    for merged in round_trip(merge(parts), tmp_path), merge([merge(parts[:0:-1]), parts[0]]):
        for X in batches:
            assert_mean_of_parts(merged, parts, X)


def test_times_that_were_measured_from_different_offsets_are_refused():
    times = np.datetime64("2024-01-01", "ns") + np.arange(20)
    parts = [regressor().fit(pd.DataFrame({"t": times + n}), range(20)) for n in (0, 10**9)]
    with pytest.raises(ValueError, match=r"'t' was measured from different offsets.*microseconds"):
        merge(parts)


def test_a_level_that_a_tree_never_saw_goes_where_missing_values_go(device):
    words = np.r_[WORDS[:4], None][np.arange(100) % 5]
    first = regressor(device).fit(pd.DataFrame({"w": words}), np.array([1, 2, 4, 5, 3] * 20))
    second = regressor(device).fit(pd.DataFrame({"w": WORDS[3:].repeat(9)}), np.arange(45) // 9)
    X = pd.DataFrame({"w": WORDS.repeat(3000)})  # enough for the CPU's crowns
    merged = merge([first, second])
    assert merged[:3].predict(X[::3000]).tolist() == [1, 2, 4, 5, 3, 3, 3, 3]
    assert_mean_of_parts(merged, [first, second], X)
    assert_array_equal(merged.apply(X[::3000])[:, :3], first.apply(X[::3000]))


def test_spellings_that_every_part_reads_alike_are_one_level():
    tables = [["Oslo", "Rome"], ["OSLO", "Bern"], [7, 8], ["7", "Bern"]]
    parts = [
        regressor(categorical_features=[0]).fit([[v] for v in values] * 10, [n, -n] * 10)
        for n, values in enumerate(tables, 1)
    ]
    assert list(merge(parts[:2])._fitted.schema.encodings[0].numbers) == ["Bern", "Oslo", "Rome"]
    assert_mean_of_parts(merge(parts), parts, [["oslo"], ["OSLO"], ["Bern"], ["7"], [7], [8], [9]])


def test_rare_levels_merge_without_being_spelled_out(tmp_path):
    rng, names = np.random.default_rng(0), np.array([f"shop-{n}x" for n in range(400)])
    shops = [rng.integers(low, low + 250, 600) for low in (0, 150)]
    tables = [pd.DataFrame({"shop": names[numbers]}) for numbers in shops]
    parts = [regressor().fit(X, np.sin(numbers)) for X, numbers in zip(tables, shops, strict=True)]
    merged = round_trip(merge(parts), tmp_path)
    assert_mean_of_parts(merged, parts, pd.DataFrame({"shop": names}))
    levels, counts = merged._fitted.schema.encodings[0], [np.bincount(s, None, 400) for s in shops]
    assert set(levels.numbers) == set(names[np.max(counts, 0) >= 3])
    assert len(levels) == np.count_nonzero(np.max(counts, 0))


@pytest.mark.parametrize(
    ("first", "second", "united"),
    [
        ([1, 3], [2.0, 3.0], [1.0, 2.0, 3.0]),
        ([2**60, 2**60 + 1], [1.0, 2.0], [1, 2, 2**60, 2**60 + 1]),
        (["b", "long"], pd.Series(["a", "b"]), ["a", "b", "long"]),
        ([True, True], [False, False], [False, True]),
    ],
)
def test_the_classes_are_those_of_all_parts(first, second, united):
    parts = [classifier(bootstrap=False).fit([[0], [1]], y) for y in (first, second)]
    merged = merge(parts)
    assert merged.classes_.tolist() == united
    assert merged[:3].predict([[0], [1]]).tolist() == list(first)
    assert merged[3:].predict([[0], [1]]).tolist() == list(second)


def test_an_under_samplers_bags_outlast_new_classes(tmp_path):
    X, y = NORMAL[:100], np.where(NORMAL[:100, 0] > 1, 3, 1)
    first = classifier(sampler=RandomUnderSampler()).fit(X, y, np.arange(100) % 3 + 1)
    merged = round_trip(merge([first, classifier().fit(X, np.arange(100) % 3)]), tmp_path)
    for found, expected in zip(merged.estimators_samples_, first.estimators_samples_, strict=False):
        assert_array_equal(found, expected)


def test_constraints_must_still_have_a_meaning():
    X, y = NORMAL[:100, :1], (NORMAL[:100, 0] > 0).astype(int)
    parts = [classifier(monotonic_cst=[1]).fit(X, labels) for labels in (y, y + 1)]
    with pytest.raises(ValueError, match="Cannot merge these forests: .* needs two classes"):
        merge(parts)


BATCH = pd.DataFrame(
    {"x": NORMAL[:400, 0], "w": WORDS[np.arange(400) % 8], "v": list("pqrs") * 100}
)
EFFECTS = np.array([5, 0, 7, 2, 4, 1, 6, 3])[np.arange(400) % 8]


@pytest.mark.parametrize("forest", [regressor(), ExtraTreesRegressor(3, random_state=0)])
def test_a_warm_start_grows_the_trees_of_a_batch_that_lacks_levels(forest, device, tmp_path):
    later = BATCH["w"].isin(["birch", "elm", "pine", "yew"])
    X, y = BATCH[later].assign(v=None), EFFECTS[later]
    grown = clone(forest).set_params(device=device, warm_start=True).fit(BATCH, EFFECTS)
    new = round_trip(grown.set_params(n_estimators=6).fit(X, y), tmp_path)[3:]
    assert_array_equal(new.predict(X), y)
    assert_array_equal(new.predict(BATCH[~later]), new.predict(BATCH[~later].assign(w=None)))
    assert_array_equal(grown[:3].predict(BATCH), clone(forest).fit(BATCH, EFFECTS).predict(BATCH))
    if forest.bootstrap:
        assert oob_importance(new, X, y).importances_mean.argmax() == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": "balanced_subsample"},
        {"class_weight": {n: n + 1 for n in range(8)}},
        {"sampler": SMOTE()},
        {"feature_combinations": 2, "max_features": 30},
    ],
)
def test_a_warm_start_takes_a_batch_that_lacks_classes(options):
    later = np.isin(EFFECTS, [1, 4, 6]) & (np.arange(400) % 24 != 4)
    forest = (
        classifier(warm_start=True, max_features=None).set_params(**options).fit(BATCH, EFFECTS)
    )
    new = forest.set_params(n_estimators=9).fit(BATCH[later], EFFECTS[later])[3:]
    assert forest.classes_.tolist() == list(range(8))
    assert new.score(BATCH[later], EFFECTS[later]) == 1
    assert np.flatnonzero(new.predict_proba(BATCH).any(axis=0)).tolist() == [1, 4, 6]


def test_a_warm_start_takes_a_batch_without_any_level():
    forest = regressor(warm_start=True).fit(BATCH, BATCH["x"])
    forest.set_params(n_estimators=4).fit(BATCH.assign(w=None, v=None), BATCH["x"])
    assert forest[3].feature_importances_.tolist() == [1, 0, 0]


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_each_of_several_outputs_gains_and_keeps_its_classes(voting, tmp_path):
    Y, is_low = np.c_[EFFECTS, EFFECTS % 4], EFFECTS < 3
    forest = classifier(max_depth=2, voting=voting)
    parts = [clone(forest).fit(BATCH[rows], Y[rows]) for rows in (is_low, EFFECTS % 2 == 1)]
    merged = round_trip(merge(parts), tmp_path)
    assert [own.tolist() for own in merged.classes_] == [[0, 1, 2, 3, 5, 7], [0, 1, 2, 3]]
    for output, found in enumerate(merged.predict_proba(BATCH)):
        expected = np.zeros((400, 8))
        for part in parts:
            expected[:, part.classes_[output]] += part.predict_proba(BATCH)[output] / 2
        assert_allclose(found, expected[:, merged.classes_[output]])
    merged.set_params(warm_start=True, n_estimators=9, max_depth=None, max_features=None)
    assert_array_equal(merged.fit(BATCH[is_low], Y[is_low])[6:].predict(BATCH[is_low]), Y[is_low])
    with pytest.raises(ValueError, match="they have 2 and 1 outputs"):
        merge([merged, forest.fit(BATCH, EFFECTS)])
