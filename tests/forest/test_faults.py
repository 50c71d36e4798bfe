"""Fits that are interrupted, or whose device fails."""

import _thread
import multiprocessing
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpuforest import AdaBoostClassifier
from gpuforest._backends.cpu.grow import growth
from gpuforest._core.threads import map_threads, stop_if_abandoned
from gpuforest._fit.tree_inputs import TreeInputs
from gpuforest.sampling import SMOTE
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, regressor

X, Y = NORMAL[:80], LABELS[:80]
OTHER_X, OTHER_Y = NORMAL[80:160, :3], np.where(NORMAL[80:160, 0] > 0.5, "rare", "common")
MODELS = {
    "forest": classifier("cuda", 2, max_depth=2, oob_score=True),
    "sampler": classifier("cuda", 2, max_depth=2, sampler=SMOTE()),
    "boosting": AdaBoostClassifier(n_estimators=2, device="cuda", random_state=0),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of rows never out of bag


def inject(monkeypatch, owner, name, number, fault):
    """Call `fault` ahead of that call of `owner.name`. Returns a counter of the calls."""
    original, calls = getattr(owner, name), count()

    def faulty(*arguments):
        if next(calls) == number:
            fault()
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    return calls


def count_calls(owner, name, work):
    with pytest.MonkeyPatch.context() as patch:
        calls = inject(patch, owner, name, None, None)
        work()
    return next(calls)


def raises(kind, *message):
    def fault():
        raise kind(*message)

    return fault


@pytest.fixture
def press_ctrl_c():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, handler)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_ctrl_c_stops_every_thread_within_its_batch(monkeypatch, press_ctrl_c, n_jobs):
    forest = regressor("cpu", n_jobs=n_jobs).fit(X, X[:, 0])
    saved, threads = pickle.dumps(forest), set(threading.enumerate())
    rows = np.random.default_rng(0).normal(size=(30_000, 20))

    with monkeypatch.context() as patch, parallel_config("threading"):
        inject(patch, growth, "find_cuts", 1, press_ctrl_c)
        finished = inject(patch, growth, "number_nodes", None, None)
        with pytest.raises(KeyboardInterrupt):
            forest.set_params(n_estimators=1000).fit(rows, rows.sum(axis=1))

    assert set(threading.enumerate()) <= threads
    assert next(finished) == 0
    assert pickle.dumps(forest.set_params(n_estimators=3)) == saved
    assert_same_trees(forest.fit(X, X[:, 1]), regressor("cpu").fit(X, X[:, 1]))


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_ends_the_worker_processes(monkeypatch, press_ctrl_c):
    forest = regressor("cpu", n_jobs=3).fit(X, X[:, 0])
    saved, others = pickle.dumps(forest), set(multiprocessing.active_children())
    rows, started = np.random.default_rng(0).normal(size=(30_000, 20)), set()

    def interrupt():
        started.update(set(multiprocessing.active_children()) - others)
        press_ctrl_c()

    inject(monkeypatch, TreeInputs, "of_batch", 6, interrupt)  # once a first batch is back
    with pytest.raises(KeyboardInterrupt):
        forest.set_params(n_estimators=1000, max_depth=2).fit(rows, rows.sum(axis=1))

    assert len(started) == 3
    assert not any(process.is_alive() for process in started)
    assert pickle.dumps(forest.set_params(n_estimators=3, max_depth=None)) == saved


def work_until_abandoned():
    for _ in range(1000):
        time.sleep(0.01)
        stop_if_abandoned()


@pytest.mark.usefixtures("press_ctrl_c")
def test_ctrl_c_that_does_not_wake_the_waiting_caller_still_stops_the_job():
    finished = []

    def job(number):
        time.sleep(0.2)  # until the caller waits
        _thread.interrupt_main()
        work_until_abandoned()
        finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        list(map_threads(job, [0], 2))
    assert not finished


def test_ctrl_c_while_a_thread_starts_does_not_leave_it_running(monkeypatch):
    threads, working, start = set(threading.enumerate()), threading.Event(), threading.Thread.start

    def job(_):
        working.set()
        try:
            work_until_abandoned()
        finally:
            time.sleep(0.2)

    def interrupted_start(thread):
        start(thread)
        working.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        list(map_threads(job, [0], 2))
    assert set(threading.enumerate()) <= threads


def test_a_job_that_fails_ends_the_others():
    started, threads = [], set(threading.enumerate())

    def job(number):
        started.append(number)
        return 1 // (number - 5)

    with pytest.raises(ZeroDivisionError):
        list(map_threads(job, range(1000), 2))
    assert len(started) < 10
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
def test_a_fit_that_dies_in_any_launch_leaves_the_earlier_model(emulator, name, kind):
    model = clone(MODELS[name]).fit(X, Y)
    n_pointers = count_calls(emulator, "address", lambda: clone(model).fit(OTHER_X, OTHER_Y))
    expected, members = model.predict_proba(X), dict(vars(model))
    used_bytes = emulator.used_bytes

    for number in np.linspace(0, n_pointers - 1, 12, dtype=int):
        with pytest.MonkeyPatch.context() as patch:
            inject(patch, emulator, "address", number, raises(kind))
            with pytest.raises(kind):
                model.fit(OTHER_X, OTHER_Y)
        assert emulator.used_bytes == used_bytes, number
        assert vars(model).keys() == members.keys()
        assert all(getattr(model, key) is member for key, member in members.items())

    assert_array_equal(model.predict_proba(X), expected)
    on_cpu = clone(model).set_params(device="cpu")
    assert_same_trees(model.fit(OTHER_X, OTHER_Y), on_cpu.fit(OTHER_X, OTHER_Y))


def test_the_traceback_of_ctrl_c_holds_no_working_memory(emulator, monkeypatch):
    inject(monkeypatch, emulator, "synchronize", 3, raises(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt) as caught:  # kept, as in a notebook
        classifier("cuda").fit(X, Y)
    assert "grow_trees" in [entry.name for entry in caught.traceback]
    assert emulator.used_bytes == 0


def test_a_warm_start_that_dies_leaves_the_earlier_trees(emulator, monkeypatch):
    forest = classifier("cuda", 2, warm_start=True).fit(X, Y)
    inject(monkeypatch, emulator, "synchronize", 3, raises(RuntimeError))
    with pytest.raises(RuntimeError):
        forest.set_params(n_estimators=4).fit(X, Y)
    assert_same_trees(forest, classifier("cpu", 2).fit(X, Y))
    assert_same_trees(forest.fit(X, Y), classifier("cpu", 4).fit(X, Y))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the CPU may score out of bag
@pytest.mark.parametrize("name", MODELS)
def test_any_refused_allocation_is_made_up_for_or_explained(emulator, name):
    expected = clone(MODELS[name]).set_params(device="cpu").fit(X, Y)
    n_allocations = count_calls(emulator, "empty", lambda: clone(MODELS[name]).fit(X, Y))
    shortage = raises(MemoryError, "Out of memory allocating 1,024 bytes")

    for number in np.linspace(0, n_allocations - 1, 20, dtype=int):
        with pytest.MonkeyPatch.context() as patch:
            inject(patch, emulator, "empty", number, shortage)
            try:
                model = clone(MODELS[name]).fit(X, Y)
            except MemoryError as error:
                assert re.search(r"has [\d,]+ bytes free.*1,024 bytes", str(error)), number
            else:
                assert_same_trees(model, expected)
                assert getattr(model, "oob_score_", None) == getattr(expected, "oob_score_", None)
                del model
        assert emulator.used_bytes == 0, number


@pytest.mark.gpu
def test_a_limit_on_the_pool_of_cupy_is_explained_and_a_small_fit_then_works(gpu):
    pool = pytest.importorskip("cupy").get_default_memory_pool()
    rows = np.random.default_rng(0).standard_normal((2**20, 32), np.float32)
    pool.free_all_blocks()
    limit = pool.get_limit()
    pool.set_limit(size=pool.total_bytes() + 2**25)  # half of the table's codes
    try:
        with pytest.raises(MemoryError, match=r"has [\d,]+ bytes free.*allocating [\d,]+ bytes"):
            classifier("cuda").fit(rows, rows[:, 0] > 0)
        assert_same_trees(classifier("cuda").fit(X, Y), classifier("cpu").fit(X, Y))
    finally:
        pool.set_limit(size=limit)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_forked_after_the_import_alone_fits_as_its_parent_would():
    script = """
import multiprocessing, warnings
from gpuforest import RandomForestClassifier

def fit():
    warnings.simplefilter("error")
    forest = RandomForestClassifier(4, n_jobs=2, random_state=0).fit([[0], [1]] * 9, [0, 1] * 9)
    return forest.device_, forest.predict([[0], [1]]).tolist()

with multiprocessing.get_context("fork").Pool(1) as pool:
    in_child = pool.apply(fit)
assert in_child == fit() and in_child[1] == [0, 1]
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2], timeout=300
    )
