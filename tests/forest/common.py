"""Data and shorthands for the estimators' tests."""

from dataclasses import fields

import numpy as np
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, RandomForestRegressor

NORMAL = np.random.default_rng(0).normal(size=(1000, 5))
LABELS = NORMAL[:, 0] + NORMAL[:, 1] > 0
NORMAL.flags.writeable = LABELS.flags.writeable = False
ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None}


def classifier(device="cpu", n_estimators=3, **parameters):
    return RandomForestClassifier(n_estimators, random_state=0, device=device, **parameters)


def regressor(device="cpu", n_estimators=3, **parameters):
    return RandomForestRegressor(n_estimators, random_state=0, device=device, **parameters)


def column(values):
    return np.asarray(values).reshape(-1, 1)


def assert_same_trees(first, second):
    for field in fields(first.trees_):
        found, expected = (getattr(forest.trees_, field.name) for forest in (first, second))
        assert_array_equal(found, expected, strict=True, err_msg=field.name)
