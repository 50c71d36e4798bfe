"""The CPU searches a sparse table's entries, and must grow the trees of its dense form."""

import tracemalloc
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest._backends import get_backend
from gpuforest._backends import sparse as sparse_tables
from gpuforest._backends.cpu.grow import candidates, growth, tiles
from gpuforest._backends.protocol import SparseCodes, TrainingSet, TreePlans
from gpuforest._backends.sparse import SparseTable
from gpuforest._core.settings import Criterion
from tests.backends.grow.test_growth import each_criterion
from tests.backends.growing import assert_same_trees, bags, make_settings, tree_keys

N_ROWS, N_COLUMNS, N_TREES = 400, 40, 3


def mostly_zeros(rng):
    """Signed values and counts, NaN, stored zeros, and columns from empty to full."""
    values = rng.normal(size=(N_ROWS, N_COLUMNS))
    values[:, ::2] = rng.integers(0, 4, (N_ROWS, N_COLUMNS // 2))
    values[:, ::3][rng.random(N_ROWS) < 0.1] = np.nan
    rows, columns = np.nonzero(rng.random(values.shape) < rng.choice([0, 0.02, 0.3, 1], N_COLUMNS))
    return sparse.csr_array((values[rows, columns], (rows, columns)), values.shape)


@each_criterion
@pytest.mark.parametrize("random_cuts", [False, True])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_entries_give_the_trees_of_the_dense_table(monkeypatch, criterion, random_cuts, seed):
    monkeypatch.setattr(sparse_tables, "SPARSE_SHARE", 1)
    monkeypatch.setattr(tiles, "CELLS_PER_ENTRY", 0)  # so they are read in every node
    monkeypatch.setattr(growth, "BLOCK_ROWS", [300, 2**17][seed % 2])
    rng, backend = np.random.default_rng(seed), get_backend("cpu")
    matrix = mostly_zeros(rng)
    y = np.nan_to_num(matrix.toarray()).sum(axis=1) + rng.normal(size=N_ROWS)
    if criterion != Criterion.SQUARED_ERROR:
        n_classes = 2 if criterion == Criterion.TWO_CLASS_GINI else 5
        y = (y.argsort().argsort() * n_classes // N_ROWS).astype(np.uint16)
    options = {"n_candidates": int(rng.integers(1, 20)), "min_leaf_rows": int(rng.choice([1, 7]))}
    settings = make_settings(matrix, y, criterion, random_cuts=random_cuts, max_depth=9, **options)
    weights = rng.lognormal(8, 2, N_ROWS) if rng.random() < 0.5 else None
    plans = TreePlans(tree_keys(N_TREES, seed), bags(N_TREES, N_ROWS, seed).astype(np.uint8))
    if weights is not None:
        plans = replace(plans, min_leaf_weights=weights.sum() * np.array([0, 0.01, 0.2]))

    tables = backend.code_table(SparseTable(matrix)), backend.code_table(matrix.toarray())
    found, expected = (
        backend.grow_trees(TrainingSet(table, y, weights), settings, plans) for table in tables
    )

    assert isinstance(tables[0].codes, SparseCodes)
    assert len(expected.feature) > N_TREES
    assert_same_trees(found, expected)


def test_many_classes_take_no_more_memory_than_the_dense_search(monkeypatch):
    rng, peaks = np.random.default_rng(0), []
    X, y = sparse.random(4000, 400, 0.04, random_state=rng), rng.integers(0, 1000, 4000)
    for share in (0, 1):
        monkeypatch.setattr(sparse_tables, "SPARSE_SHARE", share)
        tracemalloc.start()
        try:
            RandomForestClassifier(2, max_depth=2, device="cpu", random_state=0).fit(X, y)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_array.toarray])
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32), max_features=st.sampled_from([1, 7, 60, 1.0]))
def test_listing_the_columns_that_may_vary_changes_no_bit(kind, form, seed, max_features):
    rng = np.random.default_rng(seed)
    X = sparse.hstack([mostly_zeros(rng)[:150], sparse.coo_array((150, 360))], "coo")
    y, found = rng.normal(size=150), []
    for lists in True, False:
        with patch.object(candidates.ColumnSource, "would_list", return_value=lists):
            forest = kind(2, max_features=max_features, device="cpu", random_state=0)
            found.append(forest.fit(form(X), y).trees_)
    assert_same_trees(*found)


def test_a_regression_on_hashed_words_draws_candidates_by_their_entries():
    """Each node has a million candidates, of which its rows hold a few."""
    rng = np.random.default_rng(0)
    cells = np.arange(100).repeat(10), rng.integers(0, 2**20, 1000)
    X = sparse.csr_array((np.ones(1000), cells), (100, 2**20))
    with patch.object(candidates, "draw_features", wraps=candidates.draw_features) as draw:
        forest = RandomForestRegressor(1, device="cpu", random_state=0).fit(X, rng.normal(size=100))

    n_drawn = sum(call.args[1].size for call in draw.call_args_list)
    assert 0 < n_drawn <= X.nnz * len(forest.trees_.feature)
