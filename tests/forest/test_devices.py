"""One forest on every device, whatever the threads, the batches or the place of the data."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets
from sklearn.base import clone, is_classifier

from gpuforest import DeviceError
from gpuforest._backends import device as device_choice
from gpuforest._backends import get_backend
from gpuforest._tables import device_of, to_host
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, regressor

X, Y = NORMAL[:300], LABELS[:300]


def remove_gpus(monkeypatch):
    def open_runtime(index):
        raise device_choice.NoGpuError("No GPU was found.")

    monkeypatch.setattr(device_choice, "open_runtime", open_runtime)


@pytest.mark.parametrize(
    ("load", "forest"),
    [
        (datasets.load_breast_cancer, classifier()),
        (datasets.load_digits, classifier(min_samples_leaf=2)),
        (datasets.load_wine, classifier(criterion="entropy", bootstrap=False)),
        (datasets.load_diabetes, regressor()),
    ],
    ids=["breast cancer", "digits", "wine", "diabetes"],
)
@pytest.mark.parametrize("missing_share", [0, 0.1])
def test_real_rows_give_the_same_forest_on_both_devices(runtime, load, forest, missing_share):
    X, y = load(return_X_y=True)
    X = np.where(np.random.default_rng(0).random(X.shape) < missing_share, np.nan, X)
    on_cpu, on_gpu = (
        clone(forest).set_params(device=device).fit(X[::2], y[::2]) for device in ("cpu", "cuda")
    )
    assert (on_cpu.device_, on_gpu.device_) == ("cpu", "cuda:0")
    for method in ["predict", "apply"] + ["predict_proba"] * is_classifier(forest):
        assert_array_equal(getattr(on_gpu, method)(X), getattr(on_cpu, method)(X), strict=True)
    assert_same_trees(on_gpu, on_cpu)
    assert_array_equal(on_gpu.feature_importances_, on_cpu.feature_importances_)


@pytest.mark.parametrize("batches_with_room", [0, 1, 9])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_batches_do_not_change_the_forest(device, monkeypatch, batch_size, batches_with_room):
    expected = classifier("cpu", 5, max_depth=4).fit(X, Y)
    backend_type, answers = type(get_backend(device)), iter([True] * batches_with_room)
    monkeypatch.setattr(backend_type, "trees_per_batch", lambda *_: batch_size)
    monkeypatch.setattr(backend_type, "has_room_for", lambda *_: next(answers, False))
    forest = classifier(device, 5, max_depth=4).fit(X, Y)
    assert_array_equal(forest.predict_proba(X), expected.predict_proba(X))
    assert_same_trees(forest, expected)


def test_a_tree_does_not_depend_on_how_many_follow(device):
    few, many = (classifier(device, n).fit(X, Y).apply(X) for n in (2, 5))
    assert_array_equal(few, many[:, :2])


def test_threads_may_share_a_forest(device):
    forest = classifier(device).fit(X, Y)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(forest.predict_proba, [X] * 8))
    assert_array_equal(results, [classifier().fit(X, Y).predict_proba(X)] * 8)


@pytest.mark.parametrize("choice", ["auto", "cuda", "cuda:0", "cpu"])
def test_gpu_input_gets_gpu_results(runtime, choice):
    expected, rows, labels = classifier().fit(X, Y), runtime.upload(X), runtime.upload(Y)
    forest = classifier(choice).fit(rows, labels)
    assert forest.device_ == ("cpu" if choice == "cpu" else "cuda:0")
    for method in ("predict", "predict_proba", "predict_log_proba", "apply"):
        result = getattr(forest, method)(rows)
        assert device_of(result) == "cuda:0"
        assert_array_equal(to_host(result), getattr(expected, method)(X), strict=True)
    assert forest.score(rows, labels) == expected.score(X, Y)
    assert_array_equal(to_host(rows), X)


def test_labels_that_a_gpu_cannot_hold_come_back_in_numpy(runtime):
    words = np.where(Y, "yes", "no")
    predicted = classifier("cuda").fit(runtime.upload(X), words).predict(runtime.upload(X))
    assert_array_equal(predicted, classifier().fit(X, words).predict(X), strict=True)


def test_bad_gpu_input_is_refused(runtime):
    bad = {"2D array": X[:, 0], "Complex": X + 1j, "infinity in column 0": X + np.inf}
    for message, table in bad.items():
        with pytest.raises(ValueError, match=message):
            classifier("cuda").fit(runtime.upload(table), Y)


@pytest.mark.gpu
def test_pytorch_tensors_are_read_where_they_lie(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    expected = regressor().fit(X, X[:, 0]).predict(X)
    for place, home in (("cpu", None), ("cuda", "cuda:0")):
        rows = torch.tensor(X.T.copy(), device=place, requires_grad=True).T
        predicted = regressor("cuda").fit(rows, rows[:, 0]).predict(rows)
        assert device_of(predicted) == home
        assert_array_equal(to_host(predicted), expected)


def test_set_params_moves_prediction(emulator):
    forest = classifier("cpu").fit(X, Y)
    expected = forest.predict_proba(X)
    launches = []
    for device in ("cuda", "cuda", "cpu"):
        emulator.reset_counters()
        assert_array_equal(forest.set_params(device=device).predict_proba(X), expected)
        launches.append(emulator.n_launches)
    assert launches[0] > launches[1] > launches[2] == 0  # the first call also packs the trees
    assert forest.device_ == "cpu"


def test_cuda_never_falls_back(monkeypatch):
    remove_gpus(monkeypatch)
    forest = classifier("auto").fit(X, Y)
    expected = forest.predict_proba(X)
    forest.set_params(device="cuda")
    for call in (forest.predict, lambda X: forest.fit(X, ~Y)):
        with pytest.raises(DeviceError, match="No GPU"):
            call(X)
    assert_array_equal(forest.set_params(device="cpu").predict_proba(X), expected)


def test_a_pickle_predicts_on_its_gpu_if_it_can_and_else_on_the_cpu(emulator, monkeypatch):
    forest = classifier("cuda").fit(X, Y)
    expected, saved = forest.predict_proba(X), pickle.dumps(forest)
    emulator.reset_counters()
    assert_array_equal(pickle.loads(saved).predict_proba(X), expected)
    assert emulator.n_launches

    remove_gpus(monkeypatch)
    loaded = pickle.loads(saved)
    with pytest.warns(RuntimeWarning, match="saved with device='cuda'") as caught:
        assert_array_equal([loaded.predict_proba(X), loaded.predict_proba(X)], [expected] * 2)
    assert len(caught) == 1
    with pytest.raises(DeviceError):
        loaded.fit(X, Y)
    with pytest.raises(DeviceError):
        loaded.set_params(device="cuda:1").predict(X)


def test_a_gpu_fit_loads_in_a_process_without_gpu_or_cupy(runtime, monkeypatch):
    forest = classifier("cuda").fit(X, Y)
    script = """
import pickle, sys
sys.modules["cupy"] = None
forest, X = pickle.load(sys.stdin.buffer)
pickle.dump(forest.predict_proba(X), sys.stdout.buffer)
"""
    expected = forest.predict_proba(X)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((forest, X)),
        cwd=Path(__file__).parents[2],
    )
    assert_array_equal(pickle.loads(output), expected)


def test_a_pickle_holds_neither_rows_nor_a_predictor():
    sizes = []
    for n_rows in (1000, 30_000):
        rows = np.random.default_rng(0).normal(size=(n_rows, 5))
        forest = regressor("cpu", 10, max_depth=3).fit(rows, rows[:, 0])
        sizes.append(len(pickle.dumps(forest)))
    forest.predict(X)
    assert len(pickle.dumps(forest)) == sizes[1] < 1.1 * sizes[0]
