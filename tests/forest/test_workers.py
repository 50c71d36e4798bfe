"""Fits on several threads or processes."""

import errno
import multiprocessing
import os
import pickle
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone

import gpuforest
from gpuforest._fit import workers
from gpuforest._fit.grow import _Finished
from gpuforest.sampling import SMOTE
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, make_kind


@pytest.fixture(autouse=True, scope="module")
def end_the_processes():
    yield
    get_reusable_executor().shutdown()


@pytest.fixture
def n_workers(monkeypatch):
    """Shares even small fits, and lists how many workers each one had."""
    counts, original = [], workers.Job.map

    def record(job, batches, chosen):
        counts.append((chosen.number, "processes" if chosen.are_processes else "threads"))
        return original(job, batches, chosen)

    monkeypatch.setattr(workers, "SHARED_WORK", 0)
    monkeypatch.setattr(workers.Job, "map", record)
    return counts


@pytest.mark.parametrize(
    "kind",
    [
        "balanced-bags groups",
        "categories regression weights pruned",
        "oblique multiclass subspace sparse",
        "extra regression categories",
    ],
)
@pytest.mark.parametrize("expected", [(2, "threads"), (3, "processes")])
def test_workers_do_not_change_the_forest(n_workers, expected, kind):
    serial, X, y, arguments = make_kind(kind)
    serial.set_params(n_estimators=7).fit(X, y, **arguments)

    shared = clone(serial).set_params(n_jobs=expected[0]).fit(X, y, **arguments)

    assert_same_trees(shared, serial)
    assert n_workers == [(1, "threads"), expected]


def test_a_long_fit_takes_processes_even_for_two_cores(n_workers, monkeypatch):
    monkeypatch.setattr(workers, "LONG_WORK", 0)
    assert_same_trees(*(classifier(n_jobs=n).fit(NORMAL, LABELS) for n in (1, 2)))
    assert n_workers == [(1, "threads"), (2, "processes")]


def test_a_table_that_processes_map_leaves_no_trace_in_the_model(n_workers):
    X = np.random.default_rng(0).normal(size=(140_000, 5))  # each array has over a megabyte
    options = {
        "max_depth": 2,
        "sampler": SMOTE(sampling_strategy=0.002),
        "class_weight": "balanced",
    }
    serial, shared = (classifier(n_jobs=n, **options).fit(X, X[:, 0] > 3) for n in (1, 3))

    assert_same_trees(shared, serial)
    assert b"memmap" not in pickle.dumps(shared)
    assert n_workers == [(1, "threads"), (3, "processes")]


def test_bags_do_not_pile_up_in_the_temporary_folder(n_workers, monkeypatch, tmp_path):
    X, n_files = np.arange(1_100_000)[:, None] % 4, []  # each bag has over a megabyte
    add = _Finished.add

    def count_files(finished, part):
        n_files.append(sum(path.is_file() for path in tmp_path.rglob("*")))
        add(finished, part)

    monkeypatch.setattr(_Finished, "add", count_files)
    get_reusable_executor().shutdown()  # which would keep to its own folder
    with parallel_config(temp_folder=str(tmp_path)):
        classifier(n_estimators=12, max_depth=1, n_jobs=3).fit(X, X[:, 0] > 1)

    assert 0 < max(n_files) < 6  # the table's arrays


def test_a_full_temporary_folder_is_named_and_a_later_fit_works(n_workers, monkeypatch):
    def fill_the_disk(array, path):
        raise OSError(errno.ENOSPC, "No space left on device", path)

    X = np.random.default_rng(0).normal(size=(140_000, 5))
    forest = classifier(max_depth=1, n_jobs=3)
    with monkeypatch.context() as patch:
        patch.setattr("joblib._memmapping_reducer.dump", fill_the_disk)
        with pytest.raises(OSError, match="temporary folder.*No space left.*JOBLIB_TEMP_FOLDER"):
            forest.fit(X, X[:, 0] > 0)
    assert len(forest.fit(X, X[:, 0] > 0)) == forest.n_estimators


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    "start", ["get_backend('cpu')", "Job._call_pickled(lambda _: 0, pickle.dumps(0))"]
)
def test_a_process_that_inherits_dasks_malloc_setting_reuses_its_memory(start):
    script = f"""
import pickle, resource
from gpuforest._backends import get_backend
from gpuforest._fit.workers import Job

def count_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        b"x" * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

slow = count_faults()
{start}
assert count_faults() < slow / 10
"""
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    folder = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script], check=True, cwd=folder, env=environment)


def test_a_caller_that_is_a_worker_or_wants_threads_starts_no_process(n_workers, monkeypatch):
    forest = classifier(n_estimators=8, n_jobs=8)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(forest.fit, NORMAL, LABELS).result()
    with parallel_config("threading"):
        forest.fit(NORMAL, LABELS)
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    forest.fit(NORMAL, LABELS)

    assert n_workers == [(2, "threads")] * 3


def test_a_short_fit_stays_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(workers, "Parallel", None)
    monkeypatch.setattr("gpuforest._core.threads.ThreadPoolExecutor", None)

    assert len(classifier(n_estimators=8, n_jobs=8).fit(NORMAL, LABELS)) == 8


def test_a_worker_process_does_not_import_scikit_learn():
    script = "import sys, gpuforest._fit.workers; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_the_package_lists_and_finds_its_names():
    assert set(gpuforest.__all__) <= set(dir(gpuforest))
    assert [getattr(gpuforest, name).__name__ for name in gpuforest.__all__] == gpuforest.__all__
    assert not hasattr(gpuforest, "RandomForest")
    assert gpuforest.__getattr__("sampling").SMOTE is SMOTE
