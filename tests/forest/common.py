"""Data and shorthands for the estimators' tests."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier

from gpuforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

NORMAL = np.random.default_rng(0).normal(size=(1000, 5))
LABELS = NORMAL[:, 0] + NORMAL[:, 1] > 0
NORMAL.flags.writeable = LABELS.flags.writeable = False
ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None}
ESTIMATORS = [
    RandomForestClassifier,
    RandomForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
]

# A kind's name lists its traits.
KINDS = [
    "weights",
    "weights regression subspace",
    "weights multiclass entropy heavy-leaves",
    "balanced multiclass hard",
    "balanced-bags groups",
    "half-bags regression",
    "no-replacement groups pruned",
    "categories",
    "categories regression weights pruned",
    "categories multiclass balanced subspace",
    "oblique",
    "oblique regression weights categories",
    "oblique multiclass subspace sparse",
    "extra",
    "extra regression categories",
    "extra multiclass weights oblique",
    "sparse regression weights",
]
OUTPUT_KINDS = [
    "outputs regression",
    "outputs regression weights categories pruned",
    "outputs regression oblique sparse",
    "outputs hard balanced",
    "outputs multiclass categories groups pruned",
]
_TRAITS = {
    "entropy": {"criterion": "entropy"},
    "heavy-leaves": {"min_weight_fraction_leaf": 0.02},
    "balanced": {"class_weight": "balanced"},
    "balanced-bags": {"class_weight": "balanced_subsample"},
    "half-bags": {"max_samples": 0.5},
    "no-replacement": {"bootstrap": False, "max_samples": 0.632},
    "subspace": {"max_features_per_tree": 4},
    "oblique": {"feature_combinations": 3, "max_features": 7},
    "hard": {"voting": "hard", "max_depth": 4},
    "pruned": {"max_leaf_nodes": 12, "ccp_alpha": 0.002},
}


def make_kind(kind):
    """A forest of that kind, and X, y and the further arguments of its fit."""
    traits = kind.split()
    estimator = ESTIMATORS[2 * ("extra" in traits) + ("regression" in traits)]
    forest = estimator(3, random_state=0, device="cpu")
    for trait in traits:
        forest.set_params(**_TRAITS.get(trait, {}))
    X, y = NORMAL[:300].copy(), NORMAL[:300, 0] + NORMAL[:300, 1]
    X[::11, 1] = np.nan
    if "outputs" in traits:
        y = np.c_[y, NORMAL[:300, 2] - y, NORMAL[:300, 3] / 2]
    if is_classifier(forest):
        y = np.digitize(y, [-1, 0.5, 2] if "multiclass" in traits else [1])
    if "categories" in traits:
        X = pd.DataFrame(X.round(1), columns=list("abcde")).astype(
            {"b": "category", "e": "category"}
        )
    if "sparse" in traits:
        X = sparse.csr_array(np.where(abs(X) < 0.3, 0, X))
    arguments = {}
    if "weights" in traits:
        arguments["sample_weight"] = np.exp(NORMAL[300:600, 0]) * (np.arange(300) % 20 > 0)
    if "groups" in traits:
        arguments["groups"] = np.arange(300) % 70
    return forest, X, y, arguments


def classifier(device="cpu", n_estimators=3, **parameters):
    return RandomForestClassifier(n_estimators, random_state=0, device=device, **parameters)


def regressor(device="cpu", n_estimators=3, **parameters):
    return RandomForestRegressor(n_estimators, random_state=0, device=device, **parameters)


def column(values):
    return np.asarray(values).reshape(-1, 1)


def assert_same_trees(first, second):
    found, expected = asdict(first.trees_), asdict(second.trees_)
    for arrays in (found, expected):
        arrays.update(arrays.pop("columns"))
    for name, array in expected.items():
        assert_array_equal(found[name], array, strict=True, err_msg=name)
