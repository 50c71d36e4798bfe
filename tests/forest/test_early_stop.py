"""Growth stops where `min_impurity_decrease` would prune."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from benchmarks import workloads
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._ensemble import forest as fitting
from gpuforest._model.leaves import leaf_table
from gpuforest._model.pruning import prune
from tests.backends.growing import assert_same_trees

X, TARGET = workloads.regression(1500)
WEIGHTS = np.exp(2 * X[:, 7])


@pytest.mark.parametrize("limit", [1e-4, 2e-3, 0.02, 10])
@pytest.mark.parametrize(
    ("forest", "y", "weights"),
    [
        (RandomForestClassifier(3), TARGET > 0, None),
        (RandomForestClassifier(3, class_weight="balanced_subsample"), TARGET > 1, WEIGHTS),
        (RandomForestRegressor(3, max_features=5), TARGET, WEIGHTS),
        (RandomForestRegressor(3, max_features=5), np.c_[TARGET, X[:, 1]], None),
    ],
)
def test_it_grows_only_the_splits_that_pruning_keeps(monkeypatch, forest, y, weights, limit):
    forest = clone(forest).set_params(random_state=0, device="cpu")
    expected = prune(clone(forest).fit(X, y, weights).trees_, None, limit, 0)
    monkeypatch.setattr(fitting, "prune", lambda trees, *limits: trees)

    grown = forest.set_params(min_impurity_decrease=limit).fit(X, y, weights).trees_

    assert len(grown.feature) <= len(expected.feature) + 5
    found = prune(grown, None, limit, 0)
    assert_array_equal(found.children, expected.children)
    assert_array_equal(found.threshold, expected.threshold)
    assert_allclose(leaf_table(found), leaf_table(expected), atol=1e-9)


@pytest.mark.parametrize("limit", [2e-4, 2e-3, 0.02])
def test_the_kernels_stop_where_the_twin_does(runtime, limit):
    forest = RandomForestClassifier(3, min_impurity_decrease=limit, random_state=0)
    on_gpu, on_cpu = (clone(forest).set_params(device=d) for d in (runtime.name, "cpu"))
    assert_same_trees(on_gpu.fit(X, TARGET > 0).trees_, on_cpu.fit(X, TARGET > 0).trees_)
