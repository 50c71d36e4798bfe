"""What holds for both exports: the runtimes give the model's own answers, or there is an error."""

import pickle
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from gpuforest import AdaBoostClassifier, from_sklearn, load, merge
from gpuforest._core.constants import MISSING_CODE
from tests.export.runtimes import (
    as_inputs,
    assert_same_in_both,
    assert_same_in_onnx,
    assert_same_in_treelite,
    open_session,
    treelite,
)
from tests.files.models import every_column, round_trip
from tests.files.test_format_1 import FOLDER, problem
from tests.forest.common import ESTIMATORS, LABELS, NORMAL, ONE_TREE, classifier, regressor

EXPORTS = ["to_onnx", "to_treelite"]
WORDS = np.array([f"{a}{b}{c}" for a in "bdfgkpé漢" for b in "aeiou" for c in "lmnrstvz"], object)
START = np.datetime64("2024-01-01T00:00:00", "s")

# Each makes a column from integers below 300, and another value from each other integer.
COLUMNS = {
    "float": lambda k: k / 10 - 7,
    "float32": lambda k: np.float32(np.exp(k / 9)),
    "integer": lambda k: pd.array(k * 10**13, "Int64"),
    "wide": lambda k: pd.array(2**60 + k * 2**25, "Int64"),
    "flag": lambda k: pd.array(k % 2 > 0, "boolean"),
    "few words": lambda k: WORDS[k % 4 + k // 298 * 4],
    "many words": lambda k: WORDS[k],
    "codes": lambda k: pd.Categorical(k * 7),
    "fractions": lambda k: pd.Categorical(k % 20 / 10),
    "mixed": lambda k: pd.Categorical(np.where(k % 2, WORDS[k], k.astype(object))),
    "ordered": lambda k: pd.Categorical(WORDS[k % 30], WORDS[29::-1], ordered=True),
    "day": lambda k: START + k.astype("m8[D]"),
    "day level": lambda k: pd.Categorical(START + k.astype("m8[D]")),
    "second": lambda k: pd.to_datetime(START + (k * 32).astype("m8[s]"), utc=True),
    "millisecond": lambda k: START + k.astype("m8[ms]"),
    "microsecond": lambda k: START + k.astype("m8[us]"),
    "nanosecond": lambda k: START + (k * 10**15 + np.int64(10**13 * np.sqrt(k))).astype("m8[ns]"),
    "duration": lambda k: (k - 100).astype("m8[ms]"),
    "empty": lambda k: np.full(len(k), np.nan),
}
MODELS = [*ESTIMATORS, AdaBoostClassifier]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that small models have several operators, and small tables several blocks."""
    monkeypatch.setattr("gpuforest._io.export.onnx.GROUP_LEAVES", 200)
    monkeypatch.setattr("gpuforest._io.export.onnx.BLOCK_CELLS", 2000)


@settings(max_examples=80)
@given(
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4, unique=True),
    kind=st.sampled_from(MODELS),
    n_classes=st.sampled_from([2, 3, 40]),
    n_outputs=st.sampled_from([1, 1, 3]),
    leaf_size=st.sampled_from([1, 3, 400]),
    is_hard=st.booleans(),
    missing=st.sampled_from([0, 0.2]),
    seed=st.integers(0, 2**16),
)
def test_any_table_gets_the_models_answers(
    names, kind, n_classes, n_outputs, leaf_size, is_hard, missing, seed
):
    """The last rows hold values between the fitted ones, unseen levels and missing cells."""
    rng, n_fitted = np.random.default_rng(seed), 500
    integers = rng.integers(0, 300, (len(names), 700))
    integers[:, :n_fitted] = integers[:, :n_fitted] // 10 * 10 + rng.integers(0, 5, n_fitted)
    X = pd.DataFrame({name: COLUMNS[name](k) for name, k in zip(names, integers, strict=True)})
    X = X.mask(rng.random(X.shape) < np.where(X.index < n_fitted, missing, 0.1)[:, None])
    y = (integers.sum(axis=0) // 7 + rng.integers(0, 2, 700)) % n_classes
    model = kind(n_estimators=6, min_samples_leaf=leaf_size, random_state=seed, device="cpu")
    if kind is AdaBoostClassifier:
        model.set_params(max_depth=3, min_samples_leaf=1)
        y[::3] = 0  # so that even one leaf is better than chance
    elif n_outputs > 1:
        y = np.column_stack([y, y % 2, integers[0] % 5])
    if is_hard and "voting" in model.get_params():
        model.set_params(voting="hard")
    with warnings.catch_warnings(action="ignore"):  # of columns that look like identifiers
        model.fit(X[:n_fitted], (y if is_classifier(model) else y / 3)[:n_fitted])
        assert_same_in_both(model, X)


@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column_sends_every_value_the_same_way(name):
    k = np.arange(300)
    X = pd.DataFrame({name: COLUMNS[name](k)})
    fitted = np.repeat(k[::2], np.where(k[::2] % 3, 3, 1))  # a third are rare
    assert_same_in_both(regressor(n_estimators=4).fit(X.iloc[fitted], np.sin(fitted)), X)


@pytest.mark.parametrize("voting", ["soft", "hard", None])
def test_several_outputs_may_have_different_classes(voting):
    Y = np.column_stack([LABELS, np.arange(1000) % 4, np.ones(1000, int)])
    if voting is None:
        model = regressor(n_estimators=3).fit(NORMAL, Y)
    else:
        model = classifier(n_estimators=3, min_samples_leaf=3, voting=voting)
        model.fit(NORMAL, np.array(["a", "b", "cc", "d"])[Y])
    assert_same_in_both(model, -NORMAL)


def test_a_level_that_a_tree_never_saw_goes_with_its_missing_values():
    """As in a merge of forests that saw different levels."""
    k = np.arange(1000) % 12
    X = pd.DataFrame({"word": np.where(k, WORDS[k], None), "x": NORMAL[:, 0]})
    forest = regressor(n_estimators=8).fit(X, k % 5 + NORMAL[:, 1])
    ranks = forest.trees_.columns.level_ranks
    ranks[np.random.default_rng(0).random(ranks.shape) < 0.3] = MISSING_CODE
    ranks[0] = MISSING_CODE
    expected = np.zeros(1000)
    for tree, own in zip(forest, ranks, strict=True):
        levels = np.nan_to_num(forest.encode(X)[:, 0]).astype(int)
        expected += tree.predict(X.assign(word=X["word"].mask(own[levels] == MISSING_CODE)))
    session = open_session(forest.to_onnx())
    assert_allclose(session.run(None, as_inputs(session, X))[0], expected / 8)
    found = treelite.gtil.predict(forest.to_treelite(), forest.encode(X))
    assert_allclose(found.ravel(), expected / 8)


def test_a_merge_of_batches_with_other_levels_and_classes_is_exported():
    k = np.repeat(np.arange(300), np.where(np.arange(300) % 3, 3, 1))  # a third are rare
    X, y = pd.DataFrame({"word": WORDS[k], "x": NORMAL[: len(k), 0]}), k % 3 + k // 200
    merged = merge(classifier(n_estimators=3).fit(X[rows], y[rows]) for rows in (k < 160, k > 140))
    assert merged._fitted.schema.encodings[0].rare
    assert_same_in_both(merged, X)


def test_a_forest_from_a_gpu_is_exported(device):
    X = pd.DataFrame({"word": WORDS[np.arange(200) % 9], "number": NORMAL[:200, 0]})
    assert_same_in_both(classifier(n_estimators=3, device=device).fit(X, LABELS[:200]), X)


def test_classes_that_differ_in_the_last_bit_keep_their_order():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 3)), rng.integers(0, 3, 3000)
    forest = classifier(n_estimators=6, min_samples_leaf=2).fit(X[:300], y[:300])
    best = np.sort(forest.predict_proba(X))[:, -2:]
    assert ((np.diff(best) > 0) & (np.diff(best) < 1e-15)).any()
    assert_same_in_onnx(forest, X, n_threads=2)
    assert_same_in_treelite(forest, X)


@pytest.mark.parametrize(
    "model", [classifier(n_estimators=20), regressor(n_estimators=20)], ids=["classes", "means"]
)
def test_trees_without_a_split_may_lie_among_others(model):
    X, y = NORMAL[:4], [0, 0, 0, 1]
    assert 0 < sum(tree.get_depth() == 0 for tree in model.fit(X, y)) < 20
    assert_same_in_both(model, NORMAL)


@pytest.mark.parametrize("kind", [ESTIMATORS[0], AdaBoostClassifier])
def test_one_class_has_probability_one(kind):
    assert_same_in_both(kind(n_estimators=2, device="cpu").fit(NORMAL, np.full(1000, 4)), NORMAL)


def test_a_tree_may_be_very_deep():
    x = np.arange(600.0)[:, None]
    tree = classifier(**ONE_TREE).fit(x, np.arange(600) % 2)
    assert tree.get_depth() == 599
    assert_same_in_both(tree, x)


def test_loaded_sliced_merged_and_imported_forests_are_exported(tmp_path):
    X, y = every_column()
    X = X.drop(columns=["mixed", "wide", "instant", "far apart", "decimal"])
    forest, other = (regressor(n_estimators=4).fit(X, target) for target in (y, -y))
    for model in round_trip(forest, tmp_path), forest[1], forest[::-2], merge([forest, other]):
        assert_same_in_both(model, X)
    theirs = ensemble.RandomForestClassifier(3, max_depth=4, random_state=0).fit(NORMAL, LABELS)
    assert_same_in_both(from_sklearn(theirs, "cpu"), NORMAL)
    boosted = AdaBoostClassifier(n_estimators=9, device="cpu").fit(NORMAL, LABELS)
    assert_same_in_both(boosted[2:5], NORMAL)
    assert_same_in_treelite(load(FOLDER / "classifier.forest"), problem("classifier")[0])


def test_rare_levels_are_matched_but_not_spelled_also_after_a_save(tmp_path):
    names = np.array([f"person{k:03}@example.org" for k in range(200)], object)
    k = np.repeat(np.arange(200), np.where(np.arange(200) < 100, 5, 2))
    X = pd.DataFrame({"name": names[k]})
    forest = regressor(**ONE_TREE).fit(X, k % 7)
    assert (forest.predict(X) == k % 7).all()
    for model in forest, round_trip(forest, tmp_path), pickle.loads(pickle.dumps(forest)):
        assert_same_in_onnx(model, pd.DataFrame({"name": [*names, "someone else", None]}))
        assert b"person1" not in model.to_onnx().SerializeToString()


@pytest.mark.parametrize("export", EXPORTS)
def test_oblique_and_unfitted_forests_are_refused(export):
    with pytest.raises(NotFittedError):
        getattr(classifier(), export)()
    with pytest.raises(ValueError, match="Oblique.*feature_combinations=1"):
        getattr(classifier(n_estimators=2, feature_combinations=2).fit(NORMAL, LABELS), export)()


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("n_classes", [2, 100])
def test_an_array_of_integers_that_float64_joins_is_refused(export, n_classes):
    X = np.column_stack([np.zeros(100, int), 2**60 + np.arange(100)])
    tree = regressor(**ONE_TREE).fit(X, np.arange(100) * n_classes // 100)
    with pytest.raises(ValueError, match="float64.*column 1. Subtract"):
        getattr(tree, export)()


def test_an_array_of_large_integers_that_lie_apart_is_exported():
    X = np.random.default_rng(0).integers(-(2**63), 2**63, (1000, 2))
    assert_same_in_both(classifier(n_estimators=3).fit(X[:500], LABELS[:500]), X)


@pytest.mark.parametrize("name", ["wide", "instant", "far apart", "decimal"])
def test_a_column_that_is_too_fine_for_float64_goes_only_to_treelite(name):
    X, y = every_column()
    forest = regressor(n_estimators=3).fit(X[[name]], y)
    with pytest.raises(ValueError, match=f"float64.*column '{name}'"):
        forest.to_onnx()
    assert_same_in_treelite(forest, X[[name]])


def test_one_split_amid_nanoseconds_is_refused():
    X = pd.DataFrame({"time": START + np.arange(100).astype("m8[ns]")})
    with pytest.raises(ValueError, match="round times to microseconds"):
        classifier(**ONE_TREE).fit(X, X.index >= 50).to_onnx()


def test_a_split_within_nanoseconds_of_the_middle_time_is_refused():
    k = np.arange(0, 300, 2)
    X = pd.DataFrame({"time": START + (k * (10**15 + 7)).astype("m8[ns]")})
    forest = regressor(n_estimators=20).fit(X, np.sin(k))
    assert np.abs(forest.trees_.threshold).min() < 128
    with pytest.raises(ValueError, match="round times to microseconds"):
        forest.to_onnx()


def test_small_integers_beside_huge_ones_stay_apart():
    x = np.array([1, 2, 3, *(2**62 + 2**40 * k for k in range(6))])
    X = pd.DataFrame({"x": x, "float": 0.5})
    tree = regressor(**ONE_TREE).fit(X, np.arange(9))
    assert tree._fitted.schema.encodings[0].anchors
    assert_same_in_both(tree, X)


@pytest.mark.parametrize("package", ["onnx", "treelite"])
def test_a_missing_package_names_its_extra(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"gpuforest\[{package}\]"):
        getattr(classifier(n_estimators=1).fit(NORMAL, LABELS), f"to_{package}")()
