"""Inputs that have broken other forests, on every device."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, column, regressor

HUNDRED = np.arange(100)


def test_a_long_tail_keeps_its_resolution(device):
    x = np.random.default_rng(0).lognormal(0, 2, 20_000)
    assert regressor(device, **ONE_TREE).fit(column(x), x).score(column(x), x) >= 0.99


def test_three_rows_in_a_million_are_found(device):
    x = np.zeros(1_000_000)
    x[[11, 500_003, 999_998]] = 1
    tree = classifier(device, **ONE_TREE).fit(column(x), x.astype(int))
    assert tree.predict_proba(column([0.0, 1.0])).tolist() == [[1, 0], [0, 1]]


def test_a_node_draws_columns_until_one_can_split_it(device):
    X = np.zeros((200, 100))
    X[:, 57] = np.arange(200)
    y = X[:, 57] >= 100
    forest = classifier(device, 10, max_features=1, bootstrap=False).fit(X, y)
    assert_array_equal(forest.predict_proba(X), np.c_[~y, y])
    assert_array_equal(forest.feature_importances_, np.arange(100) == 57)


def test_depth_has_no_cap(device):
    X, y = column(np.arange(200)), np.arange(200) % 2
    tree = classifier(device, **ONE_TREE).fit(X, y)
    assert_array_equal(tree.predict(X), y)
    assert tree.get_depth() > 64
    assert_array_equal(pickle.loads(pickle.dumps(tree)).predict(X), y)


def test_a_split_without_gain_is_taken(device):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert classifier(device, **ONE_TREE).fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize(
    "offset",
    [1.7e9, 2**60, np.datetime64("2024-01-01", "ns"), np.timedelta64(2**60, "ns")],
    ids=["float64", "int64", "datetime64", "timedelta64"],
)
def test_values_that_float32_would_merge_are_split(device, offset):
    X, y = column(offset + HUNDRED), HUNDRED >= 50
    assert_array_equal(classifier(device, **ONE_TREE).fit(X, y).predict(X), y)


def test_the_unit_of_x_does_not_matter(device):
    tiny = NORMAL * 2.0**-40
    forest = classifier(device, 15).fit(tiny, LABELS)
    expected = classifier(device, 15).fit(NORMAL, LABELS).predict_proba(NORMAL)
    assert_array_equal(forest.predict_proba(tiny), expected)
    assert classifier(device, **ONE_TREE).fit(tiny, LABELS).score(tiny, LABELS) == 1


@pytest.mark.parametrize("y", [HUNDRED * 1e-12, 1e9 + HUNDRED / 100], ids=["tiny", "offset"])
def test_the_unit_and_offset_of_y_do_not_matter(device, y):
    tree = regressor(device, **ONE_TREE).fit(column(HUNDRED), y)
    assert tree.get_n_leaves() == 100
    assert_array_equal(tree.predict(column(HUNDRED)), y)


def test_the_threshold_is_the_midpoint_and_equal_goes_left(device):
    tree = classifier(device, **ONE_TREE).fit(column([1.0, 3.0]), [0, 1])
    assert tree.predict(column([2.0, 2 + 2**-22])).tolist() == [0, 1]


def test_adjacent_floats_are_split(device):
    X = column([1.0, np.nextafter(1.0, 2)])
    assert classifier(device, **ONE_TREE).fit(X, [0, 1]).predict(X).tolist() == [0, 1]


@pytest.mark.parametrize(
    "y",
    [np.repeat([-7, 3, 10**12], 30), np.repeat(["b", "a", "c"], 30), np.arange(90) >= 45],
    ids=["integers", "strings", "booleans"],
)
def test_labels_come_back_as_given(device, y):
    X = column(np.arange(90))
    tree = classifier(device, **ONE_TREE).fit(X, y)
    assert_array_equal(tree.predict(X), y, strict=True)
    assert_array_equal(tree.classes_, np.unique(y), strict=True)


def test_one_class_is_always_predicted(device):
    forest = classifier(device).fit(NORMAL, np.full(1000, 4))
    assert_array_equal(forest.predict(NORMAL), np.full(1000, 4))
    assert_array_equal(forest.predict_proba(NORMAL), np.ones((1000, 1)), strict=True)
    assert_array_equal(forest.feature_importances_, np.zeros(5), strict=True)
    assert (forest.get_depth(), forest.get_n_leaves(), len(forest)) == (0, 3, 3)


def test_two_thousand_classes_are_learnt_but_fractions_are_refused(device):
    y = np.arange(4000) // 2
    X = np.c_[y // 50, y % 50]
    tree = classifier(device, **ONE_TREE).fit(X, y)
    assert_array_equal(tree.predict(X), y)
    with pytest.raises(ValueError, match="continuous"):
        tree.fit(X, y + 0.5)


def test_a_tied_vote_goes_to_the_first_class(device):
    X = column(np.zeros(4))
    tree = classifier(device, **ONE_TREE).fit(X, ["z", "a", "z", "a"])
    assert tree.predict_proba(X).tolist() == [[0.5, 0.5]] * 4
    assert tree.predict(X).tolist() == ["a"] * 4


@pytest.mark.parametrize(
    "store",
    [
        pytest.param(np.asfortranarray, id="fortran"),
        pytest.param(lambda A: A.repeat(2, axis=1)[:, ::2], id="strided"),
        pytest.param(lambda A: A[::-1].copy()[::-1], id="reversed"),
        pytest.param(lambda A: np.broadcast_to(A, A.shape), id="read-only"),
        pytest.param(lambda A: A.astype("f2"), id="float16"),
        pytest.param(lambda A: A.astype("i1"), id="int8"),
        pytest.param(lambda A: A.astype(">f8"), id="big-endian"),
        pytest.param(lambda A: A.tolist(), id="lists"),
        pytest.param(lambda A: pd.DataFrame(A).astype("Int64"), id="Int64"),
    ],
)
def test_storage_does_not_matter(device, store):
    A = np.random.default_rng(0).integers(0, 100, (300, 6)).astype(np.float64)
    y = A[:, 0] > A[:, 1]
    expected = classifier().fit(A, y).predict_proba(A)
    assert_array_equal(classifier(device).fit(store(A), y).predict_proba(store(A)), expected)


@pytest.mark.parametrize(("first_true", "expected"), [(30, True), (70, False)])
def test_nan_unseen_in_training_follows_the_larger_child(device, first_true, expected):
    tree = classifier(device, **ONE_TREE).fit(column(HUNDRED), first_true <= HUNDRED)
    assert tree.predict([[np.nan]]).tolist() == [expected]


@pytest.mark.parametrize(
    "X",
    [
        column([1, 2, np.nan, np.nan]),
        [[1], [2], [None], [None]],
        pd.DataFrame({"a": pd.array([1, 2, None, None], "Int64")}),
        column(np.array(["2024-01-01", "2024-01-02", "NaT", "NaT"], "M8[D]")),
    ],
    ids=["NaN", "None", "NA", "NaT"],
)
def test_missing_is_something_to_split_on(device, X):
    tree = classifier(device, **ONE_TREE).fit(X, [0, 0, 1, 1])
    assert tree.predict(X).tolist() == [0, 0, 1, 1]
    assert tree.trees_.threshold.tolist() == [np.inf]


@pytest.mark.parametrize(("wrap", "name"), [(lambda X: X, "'d'"), (pd.DataFrame.to_numpy, "3")])
def test_infinity_is_refused_by_its_column(device, wrap, name):
    frame = pd.DataFrame(NORMAL, columns=list("abcde"), copy=True)
    forest = classifier(device, max_depth=2).fit(wrap(frame), LABELS)
    expected = forest.predict_proba(wrap(frame[:500]))
    frame.loc[700, "d"] = -np.inf
    for call in (forest.predict, lambda X: forest.fit(X, ~LABELS)):
        with pytest.raises(ValueError, match=f"infinity in column {name}"):
            call(wrap(frame))
    assert_array_equal(forest.predict_proba(wrap(frame[:500])), expected)
