import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuforest._backends import get_backend
from gpuforest._core.settings import Criterion
from gpuforest._model.monotone import constrain, find_unordered_column
from tests.backends.growing import assert_same_trees, bags, grow, tree_keys


@pytest.mark.parametrize("criterion", [Criterion.SQUARED_ERROR, Criterion.TWO_CLASS_GINI])
@settings(max_examples=8)
@given(st.sampled_from([3, 40, 2500]), st.sampled_from([1, 4]), st.integers(0, 2**32))
def test_the_kernels_constrain_as_the_twin_does(cuda_backend, criterion, n_rows, min_leaf, seed):
    """These trees grew without constraints, so many splits go, and some trees become one leaf."""
    rng = np.random.default_rng(seed)
    X, directions = rng.normal(size=(n_rows, 3)), rng.integers(-1, 2, 3).astype(np.int8)
    y = X[:, 0] + rng.normal(size=n_rows)
    X[::9, 1] = np.nan
    y = y if criterion == Criterion.SQUARED_ERROR else (y > np.median(y)).astype(int)
    options = {"counts": bags(4, n_rows, seed), "weights": 1 + rng.lognormal(0, 2, n_rows)}
    trees = grow(
        get_backend("cpu"), X, y, criterion, tree_keys(4, seed), min_leaf_rows=min_leaf, **options
    )

    found = cuda_backend.constrain(trees.moved(cuda_backend.asarray), directions)

    assert_same_trees(found := found.moved(cuda_backend.to_host), constrain(trees, directions))
    assert find_unordered_column(found, directions) is None
    assert found.leaf_weight.sum() == pytest.approx(trees.leaf_weight.sum())
