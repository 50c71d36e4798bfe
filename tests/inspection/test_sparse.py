"""The tools give a sparse table the results of a dense one, and never hold all its cells."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpuforest import (
    AdaBoostClassifier,
    RandomForestClassifier,
    RandomForestQuantileRegressor,
    plot,
)
from gpuforest._backends import prediction
from gpuforest.inspection import (
    _importance,
    oob_importance,
    partial_dependence,
    shap_values,
    tree_text,
)

SMALL = {"n_estimators": 3, "random_state": 0, "device": "cpu"}
KINDS = {
    "plain": {},
    "levels": {"categorical_features": [3, 40, 41]},
    "oblique": {"feature_combinations": 2},
}


def words(n_rows=90, n_columns=300, seed=0):
    """Columns 3, 40 and 41 hold levels, of which only 40 matters. Some values are missing."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.02)
    X[:, 3], X[:, 40:42], X[:, 77] = 0, rng.integers(3, size=(n_rows, 2)), rng.normal(size=n_rows)
    y = (X[:, 40] == 1) + X[:, 77] + rng.normal(size=n_rows) / 3
    X[::9, 77] = np.nan
    return X, y


@pytest.fixture(autouse=True)
def walk_entries(monkeypatch):
    monkeypatch.setattr(prediction, "SPARSE_COLUMNS", 1)
    monkeypatch.setattr("gpuforest._backends.sparse.SPARSE_SHARE", 1)


@pytest.mark.parametrize("kind", ["plain", "levels"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
def test_shap_values_are_those_of_the_dense_rows(device, kind, form):
    X, y = words()
    forest = RandomForestClassifier(max_depth=4, **SMALL | KINDS[kind]).fit(X, y > 0.3)
    forest.set_params(device=device)
    for rows, interactions in ((X[:20], False), (X[:1], False), (X[:2], True)):
        dense, found = (shap_values(forest, t, interactions) for t in (rows, form(rows)))
        assert np.abs(dense.values).max() > 0.01
        assert_allclose(found.values, dense.values, rtol=0, atol=1e-15)
        assert_array_equal(found.base_values, dense.base_values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("features", [77, [299, 40]])
def test_partial_dependence_is_that_of_the_dense_rows(kind, features):
    X, y = words()
    for model in (
        RandomForestClassifier(**SMALL | KINDS[kind]).fit(X, y > 0.3),
        RandomForestQuantileRegressor(**SMALL | KINDS[kind]).fit(X, y),
        AdaBoostClassifier(**SMALL).fit(X, y > 0.3),
    ):
        dense, found = (
            partial_dependence(model, table, features, "both", grid_resolution=5)
            for table in (X, sparse.csr_array(X))
        )
        assert_array_equal(found.individual, dense.individual)
        assert_array_equal(found.average, dense.average)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["permute", "uniform", "gaussian"])
@pytest.mark.parametrize("groups", [None, {"most": range(2, 200, 3), "last": [299]}])
def test_importances_are_those_of_the_dense_rows(kind, method, groups):
    X, y = words()
    forest = RandomForestClassifier(**SMALL | KINDS[kind]).fit(X, y > 0.3)
    dense, found = (
        oob_importance(forest, table, y > 0.3, method, 2, True, 0, column_groups=groups)
        for table in (X, sparse.csr_array(X))
    )
    assert dense.importances_mean.any()
    for name in ("importances_mean", "standard_errors", "by_class", "local", "feature_names"):
        assert_array_equal(getattr(found, name), getattr(dense, name))


@pytest.mark.parametrize("most_columns", [1, 300])
def test_a_gpu_or_the_cpu_in_its_place_gives_the_same_results(runtime, monkeypatch, most_columns):
    monkeypatch.setattr(_importance, "GPU_COLUMNS", most_columns)
    X, y = words()
    forest = RandomForestQuantileRegressor(max_depth=4, **SMALL).fit(X, y)
    importances = oob_importance(forest, X, y, "uniform", random_state=0).importances_mean
    ends = forest.predict_interval(X, 0.5)

    forest, X = forest.set_params(device="cuda"), sparse.csc_array(X)

    found = oob_importance(forest, X, y, "uniform", random_state=0)
    assert_array_equal(found.importances_mean, importances)
    assert_array_equal(forest.predict_interval(X, 0.5), ends)


def test_a_boundary_is_that_of_the_dense_rows():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, y = words()
    forest = RandomForestClassifier(max_features=0.5, **SMALL | KINDS["levels"]).fit(X, y > 0.3)
    dense, found = (
        plot.decision_boundary(forest, table, features=[299, 77], resolution=9).images[0]
        for table in (X, sparse.csr_array(X))
    )
    pyplot.close("all")
    assert np.ptp(dense.get_array(), axis=(0, 1)).any()
    assert_array_equal(found.get_array(), dense.get_array())


def test_infinity_is_refused_in_a_column_that_no_tree_reads():
    X, y = words()
    forest = RandomForestQuantileRegressor(max_depth=1, **SMALL).fit(X, y)
    X[5, 298] = np.inf
    for tool in (shap_values, type(forest).predict, lambda f, X: partial_dependence(f, X, 77)):
        with pytest.raises(ValueError, match="infinity in column 298"):
            tool(forest, sparse.csr_array(X))


@pytest.fixture(scope="module")
def wide():
    """Its cells would take 1 GB."""
    X, y = words(2000, 100)
    X = sparse.csr_array(X)
    X.resize(2000, 2**16)
    forest = RandomForestQuantileRegressor(max_depth=3, max_features=0.1, **SMALL)
    return forest.fit(X, y), X, y


@pytest.mark.parametrize(
    ("tool", "most_megabytes"),
    [
        (lambda forest, X, y: shap_values(forest, X[:10]), 7),  # the result takes 5
        (lambda forest, X, y: partial_dependence(forest, X, 77, grid_resolution=5), 10),
        (lambda forest, X, y: forest.predict(X, [0.1, 0.9]), 10),
        (lambda forest, X, y: forest.predict_interval(X), 10),
        (lambda forest, X, y: oob_importance(forest, X, y, "gaussian"), 20),
        (lambda forest, X, y: tree_text(forest), 1),
    ],
)
def test_memory_does_not_follow_the_empty_columns(wide, tool, most_megabytes):
    tool(*wide)
    tracemalloc.start()
    tool(*wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most_megabytes * 1e6


def test_results_that_cannot_fit_are_refused(wide, monkeypatch):
    forest, X, y = wide
    monkeypatch.setattr("gpuforest._backends.cpu.backend.CpuBackend.free_bytes", lambda _: 10**7)
    with pytest.raises(MemoryError, match=r"Local importances of shape \(2000, 65536\)"):
        oob_importance(forest, X, y, local=True)
    for oob_score in (False, True):
        with pytest.raises(MemoryError, match="1,000 quantiles of 2,000 rows"):
            forest.predict(X, np.linspace(0, 1, 1000), oob_score)
