"""The graph's inputs, outputs and size."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.export.runtimes import as_inputs, assert_same_in_onnx, open_session
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, regressor

TOWNS = np.array(["Oslo", "Lima", "Pune", None] * 25, object)


def signature(model):
    session = open_session(model.to_onnx())
    return [(v.name, v.type[7:-1], v.shape) for v in session.get_inputs() + session.get_outputs()]


@pytest.mark.parametrize("X", [NORMAL, pd.DataFrame(NORMAL.round(), columns=list("abcde"))])
def test_a_table_of_numbers_is_one_input(X):
    forest = regressor(n_estimators=2, categorical_features=[1]).fit(np.round(X), LABELS)
    assert signature(forest) == [("X", "double", ["n", 5]), ("prediction", "double", ["n"])]


def test_any_other_table_has_an_input_for_each_column():
    X = pd.DataFrame({"town": TOWNS, "age": range(100), "day": pd.date_range("2024", periods=100)})
    assert signature(classifier(n_estimators=2).fit(X, TOWNS.astype(str))) == [
        ("town", "string", ["n", 1]),
        ("age", "double", ["n", 1]),
        ("day", "double", ["n", 1]),
        ("label", "string", ["n"]),
        ("probabilities", "double", ["n", 4]),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["label", "label_", "", "_0"], ["label__", "label_", "_", "_0"]),
        (["X", "größe", "a b/c", "n"], ["X", "größe", "a b/c", "n"]),
        ([2020, 2021, 2022, 2023], ["2020", "2021", "2022", "2023"]),
        (None, ["x0", "x1", "x2", "x3"]),
    ],
)
def test_inputs_are_named_after_columns_where_onnx_allows(given, expected):
    X = np.column_stack([TOWNS, NORMAL[:100, :3].astype(object)])
    X = X if given is None else pd.DataFrame(X, columns=given)
    forest = classifier(n_estimators=2).fit(X, LABELS[:100])
    assert [name for name, _, _ in signature(forest)[:4]] == expected
    assert_same_in_onnx(forest, X)


def test_text_that_spelled_numbers_and_dates_is_given_as_those():
    days = np.arange(1, 29)
    X = pd.DataFrame({"day": [f"1970-01-{day:02}" for day in days], "price": days.astype(str)})
    forest = regressor(n_estimators=5).fit(X, days)
    inputs = {"day": (days[:, None] - 1) * 86400.0, "price": days[:, None] * 1.0}
    assert_array_equal(open_session(forest.to_onnx()).run(None, inputs)[0], forest.predict(X))


def test_a_time_may_be_finer_than_the_fitted_ones():
    X = pd.DataFrame(
        {"day": pd.date_range("2024", periods=20), "at": [dt.time(9), dt.time(5)] * 10}
    )
    forest = regressor(n_estimators=5).fit(X, np.arange(20) % 4)
    hours = pd.date_range("2023-12-30", periods=600, freq="h")
    assert_same_in_onnx(forest, pd.DataFrame({"day": hours, "at": hours.time}))


@pytest.mark.parametrize("unit", ["ms", "us"])
@pytest.mark.parametrize("towards", [-np.inf, np.inf])
def test_seconds_that_are_one_float_off_still_go_the_same_way(unit, towards):
    X = pd.DataFrame({"time": np.datetime64("2024-05-06", unit) + np.arange(-200, 200)})
    forest = regressor(n_estimators=5).fit(X[::2], np.arange(200))
    session = open_session(forest.to_onnx())
    seconds = np.nextafter(as_inputs(session, X)["time"], towards)
    assert_array_equal(session.run(None, {"time": seconds})[0], forest.predict(X))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-7, 10**18]),
        np.array([3, 200], np.uint8),
        np.array([1, 2], np.float32),
        np.array(["no", "sí"]),
        np.array(["no", "sí"], object),
        np.array([1, 5], object),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_come_back_as_they_were_given(classes):
    assert_same_in_onnx(classifier(n_estimators=2).fit(NORMAL, classes[LABELS * 1]), NORMAL)


def test_dates_as_labels_come_back_as_seconds():
    tree = classifier(**ONE_TREE).fit([[0], [1]], np.array(["1970-01-02", "1970-01-03"], "M8[D]"))
    labels, _ = open_session(tree.to_onnx()).run(None, {"X": np.array([[1.0], [0.0]])})
    assert labels.tolist() == [172800, 86400]


def test_no_rows_give_no_results():
    forest = classifier(n_estimators=2, max_depth=1).fit(
        pd.DataFrame({"town": TOWNS}), LABELS[:100]
    )
    found = open_session(forest.to_onnx()).run(None, {"town": np.empty((0, 1), object)})
    assert [values.shape for values in found] == [(0,), (0, 2)]


def test_an_identifier_counts_as_missing():
    X = pd.DataFrame({"id": [f"user {k} x" for k in range(300)], "x": NORMAL[:300, 0]})
    with pytest.warns(UserWarning, match="identifier"):
        forest = classifier(n_estimators=2).fit(X, LABELS[:300])
    assert_same_in_onnx(forest, X)


@pytest.mark.parametrize(("n_levels", "n_classes"), [(1000, 2), (3, 1000)])
def test_the_size_is_in_proportion_to_the_models(n_levels, n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(6000), "k": rng.integers(0, n_levels, 6000)})
    X.iloc[:12] = X.iloc[[0] * 12]  # makes some mixed leaves
    forest = classifier(n_estimators=3, categorical_features=["k"]).fit(
        X, rng.permutation(6000) % n_classes
    )
    assert len(forest.trees_.shares)
    assert forest.to_onnx().ByteSize() < 1.2 * forest.trees_.nbytes
    assert_same_in_onnx(forest, X[:200])


@pytest.mark.parametrize("columns", [None, [0]])
def test_a_graph_beyond_the_formats_limit_is_refused(columns, monkeypatch):
    forest = classifier(n_estimators=20, categorical_features=columns).fit(
        NORMAL.round(1), NORMAL[::-1, 0] > 0
    )
    size = forest.to_onnx().ByteSize()
    monkeypatch.setattr("gpuforest._io.export.onnx.MAX_BYTES", int(1.3 * size))
    forest.to_onnx()
    monkeypatch.setattr("gpuforest._io.export.onnx.MAX_BYTES", size - 1)
    with pytest.raises(ValueError, match=f"limit is {size - 1:,}. Export fewer trees"):
        forest.to_onnx()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.Categorical(2**60 + np.arange(200) % 2), "levels of column 'k' are equal as float64"),
        (pd.Categorical(range(200), ordered=True), "ordered levels of column 'k'"),
        (np.array([b"\xff", b"a"] * 100, object), "UTF-8, and column 'k'"),
    ],
)
def test_levels_that_a_graph_cannot_match_are_refused(values, message):
    forest = classifier(n_estimators=2).fit(pd.DataFrame({"k": values}), LABELS[:200])
    with pytest.raises(ValueError, match=message):
        forest.to_onnx()


def test_rare_levels_without_hashes_are_refused():
    k = np.repeat(np.arange(200), np.where(np.arange(200) < 100, 5, 2))
    forest = regressor(n_estimators=2, categorical_features=[0]).fit(k[:, None], k)
    encodings = forest._fitted.schema.encodings
    encodings[0] = replace(encodings[0], hashes={})
    with pytest.raises(ValueError, match="hashes of the rare levels of column 0"):
        forest.to_onnx()
