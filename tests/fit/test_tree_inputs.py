"""Subspaces, standardised tables, and what a grown forest remembers of its plans."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.stats import chisquare

from gpuforest._backends import sparse
from gpuforest._backends.cuda.coding import table as cuda_standardize
from gpuforest._backends.cuda.source import C_TYPES
from gpuforest._backends.protocol import InfiniteValueError
from gpuforest._fit.dataset import standardize_table
from gpuforest._fit.grow import grow_forest, tree_keys
from gpuforest._fit.tree_inputs import draw_subspaces
from gpuforest._model.trees import Columns
from gpuforest._tables import read_training_table
from tests.backends.growing import assert_same_trees
from tests.fit.planning import CPU, make_dataset, make_settings, plan


def standardized(backend, X, columns=None):
    with backend.activate():
        table, columns = standardize_table(backend, X, columns or Columns())
        return backend.to_host(table.codes), columns


def test_subspaces_hold_distinct_columns_and_favour_none():
    subspaces = draw_subspaces(tree_keys(0, 3000), 3, 10)

    assert (np.diff(subspaces) > 0).all()
    _, n_trees = np.unique(subspaces, axis=0, return_counts=True)
    assert len(n_trees) == 120
    assert chisquare(n_trees).pvalue > 0.001
    assert draw_subspaces(tree_keys(0, 3), 10, 10) is None


def test_normal_columns_get_mean_zero_and_deviation_one_whatever_their_units(backend):
    base = np.random.default_rng(0).normal(size=(5000, 1))
    base[::7] = np.nan
    X = base * [1, 1e-200, 1e200, 1] + [0, 0, 0, 1e9]

    values, _ = standardized(backend, X)

    assert [np.nanmean(values[:, 0]), np.nanstd(values[:, 0])] == pytest.approx([0, 1], abs=0.06)
    np.testing.assert_allclose(values, values[:, [0] * 4], atol=1e-6)
    np.testing.assert_array_equal(values, standardized(CPU, X)[0])


@pytest.mark.parametrize("filler", [0, -9999, 1e9])
@pytest.mark.parametrize("share", [0.001, 0.3, 0.9])
def test_a_value_that_fills_part_of_a_column_does_not_set_its_scale(filler, share):
    X = np.random.default_rng(0).normal(size=(2000, 1))
    n_filled = int(share * len(X))
    X[:n_filled] = filler

    values = standardized(CPU, X)[0][n_filled:]

    assert values.std() == pytest.approx(1, abs=0.15)
    assert abs(values.mean()) < 2.5


def test_a_value_too_rare_for_the_sample_still_counts(backend):
    X = np.zeros((5000, 2))
    X[1], X[3, 1] = 7, -9999

    values, _ = standardized(backend, X)

    np.testing.assert_allclose(values[:2], [[0, 0], [1.15, 1.15]], rtol=1e-6)


def test_constant_columns_become_zero_and_levels_pass_through(backend):
    X = np.array([[5, np.nan, 65534, 1], [5, np.nan, 0, 3], [np.nan] * 4])

    values, columns = standardized(backend, X, Columns(np.int32([0, 0, 0, 65535, 65535])))

    expected = np.float32([[0, np.nan, 65534, 0], [0, np.nan, 0, 1.15], [np.nan] * 4])
    np.testing.assert_array_equal(values, expected)
    assert columns.factors.tolist() == [0, 0, 1, 0.575]


def test_earlier_centres_and_factors_are_kept_and_values_held_in_range(backend):
    columns = Columns(centres=np.zeros(1), factors=np.full(1, 2.0))

    values, kept = standardized(backend, np.c_[[3, 1e308, -1e9, -1e-40]], columns)

    assert values.tobytes() == np.float32([6, 2**20, -(2**20), 0]).tobytes()
    assert kept.factors is columns.factors


@pytest.mark.parametrize("dtype", [*C_TYPES, np.float16, np.bool_, ">f4"])
def test_every_dtype_is_standardised_alike_on_every_device(cuda_backend, monkeypatch, dtype):
    monkeypatch.setattr(cuda_standardize, "CHUNK_BYTES", 100)
    dtype = np.dtype(dtype)
    X = np.frombuffer(np.random.default_rng(0).bytes(99 * dtype.itemsize), dtype).reshape(3, 33).T
    if dtype.kind == "b":
        X = X.view(np.uint8) > 127
    if dtype.kind == "f":
        denormals = np.finfo(dtype).smallest_subnormal * np.arange(33)
        X = np.c_[np.where(np.isfinite(X), X, np.nan), denormals].astype(dtype)
    values = X.astype(np.float64)
    centres, factors = np.nan_to_num(values[0]), 1 / np.nanmax(np.abs(values), axis=0).clip(1e-300)

    expected = CPU.standardize(X, centres, factors)

    assert expected.flags.f_contiguous
    with cuda_backend.activate():
        for table in (X, cuda_backend.asarray(X)):
            actual = cuda_backend.to_host(cuda_backend.standardize(table, centres, factors))
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_sparse_table_is_standardised_as_its_dense_copy(backend, monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK_CELLS", 60)
    X = np.random.default_rng(0).poisson(0.3, (50, 4)).astype(np.float32)
    table, _ = read_training_table(csr_matrix(X), "from_dtype", None)

    np.testing.assert_array_equal(standardized(backend, table)[0], standardized(CPU, X)[0])


@pytest.mark.parametrize("columns", [None, Columns(centres=np.zeros(3), factors=np.zeros(3))])
def test_the_first_infinite_column_is_reported(backend, columns):
    with pytest.raises(InfiniteValueError) as caught:
        standardized(backend, np.array([[0, 0, np.inf], [0, -np.inf, 0]]), columns)

    assert caught.value.column == 1


def test_values_too_large_to_standardise_are_refused():
    with pytest.raises(ValueError, match=r"Column 1 .*oblique"):
        standardized(CPU, np.array([[0, -1e308], [0, 1e308]]))


def test_trees_and_their_ranks_do_not_depend_on_the_batches(monkeypatch):
    random = np.random.default_rng(0)
    X = np.c_[np.arange(200) % 9, random.normal(size=(200, 3))]
    y = X[:, 0] % 2 + X[:, 1]
    n_levels, options = [9, 0, 0, 0], {"n_tree_features": 3, "min_weight_fraction_leaf": 0.05}
    data, settings = make_dataset(X, y, n_levels), make_settings(y, **options)
    settings = replace(settings, growth=replace(settings.growth, n_terms=2))
    whole = grow_forest(CPU, data, settings, tree_keys(0, 5), lambda n_trees: None)

    monkeypatch.setattr(CPU, "trees_per_batch", lambda data, settings: 2)
    sizes = []
    parts = grow_forest(CPU, data, settings, tree_keys(0, 5), sizes.append)

    assert sizes == [2, 2, 1]
    assert_same_trees(parts, whole)
    planned = plan(CPU, y, X, n_levels=n_levels, **options)
    assert (parts.columns.level_ranks == planned.level_ranks).all()
    assert parts.columns.centres == pytest.approx([0, *np.sort(X[:, 1:], axis=0)[99]])
