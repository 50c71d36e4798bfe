"""Every value that the sweep tries is a legal one, so that no time on a GPU is lost to a fault."""

from functools import cache

import pytest
from numpy.testing import assert_array_equal

from benchmarks import workloads
from gpuforest import AdaBoostClassifier, RandomForestClassifier
from gpuforest.inspection import oob_importance
from gpuforest.sampling import nearest_neighbors
from tools.resources import compile_for
from tools.sweep import SETTINGS

VALUES = [(name, value) for name, (values, _) in SETTINGS.items() for value in values]


def results(device):
    X, y = workloads.multiclass(2200, 18, n_classes=20)
    X[:, 0] = X[:, 0] > 0
    shared = {"random_state": 0, "device": device, "categorical_features": [0]}
    forest = RandomForestClassifier(2, max_depth=5, max_features=None, oob_score=True, **shared)
    return [
        forest.fit(X, y).predict_proba(X),
        forest.oob_decision_function_,
        oob_importance(forest, X, y, random_state=0).by_class,
        AdaBoostClassifier(2, **shared).fit(X[:300], y[:300]).estimator_weights_,
        *nearest_neighbors(X, 3, X[:40], device=device),
    ]


cpu_results = cache(lambda: results("cpu"))
compiled = set()  # the sources that an earlier value has shown to compile


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out.of.bag:UserWarning")
@pytest.mark.parametrize(("name", "value"), VALUES)
def test_a_swept_value_compiles_and_changes_no_result(emulator, monkeypatch, name, value):
    pytest.importorskip("cuda.bindings.nvrtc")
    monkeypatch.setattr(f"gpuforest._backends.cuda.{name}", value)
    for on_gpu, on_cpu in zip(results("cuda"), cpu_results(), strict=True):
        assert_array_equal(on_gpu, on_cpu)
    for source in emulator.sources:
        if source.text not in compiled:
            assert compile_for(source, 90).usage().keys() == source.kernels.keys()
            compiled.add(source.text)
