"""Plan trees straight on a back end, and read the plans back."""

from dataclasses import fields, replace

import numpy as np

from gpuforest._backends import get_backend
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._fit.bagging import make_bagging
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.grow import tree_keys
from gpuforest._fit.steering import Steering
from gpuforest._fit.tree_inputs import FitSettings, TreeInputs
from gpuforest._fit.weights import read_weights
from gpuforest._model.trees import Columns
from gpuforest._tables import Schema

CPU = get_backend("cpu")


def make_settings(
    y, bootstrap=True, max_samples=None, groups=None, sample_weight=None, class_weight=None,
    n_terms=1, **options,
):  # fmt: skip
    """Float targets mean regression."""
    classes = None if y.dtype.kind == "f" else np.arange(y.max() + 1)
    weights = read_weights(sample_weight, class_weight, y, classes)
    criterion, n_classes = (
        (Criterion.SQUARED_ERROR, 0) if classes is None else (Criterion.GINI, len(classes))
    )
    plain = make_bagging(len(y), bootstrap, max_samples, groups, weights.keep)
    labels = y if weights.keep is None else y[weights.keep]
    steering = Steering.of(plain, weights.combined(), None if classes is None else labels)
    return FitSettings(
        GrowthSettings(criterion, n_classes, 1, 2**31 - 1, 2, 1, n_terms=n_terms),
        steering.bagging(),
        steering.carried(),
        weights.balance_bags,
        **options,
    )


def make_dataset(X, y, n_levels=None):
    """`n_levels` has an entry per column, 0 for a numeric one."""
    starts = None if n_levels is None else np.cumsum([0, *n_levels], dtype=np.int32)
    targets = y if y.dtype.kind == "f" else y.astype(np.uint16)
    return Dataset(X, Schema(None, X.shape[1]), Columns(starts), targets)


def plan(backend, y, X=None, keys=None, n_levels=None, **options):
    """The plans of five trees, or of `keys`, on the host."""
    settings = make_settings(y, **options)
    X = np.zeros((len(y), 1)) if X is None else np.asarray(X, np.float64).reshape(len(y), -1)
    kept = slice(None) if settings.bagging.keep is None else settings.bagging.keep
    with backend.activate():
        inputs = TreeInputs(backend, make_dataset(X[kept], y[kept], n_levels), settings)
        plans = inputs.of_batch(tree_keys(0, 5) if keys is None else keys)
        counts = None if plans.counts is None else backend.to_host(plans.counts)
    return replace(plans, counts=counts)


def assert_same_plans(actual, expected):
    for name in (field.name for field in fields(actual)):
        np.testing.assert_array_equal(
            getattr(actual, name), getattr(expected, name), err_msg=name, strict=True
        )
