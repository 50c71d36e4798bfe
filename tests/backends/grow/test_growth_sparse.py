"""The CPU searches a sparse table's entries, and must grow the trees of its dense form."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gpuforest import RandomForestClassifier
from gpuforest._backends import get_backend
from gpuforest._backends import sparse as sparse_tables
from gpuforest._backends.cpu.grow import growth, tiles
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
