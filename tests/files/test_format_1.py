"""Files that release 0.1.0 wrote. Every release must read them: never write them again.

`format_1/expected.json` has what each model said when it was saved. Each was fitted on the first
`N_FITTED` rows of its table in `problem`, which therefore must not change either.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from gpuforest import load
from gpuforest._model.traversal import node_numbers
from gpuforest.inspection import oob_importance
from tests.files.models import every_column, round_trip, scramble

FOLDER = Path(__file__).parent / "format_1"
NAMES = ["classifier", "regressor", "extra-classifier", "extra-oblique", "integers", "boosting"]
N_FITTED = 40


def problem(name):
    frame, target = every_column(60)
    numbers = np.column_stack([scramble(60, salt) for salt in range(3)])
    labels = np.array(["low", "middle", "high"], object)[np.digitize(target, [8, 9.5])]
    return {
        "classifier": (frame, labels),
        "regressor": (frame, target),
        "extra-classifier": (np.where(numbers % 7, numbers / 4, np.nan), numbers[:, 0] > 400),
        "extra-oblique": (frame[["float", "text", "duration"]], target),
        "integers": (2**62 + numbers, np.array(["a", "é"])[numbers[:, 1] // 600]),
        "boosting": (frame[["float", "text", "duration"]], np.digitize(target, [8, 9.5])),
    }[name]


def left_to_right(model, X):
    """What `apply` gives, in the files' numbers: twice each leaf's place from the left."""
    leaves = np.split(node_numbers(model.trees_)[1], model.trees_.leaf_starts[1:-1])
    places = np.array(list(map(np.searchsorted, leaves, model.apply(X).T)))
    return (2 * places.T).tolist()


def answers(model, X):
    """What does not depend on the machine's exponentials, or on its order of summing."""
    methods = ("decision_function", "predict_proba", "predict")
    values = getattr(model, next(name for name in methods if hasattr(model, name)))(X)
    found = {"class": type(model).__name__, "values": values.tolist()}
    found |= {"predict": model.predict(X).tolist(), "apply": left_to_right(model, X)}
    if hasattr(model, "estimators_samples_"):
        found["bags"] = [bag.tolist() for bag in model.estimators_samples_]
    if hasattr(model, "oob_score_"):
        found |= {"oob_score": model.oob_score_, "curve": model.oob_error_curve_.tolist()}
    return found


@pytest.mark.parametrize("name", NAMES)
def test_a_model_of_format_1_says_what_it_did(name, device):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    model = load(FOLDER / f"{name}.forest").set_params(device=device)
    assert_equal(answers(model, problem(name)[0]), expected)


@pytest.mark.parametrize("name", NAMES)
def test_it_still_does_when_it_is_saved_again(name, tmp_path):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    model = round_trip(load(FOLDER / f"{name}.forest"), tmp_path)
    assert_equal(answers(model, problem(name)[0]), expected)


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_model_of_format_1_knows_its_training_rows(name):
    model, (X, y) = load(FOLDER / f"{name}.forest"), problem(name)
    assert oob_importance(model, X[:N_FITTED], y[:N_FITTED]).importances_mean.any()
    with pytest.raises(ValueError, match="not the table"):
        oob_importance(model, X[-N_FITTED:], y[:N_FITTED])
