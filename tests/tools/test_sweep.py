"""Rows are timed and profiled on a GPU, and every value that the sweep tries is a legal one."""

import sys
import time
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

from benchmarks import workloads
from benchmarks.breakdown import break_down
from benchmarks.jobs import OURS, Setup
from benchmarks.measure import measure_on_gpu
from benchmarks.rows import select_rows
from gpuforest import AdaBoostClassifier, RandomForestClassifier
from gpuforest.inspection import oob_importance
from gpuforest.sampling import nearest_neighbors
from tools import sweep
from tools.resources import compile_for

VALUES = [(name, value) for name, (values, _) in sweep.SETTINGS.items() for value in values]


@pytest.fixture
def timed_gpu(runtime, request, monkeypatch):
    """A GPU, with a stand-in for CuPy's events and pool if it is the emulator."""

    class Event:
        def record(self):
            self.ms = time.perf_counter() * 1000

    if "emulator" in request.node.callspec.id:
        pool = SimpleNamespace(
            free_all_blocks=runtime.reset_counters, total_bytes=lambda: runtime.peak_bytes
        )
        cuda = SimpleNamespace(
            Event=Event,
            get_elapsed_time=lambda start, end: end.ms - start.ms,
            runtime=SimpleNamespace(deviceSynchronize=runtime.synchronize),
        )
        cupy = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool, ndarray=Event)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
    return runtime


def test_a_gpu_row_scores_as_on_the_cpu_and_is_broken_down(timed_gpu, tmp_path):
    job = select_rows("fit-1m-cupy")[0].job
    setup = Setup("cuda:0", n_jobs=1, small=True, folder=tmp_path)
    on_cpu = job.prepare(OURS, Setup("cpu", n_jobs=1, small=True, folder=tmp_path))
    assert measure_on_gpu(job, setup, repeats=1).score == on_cpu.score(on_cpu.run())
    breakdown = break_down(job.prepare(OURS, setup), setup.device)
    assert 0 < sum(map(sum, breakdown.kernels.values())) < breakdown.seconds
    assert {"list_rows", "total"} < {line.split()[0] for line in str(breakdown).splitlines()}


def test_the_sweep_times_each_value_of_a_setting(timed_gpu, capsys):
    sweep.main(["neighbors.GROUP_ROWS", "--scale", "small", "--repeats", "1"])
    tried = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert tried == [f"neighbors, neighbors.GROUP_ROWS = {value}" for value in (64, 32, 128)]


@pytest.mark.parametrize("name", sweep.SETTINGS)
def test_the_sweep_names_real_settings_and_rows(name):
    file, constant = name.rsplit(".", 1)
    others, rows = sweep.SETTINGS[name]
    assert getattr(import_module(f"gpuforest._backends.cuda.{file}"), constant) not in others
    assert select_rows(rows)


def results(device):
    X, y = workloads.multiclass(2200, 18, n_classes=20)
    X[:, 0] = X[:, 0] > 0
    shared = {"random_state": 0, "device": device, "categorical_features": [0]}
    forest = RandomForestClassifier(2, max_depth=5, max_features=None, oob_score=True, **shared)
    return [
        forest.fit(X, y).predict_proba(X),
        forest.oob_decision_function_,
        oob_importance(forest, X, y, random_state=0).by_class,
        AdaBoostClassifier(n_estimators=2, **shared).fit(X[:300], y[:300]).estimator_weights_,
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
