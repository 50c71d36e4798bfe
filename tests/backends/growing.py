"""Grow trees straight on a back end, and read them back."""

from dataclasses import fields

import numpy as np

from gpuforest._backends.cpu.random import hash64
from gpuforest._trees.nodes import Trees
from gpuforest._trees.settings import Criterion, GrowthSettings


def tree_keys(n_trees, seed=0):
    return hash64(np.uint64(seed), np.arange(n_trees, dtype=np.uint64))


def make_settings(X, y, criterion, **changes):
    """Unless changed: all columns, no bootstrap and no limits."""
    defaults = {
        "n_classes": 0 if criterion == Criterion.SQUARED_ERROR else int(max(y)) + 1,
        "n_draws": np.shape(X)[1],
        "max_depth": 2**31 - 1,
        "min_split_rows": 2 * changes.get("min_leaf_rows", 1),
        "min_leaf_rows": 1,
        "bootstrap": False,
    }
    return GrowthSettings(criterion, **defaults | changes)


def grow(backend, X, y, criterion, keys=None, **changes):
    """One tree, or one for each key, on the host."""
    settings = make_settings(X, y, criterion, **changes)
    y = np.asarray(y, np.uint16 if settings.n_classes else np.float64)
    keys = tree_keys(1) if keys is None else keys
    with backend.activate():
        table = backend.code_table(np.asarray(X, np.float64))
        return backend.grow_trees(table, backend.asarray(y), settings, keys).moved(backend.to_host)


def goes_left(trees, split, values):
    return (
        np.where(np.isnan(values), trees.missing_left[split], values <= trees.threshold[split]) > 0
    )


def assert_same_trees(actual, expected):
    for name in (field.name for field in fields(Trees)):
        np.testing.assert_array_equal(
            getattr(actual, name), getattr(expected, name), err_msg=name, strict=True
        )
