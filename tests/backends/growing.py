"""Grow trees straight on a back end, and read them back."""

from dataclasses import fields

import numpy as np

from gpuforest._backends.protocol import CodedTable, TrainingSet, TreePlans
from gpuforest._core.combinations import CODE_VALUES
from gpuforest._core.random import hash64
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import Trees

# The arrays that `grow` takes by name, with their dtypes. Its other options are settings.
ARRAYS = {
    "weights": np.float64,
    "level_starts": np.int32,
    "counts": np.uint8,
    "class_factors": np.float64,
    "min_leaf_weights": np.float64,
    "subspaces": np.int32,
    "level_ranks": np.uint16,
}
REGRESSIONS = (Criterion.SQUARED_ERROR, Criterion.POISSON, Criterion.ABSOLUTE_ERROR)


def tree_keys(n_trees, seed=0):
    return hash64(np.uint64(seed), np.arange(n_trees, dtype=np.uint64))


def bags(n_trees, n_rows, seed=0):
    """Bootstrap counts."""
    return np.random.default_rng(seed).multinomial(n_rows, [1 / n_rows] * n_rows, n_trees)


def make_settings(X, y, criterion, **options):
    """Unless changed: all columns and no limits."""
    defaults = {
        "n_classes": 0 if criterion in REGRESSIONS else int(np.max(y)) + 1,
        "n_candidates": np.shape(options.get("subspaces", X))[1],
        "max_depth": 2**31 - 1,
        "min_split_rows": 2 * options.get("min_leaf_rows", 1),
        "min_leaf_rows": 1,
    }
    if np.ndim(y) == 2:
        counts = () if criterion in REGRESSIONS else tuple((np.max(y, axis=0) + 1).tolist())
        defaults |= {"n_classes": 0, "n_outputs": np.shape(y)[1], "output_classes": counts}
    changes = {name: value for name, value in options.items() if name not in ARRAYS}
    return GrowthSettings(criterion, **defaults | changes)


def grow(backend, X, y, criterion, keys=None, **options):
    """One tree, or one for each key, on the host. Oblique splits take X as standardised."""
    settings = make_settings(X, y, criterion, **options)
    arrays = {name: np.array(options[name], ARRAYS[name]) for name in ARRAYS if name in options}
    with backend.activate():
        for name in {"weights", "counts"} & set(arrays):
            arrays[name] = backend.asarray(arrays[name])
        y = backend.asarray(
            np.array(y, float if criterion in REGRESSIONS else np.uint16, order="C")
        )
        table = _table(backend, X, settings)
        data = TrainingSet(table, y, arrays.pop("weights", None), arrays.pop("level_starts", None))
        plans = TreePlans(tree_keys(1) if keys is None else keys, **arrays)
        return backend.grow_trees(data, settings, plans).moved(backend.to_host)


def _table(backend, X, settings):
    if settings.n_terms == 1:
        return backend.code_table(np.asarray(X, np.float64))
    values = np.asarray(X, np.float32, order="F" if backend.name == "cpu" else "C")
    scale = backend.asarray(CODE_VALUES)
    return CodedTable(backend.asarray(values), scale, scale)


def goes_left(trees, split, values):
    return (
        np.where(np.isnan(values), trees.missing_left[split], values <= trees.threshold[split]) > 0
    )


def assert_same_trees(actual, expected):
    for name in (field.name for field in fields(Trees) if field.name != "columns"):
        np.testing.assert_array_equal(
            getattr(actual, name), getattr(expected, name), err_msg=name, strict=True
        )
