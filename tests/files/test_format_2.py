"""Files that release 0.2.0 wrote. Every release must read them: never write them again.

`python -m tests.files.test_format_2` wrote them, and `expected.json` with what each model said.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from gpuforest import AdaBoostClassifier, load
from gpuforest._io.files.container import read_file
from gpuforest.sampling import RandomUnderSampler
from tests.files.models import scramble
from tests.files.test_format_1 import N_FITTED, answers, problem
from tests.forest.common import classifier, regressor

FOLDER = Path(__file__).parent / "format_2"
WEIGHTS, GROUPS = (scramble(N_FITTED, 30) % 5) ** 2, np.arange(N_FITTED) // 2
SMALL = {"n_estimators": 2, "max_depth": 3}
# By the name of each one's `problem`: the model, and the further arguments of its fit.
FITS = {
    "classifier": (
        classifier(sampler=RandomUnderSampler(), oob_score=True, **SMALL), [WEIGHTS, GROUPS]
    ),
    "regressor": (regressor(oob_score=True, **SMALL), [WEIGHTS]),
    "integers": (classifier(bootstrap=False, max_samples=0.5, class_weight={"é": 4}, **SMALL), []),
    "boosting": (AdaBoostClassifier(n_estimators=2, random_state=0, device="cpu"), []),
}  # fmt: skip


@pytest.mark.parametrize("name", FITS)
def test_a_model_of_format_2_says_what_it_did(name, device):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    assert read_file(FOLDER / f"{name}.forest")["format"] == 2
    model = load(FOLDER / f"{name}.forest").set_params(device=device)
    assert_equal(answers(model, problem(name)[0]), expected)


def write_files():
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, (model, arguments) in FITS.items():
        X, y = problem(name)
        model.fit(X[:N_FITTED], y[:N_FITTED], *arguments).save(FOLDER / f"{name}.forest")
        expected[name] = answers(model, X)
    (FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
    write_files()
