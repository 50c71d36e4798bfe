"""Tables and models for the tests of files, and what it means for two models to be the same."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal, assert_equal

from gpuforest import AdaBoostClassifier, load
from tests.forest.common import assert_same_trees

RESULTS = [
    "classes_", "n_features_in_", "feature_names_in_", "n_outputs_", "device_",
    "feature_importances_", "estimator_weights_", "estimator_errors_", "oob_score_",
    "oob_decision_function_", "oob_prediction_", "oob_error_curve_", "oob_class_error_curve_",
    "oob_confusion_", "oob_tree_errors_",
]  # fmt: skip


def scramble(n_rows, salt):
    """Integers below 1009 that no release of NumPy can change, unlike random ones."""
    rows = np.arange(1, n_rows + 1)
    return (rows * rows * (2 * salt + 37) + rows * (salt + 101)) % 1009


def every_column(n_rows=80):
    """A column of each kind, and a target. The committed models were fitted on exactly this."""
    codes = [scramble(n_rows, salt) % 6 for salt in range(14)]
    days = pd.to_datetime(codes[5] + 18_000, unit="D")
    columns = {
        "float": np.where(codes[0] == 2, np.nan, scramble(n_rows, 20) / 8),
        "text": np.array(["a", "b", "é", "", "a b", None], object)[codes[1]],
        "category": pd.Categorical(codes[2] / 2),
        "mixed": pd.Categorical(np.array([1, "1", 2.5, "x", 7, "y"], object)[codes[3]]),
        "wide": 2**60 + codes[4],
        "date": days,
        "instant": pd.to_datetime(codes[6] + 10**18, unit="ns", utc=True),
        "duration": pd.to_timedelta(codes[7], unit="s"),
        "clock": [dt.time(hour) for hour in codes[8].tolist()],
        "far apart": np.array([0, 1, 2, 3, 2**62, 2**62 + 1])[codes[9]],
        "decimal": [1 + Decimal(code).scaleb(-20) for code in codes[10].tolist()],
        "day": pd.Categorical(pd.to_datetime(codes[11], unit="D")),
        "flag": codes[12] > 2,
        "empty": np.full(n_rows, np.nan),
    }
    return pd.DataFrame(columns), sum(codes) / 4


def round_trip(model, folder):
    model.save(folder / "model.forest")
    return load(folder / "model.forest")


def outputs(model, X):
    """All that a model says, by name."""
    found = {name: getattr(model, name) for name in RESULTS if hasattr(model, name)}
    for name in ("predict", "predict_proba", "apply"):
        if hasattr(model, name):
            found[name] = getattr(model, name)(X)
    if hasattr(model, "estimators_samples_"):
        found["estimators_samples_"] = np.concatenate(model.estimators_samples_)
    if hasattr(model, "oob_score_"):
        found["summary"] = str(model.summary())
    return found


def assert_same_model(loaded, model, X):
    assert type(loaded) is type(model[:])  # a single tree comes back as a forest of one
    assert vars(loaded).keys() == vars(model).keys()
    assert_same_trees(loaded, model)
    found, expected = outputs(loaded, X), outputs(model, X)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_array_equal(found[name], value, strict=True, err_msg=name)


def assert_same_parameters(loaded, model):
    found, expected = (m.get_params() for m in (loaded, model))
    if not isinstance(model, AdaBoostClassifier):
        assert type(found.pop("sampler", None)) is type(expected.pop("sampler", None))
    assert_equal(found, expected)
