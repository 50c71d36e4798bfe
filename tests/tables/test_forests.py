"""Tables as people have them, through a whole fit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import ExtraTreesRegressor
from gpuforest._backends import sparse as sparse_tables
from tests.forest.common import LABELS, NORMAL, ONE_TREE, classifier, regressor

pl = pytest.importorskip("polars")

STEPS = np.arange(100)


def test_categories_are_matched_by_value_and_new_ones_are_missing(device):
    X = pd.DataFrame({"c": list("uvw") * 20}, dtype="category")
    forest = classifier(device).fit(X, X["c"] == "v")

    declared = pd.DataFrame({"c": pd.Categorical(list("uvw"), list("wuv"))})
    assert forest.predict(declared).tolist() == [False, True, False]
    new, missing = (pd.DataFrame({"c": [value]}) for value in ("q", np.nan))
    assert_array_equal(forest.predict_proba(new), forest.predict_proba(missing))


def test_columns_must_come_in_the_fitted_order(device):
    X = pl.DataFrame(NORMAL[:50], list("abcde"))
    forest = classifier(device).fit(X, LABELS[:50])
    with pytest.raises(ValueError, match="same order"):
        forest.predict(X[:, ::-1])


def test_infinity_beside_text_is_refused_by_its_column(device):
    X = pd.DataFrame({"t": ["a", "b"], "d": [1.0, 2.0]})
    forest = classifier(device).fit(X, [0, 1])
    for call in (forest.predict, lambda X: forest.fit(X, [0, 1])):
        with pytest.raises(ValueError, match="infinity in column 'd'"):
            call(X.assign(d=[1, np.inf]))


def test_every_library_and_declared_order_gives_one_forest(device):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Århus", "Lima", "", None], 200),
            "age": pd.array(rng.choice([20, 35, 50, None], 200), "Int64"),
            "member": pd.array(rng.choice([True, False, None], 200), "boolean"),
            "seen": pd.to_datetime(rng.integers(0, 10**9, 200), unit="s", utc=True),
            "wait": pd.to_timedelta(rng.integers(0, 10**4, 200), unit="s"),
            "score": rng.normal(size=200),
        }
    )
    y = X["score"] + X["town"].isin(["Oslo", "Lima"]) + X["seen"].dt.year / 10
    recast = X.assign(
        town=pd.Categorical(X["town"], ["Oslo", "Rome", "", "Århus", "Lima"]),
        seen=X["seen"].dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"),
    )
    expected = regressor().fit(X, y)

    for other in (recast, pl.from_pandas(X), pl.from_pandas(recast), pa.table(recast)):
        forest = regressor(device).fit(other, y)
        assert_array_equal(forest.trees_.threshold, expected.trees_.threshold)
        assert_array_equal(forest.predict(X), expected.predict(other))


@pytest.mark.parametrize(
    "x",
    [
        2**60 + STEPS,
        np.datetime64("2024-01-01", "ns") + STEPS,
        (STEPS // 50 * 2 - 1) * 2**62 + STEPS,
    ],
    ids=["integers", "nanoseconds", "far apart"],
)
def test_every_value_can_be_split_off_beside_floats(device, x):
    X, y = pd.DataFrame({"x": x, "f": 0.5}), STEPS % 25 < 10
    assert classifier(device, **ONE_TREE).fit(X, y).score(X, y) == 1


def test_an_identifier_leaves_the_forest_as_an_empty_column_would():
    X, y = pd.DataFrame(np.tile(NORMAL, (2, 1)), columns=list("abcde")), np.tile(LABELS, 2)
    with pytest.warns(UserWarning, match="identifier"):
        forest = classifier().fit(X.assign(id=[f"user{i}" for i in range(2000)]), y)

    without = classifier().fit(X.assign(id=None), y)
    assert_array_equal(forest.trees_.threshold, without.trees_.threshold)
    assert b"user" not in pickle.dumps(forest)


@pytest.mark.parametrize(
    "options", [{}, {"categorical_features": [2]}, {"feature_combinations": 2}], ids=str
)
def test_a_sparse_table_gives_the_forest_of_its_dense_form(device, monkeypatch, options):
    monkeypatch.setattr(sparse_tables, "CHUNK_CELLS", 400)
    X = np.where(np.abs(NORMAL[:200]) < 0.7, 0, NORMAL[:200].round(1))
    X[::9, 1], y, weights = np.nan, LABELS[:200], np.arange(200) % 3
    expected = classifier(**options).fit(X, y, weights)

    forest = classifier(device, **options).fit(sparse.csc_array(X), y, weights)

    assert_array_equal(forest.trees_.threshold, expected.trees_.threshold)
    assert_array_equal(forest.predict_proba(sparse.coo_matrix(X)), expected.predict_proba(X))


def test_extra_trees_cut_a_sparse_table_as_its_dense_form(device):
    X = np.where(np.abs(NORMAL[:100]) < [0, 2, 1, 9, 0.5], 0, NORMAL[:100])
    dense, thin = (
        ExtraTreesRegressor(2, random_state=0, device=device).fit(table, STEPS)
        for table in (X, sparse.csr_array(X))
    )
    assert_array_equal(thin.trees_.threshold, dense.trees_.threshold)


@pytest.mark.parametrize(("n_terms", "cell_bytes"), [(1, 2.1), (2, 4.2)])
def test_a_sparse_table_takes_the_documented_bytes_per_cell(monkeypatch, n_terms, cell_bytes):
    monkeypatch.setattr(sparse_tables, "CHUNK_CELLS", 2**16)
    monkeypatch.setattr(sparse_tables, "GROUP_CELLS", 2**14)
    X = sparse.random(5000, 2000, 0.002, "csr", None, np.random.default_rng(0))
    y = np.arange(5000) % 2

    def peak_of(table):
        tracemalloc.start()
        try:
            forest = classifier("cpu", 1, max_depth=3, max_features=5, feature_combinations=n_terms)
            forest.fit(table, y).predict(table)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_of(X) < cell_bytes * 5000 * 2000 + peak_of(X[:, :20].toarray())
