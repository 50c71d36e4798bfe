"""Files that release 0.2.0 wrote. Every release must read them: never write them again.

`python -m tests.files.test_format_2` writes those that are missing, and adds to `expected.json`
what each of their models says.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from gpuforest import AdaBoostClassifier, IsolationForest, RandomForestQuantileRegressor, load
from gpuforest._io.files.container import read_file
from gpuforest.impute import ForestImputer
from gpuforest.sampling import RandomUnderSampler
from tests.files.models import round_trip, scramble
from tests.files.test_format_1 import N_FITTED, NAMES, answers, problem
from tests.forest.common import classifier, regressor

FOLDER = Path(__file__).parent / "format_2"
WEIGHTS, GROUPS = (scramble(N_FITTED, 30) % 5) ** 2, np.arange(N_FITTED) // 2
SMALL = {"n_estimators": 2, "max_depth": 3}
SEEDED = {"random_state": 0, "device": "cpu"}
# By the name of each one's `table`: the model, and the further arguments of its fit.
FITS = {
    "classifier": (
        classifier(sampler=RandomUnderSampler(), oob_score=True, **SMALL), [WEIGHTS, GROUPS]
    ),
    "regressor": (regressor(oob_score=True, **SMALL), [WEIGHTS]),
    "integers": (classifier(bootstrap=False, max_samples=0.5, class_weight={"é": 4}, **SMALL), []),
    "boosting": (AdaBoostClassifier(n_estimators=2, **SEEDED), []),
    "several-labels": (classifier(oob_score=True, **SMALL), []),
    "several-targets": (regressor(oob_score=True, **SMALL), [WEIGHTS]),
    "quantiles": (
        RandomForestQuantileRegressor(4, max_depth=3, default_quantiles=[0.1, 0.6], **SEEDED),
        [WEIGHTS, GROUPS],
    ),
    "isolation": (
        IsolationForest(n_estimators=3, max_samples=16, contamination=0.2, **SEEDED), [WEIGHTS]
    ),
    "isolation-oblique": (
        IsolationForest(n_estimators=2, max_samples=16, feature_combinations=2, **SEEDED), []
    ),
    "imputer": (ForestImputer(2, max_depth=2, **SEEDED), []),
}  # fmt: skip


def table(name):
    if name in NAMES:
        return problem(name)
    frame, target = problem("regressor")
    if name == "imputer":  # a column for each way to make a cell
        X = frame[["float", "text", "wide", "date", "instant", "duration", "decimal"]]
        X = X.astype({"wide": "Int64"}).assign(day=frame["date"].dt.date)
        return X.mask(scramble(X.size, 31).reshape(X.shape) % 7 == 0), target
    X, y = frame[["float", "text", "duration"]].copy(), target
    X.loc[N_FITTED::3, "text"] = "unseen"
    if name == "several-labels":
        y = np.column_stack([np.digitize(target, [8, 9.5]), scramble(len(X), 32) % 2 + 5])
    return X, np.column_stack([target, scramble(len(X), 32)]) if name == "several-targets" else y


def says(model, X):
    """As `answers`, also for the models that format 1 lacks."""
    if isinstance(model, ForestImputer):
        filled = model.transform(X).map(str).to_numpy().tolist()
        return {"filled": filled, "errors": model.oob_errors_.tolist(), "rounds": model.n_iter_}
    if isinstance(model, IsolationForest):
        bags = [bag.tolist() for bag in model.estimators_samples_]
        return {"lengths": model.path_lengths(X).tolist(), "offset": model.offset_, "bags": bags}
    if isinstance(getattr(model, "classes_", None), list):
        shares = [part.tolist() for part in model.predict_proba(X)]
        return {"values": shares, "predict": model.predict(X).tolist(), "oob": model.oob_score_}
    found = answers(model, X)
    if isinstance(model, RandomForestQuantileRegressor):
        found["intervals"] = model.predict_interval(X, 0.7).tolist()
        found["oob"] = model.predict(X[:N_FITTED], 0.5, oob_score=True).tolist()
    return found


@pytest.mark.parametrize("name", FITS)
def test_a_model_of_format_2_says_what_it_did(name, device, tmp_path):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    assert read_file(FOLDER / f"{name}.forest")["format"] == 2
    model = load(FOLDER / f"{name}.forest")
    for found in (round_trip(model, tmp_path), model):
        assert_equal(says(found.set_params(device=device), table(name)[0]), expected)


def write_files():
    expected = json.loads((FOLDER / "expected.json").read_text())
    for name, (model, arguments) in FITS.items():
        if not (path := FOLDER / f"{name}.forest").exists():
            X, y = table(name)
            model.fit(X[:N_FITTED], y[:N_FITTED], *arguments).save(path)
            expected[name] = says(model, X)
    (FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
    write_files()
