"""Wide sparse tables cost by their entries, and give the forests of their dense forms."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpuforest import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest._backends import prediction
from gpuforest._backends.cuda.coding import table as coding
from gpuforest._backends.protocol import CodedTable
from tests.backends.growing import assert_same_trees


def words(n_rows, n_columns, per_row, seed=0):
    """A few columns are common and most are rare or empty. Some entries are negative or NaN."""
    rng = np.random.default_rng(seed)
    columns = rng.zipf(1.3, n_rows * per_row) * 7919 % n_columns
    values = rng.normal(1, 1, len(columns)).astype(np.float32)
    X = sparse.csr_array(
        (values, (np.arange(len(columns)) // per_row, columns)), (n_rows, n_columns)
    )
    target = X @ rng.normal(size=n_columns)
    X.data[::17] = np.nan
    return X, target


@pytest.fixture
def by_entries(monkeypatch):
    monkeypatch.setattr(coding, "DENSE_CELLS", 0)
    monkeypatch.setattr(prediction, "SPARSE_COLUMNS", 0)


@pytest.mark.filterwarnings("ignore:.*out-of-bag")
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(3, max_depth=12, oob_score=True),
        AdaBoostClassifier(n_estimators=2, max_depth=2),
    ],
    ids=["forest", "boosting"],
)
def test_entries_give_the_results_of_the_dense_table(device, by_entries, forest):
    (X, target), (new, _) = words(500, 200, 6), words(90, 200, 6, seed=1)
    y = target > np.median(target)
    found = clone(forest).set_params(device=device, random_state=0).fit(X, y)
    expected = clone(forest).set_params(device="cpu", random_state=0).fit(X.toarray(), y)

    assert_same_trees(found.trees_, expected.trees_)
    assert_array_equal(found.predict_proba(new.tocsc()), expected.predict_proba(new.toarray()))
    if isinstance(forest, RandomForestClassifier):
        assert_array_equal(found.apply(new), expected.apply(new.toarray()))
        assert_array_equal(found.oob_decision_function_, expected.oob_decision_function_)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.uint8, bool])
def test_entries_of_any_dtype_are_read(by_entries, dtype):
    X, target = words(3000, 300, 6)
    X.data = X.data if dtype == np.float64 else np.abs(np.nan_to_num(3 * X.data))
    X = X.astype(dtype)
    forest = RandomForestRegressor(20, max_depth=6, device="cpu", random_state=0).fit(X, target)
    assert_array_equal(forest.predict(X), forest.predict(X.toarray()))


def test_the_first_infinite_column_is_named(device, by_entries):
    X, target = words(100, 200, 3)
    forest = RandomForestClassifier(2, max_depth=2, device=device).fit(X, target > 0)
    X = X.tolil()
    X[3, 150], X[70, 40] = np.inf, -np.inf
    with pytest.raises(ValueError, match="infinity in column 40"):
        forest.predict(X)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_skipping_constant_columns_changes_no_tree(monkeypatch, kind):
    X, target = words(300, 600, 3)
    X = X.toarray()
    X[:, 5], X[:, 6], X[::2, 7] = 3, np.nan, np.nan
    forest = kind(4, device="cpu", random_state=0)
    found = clone(forest).fit(X, target > 0)
    assert (np.ptp(np.nan_to_num(X), axis=0) == 0).mean() > 0.55
    monkeypatch.setattr(CodedTable, "may_vary", np.ones(600, bool))
    assert_same_trees(found.trees_, forest.fit(X, target > 0).trees_)


def test_a_million_hashed_columns_take_little_memory():
    X, target = words(2000, 2**20, 20)  # 4 GB of dense codes
    tracemalloc.start()
    try:
        forest = RandomForestClassifier(2, max_depth=20, device="cpu")
        forest.fit(X, target > 0).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6


@pytest.mark.parametrize("option", [{"feature_combinations": 2}, {"categorical_features": [3]}])
def test_a_fit_that_needs_every_cell_is_refused_with_its_cause(monkeypatch, option):
    monkeypatch.setattr("gpuforest._backends.cpu.backend.CpuBackend.free_bytes", lambda _: 10**6)
    X, target = words(1000, 1000, 3)
    with pytest.raises(MemoryError, match=r"With (feature_comb|categorical).* every cell"):
        RandomForestClassifier(2, device="cpu", **option).fit(X, target > 0)
