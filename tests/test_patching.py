"""`patch_sklearn` and `python -m gpuforest run`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import is_classifier

from gpuforest import IsolationForest, from_sklearn, patch_sklearn, unpatch_sklearn
from gpuforest.__main__ import main
from tests.forest.common import ESTIMATORS, LABELS, NORMAL

X, Y = NORMAL[:200].astype(np.float32), LABELS[:200]


def run_script(folder, source, *arguments):
    """In a new process that sees no GPU, and none of the variables that steer tests."""
    (folder / "script.py").write_text(source)
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "SKLEARN_"))}
    paths = [str(Path(__file__).parents[1]), *map(os.path.abspath, sys.path)]
    variables |= {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "gpuforest", "run", str(folder / "script.py"), *arguments]
    return subprocess.run(command, env=variables, cwd=folder.parent, capture_output=True, text=True)


@pytest.fixture
def patch():
    """A test calls it after its imports, which would else keep our classes for later tests."""
    yield patch_sklearn
    unpatch_sklearn()


def test_five_names_change_and_change_back_even_after_two_patches(patch):
    before = dict(vars(ensemble))
    patch()
    patch()
    assert {getattr(ensemble, n) for n in before if getattr(ensemble, n) is not before[n]} == {
        *ESTIMATORS,
        IsolationForest,
    }
    unpatch_sklearn()
    assert all(getattr(ensemble, name) is before[name] for name in before)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_shap_and_treelite_take_a_patched_forest(patch, kind):
    shap, treelite = pytest.importorskip("shap"), pytest.importorskip("treelite")
    patch()
    forest = getattr(ensemble, kind.__name__)(5, max_depth=4, random_state=0).fit(X, Y)
    expected = forest.predict_proba(X) if is_classifier(forest) else forest.predict(X)
    explanation = shap.TreeExplainer(forest)(X)
    assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)
    found = treelite.gtil.predict(treelite.sklearn.import_model(forest), X)
    assert_allclose(found.squeeze(), expected, atol=1e-9)


def test_exchange_still_means_scikit_learns_own_forests(patch):
    original = ensemble.RandomForestClassifier(2).fit(X, Y)
    patch()
    exported = from_sklearn(original).to_sklearn()
    assert type(exported) is type(original)
    assert_array_equal(exported.predict_proba(X), original.predict_proba(X))


def test_a_script_gets_our_forests_its_arguments_its_folder_and_its_exit_status(tmp_path):
    (tmp_path / "beside.py").write_text("STATUS = 3")
    source = """
import sys, beside
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import partial_dependence
forest = RandomForestRegressor(2).fit([[0.0], [1.0]], [0, 1])
partial_dependence(forest, [[0.0], [1.0]], [0])
print(__name__, forest.device_, *sys.argv[1:])
sys.exit(beside.STATUS)
"""
    done = run_script(tmp_path, source, "--", "-h", "--rows", "x")
    assert (done.stdout, done.returncode) == ("__main__ cpu -- -h --rows x\n", 3), done.stderr


def test_imbalanced_learns_forest_works_in_a_patched_script(tmp_path):
    pytest.importorskip("imblearn")
    source = """
from imblearn.ensemble import BalancedRandomForestClassifier as Forest
print(*Forest(9, random_state=0).fit([[0], [1]] * 9, [0, 1] * 9).predict([[0], [1]]))
"""
    done = run_script(tmp_path, source)
    assert done.stdout == "0 1\n", done.stderr


def test_a_missing_script_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", str(tmp_path / "absent.py")])
    assert "absent.py" in capsys.readouterr().err
