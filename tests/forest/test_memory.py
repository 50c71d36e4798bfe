"""Fitting and predicting on a GPU that is short of memory."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends.cuda.backend import CudaBackend
from gpuforest._backends.cuda.grow import growth
from gpuforest._tables import device_of, to_host
from gpuforest.inspection import oob_importance
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, make_kind, regressor

X, Y = NORMAL[:300], NORMAL[:300, 0]
SHORTAGE = r'cuda:0 has [\d,]+ bytes free, too few to {}.* allocating [\d,]+ bytes.*device="cpu"'
ON_THE_CPU = "cuda:0 has no room for all the trees"


@pytest.fixture(autouse=True)
def _without_garbage_collection():
    """Arrays must be released as soon as they are dropped."""
    gc.disable()
    yield
    gc.enable()


def peak_of_one_tree(emulator):
    regressor("cuda", 1).fit(X, Y)
    return emulator.peak_bytes


@pytest.mark.parametrize("kind", ["balanced multiclass hard", "categories", "extra regression"])
def test_a_forest_larger_than_the_gpu_predicts_the_same_bits(emulator, kind):
    forest, rows, y, _ = make_kind(kind)
    forest.set_params(n_estimators=25).fit(rows, y)
    methods = [name for name in ("predict", "predict_proba", "apply") if hasattr(forest, name)]
    expected = [getattr(forest, method)(rows[:20]) for method in methods]
    emulator.total_bytes = forest.trees_.nbytes // 2

    forest.set_params(device="cuda")

    for method, result in zip(methods, expected, strict=True):
        with pytest.warns(RuntimeWarning, match=ON_THE_CPU):
            assert_array_equal(getattr(forest, method)(rows[:20]), result, strict=True)
    assert emulator.peak_bytes == 0


@pytest.mark.parametrize("method", ["permute", "gaussian"])
def test_a_forest_larger_than_the_gpu_has_the_same_importances(emulator, method):
    forest = regressor("cpu", 8).fit(X, Y)
    expected = oob_importance(forest, X, Y, method, random_state=0)
    rows = emulator.upload(X)
    emulator.total_bytes = emulator.used_bytes + forest.trees_.nbytes // 2

    with pytest.warns(RuntimeWarning, match=ON_THE_CPU):
        found = oob_importance(forest.set_params(device="cuda"), rows, Y, method, random_state=0)

    assert_array_equal(found.importances_mean, expected.importances_mean)


def test_trees_on_a_gpu_that_has_since_filled_up_predict_gpu_rows(emulator):
    forest, rows = regressor("cuda", 8).fit(X, Y), emulator.upload(X[:9])
    expected = regressor("cpu", 8).fit(X, Y)
    emulator.total_bytes = emulator.used_bytes + expected.trees_.nbytes // 3

    with pytest.warns(RuntimeWarning, match=ON_THE_CPU):
        predicted = forest.predict(rows)

    assert device_of(predicted) == "cuda:0"
    assert_array_equal(to_host(predicted), expected.predict(X[:9]))
    emulator.total_bytes = emulator.used_bytes
    with (
        pytest.warns(RuntimeWarning, match=ON_THE_CPU),
        pytest.raises(MemoryError, match=SHORTAGE.format("hold the predictions")),
    ):
        forest.predict(rows)
    emulator.total_bytes = 2**30
    forest.predict(rows)
    assert emulator.launches["pack_nodes"] == 1  # the GPU is used again once it has room


@pytest.mark.parametrize("trees_with_room", [1.3, 4])
def test_batches_shrink_until_they_fit(emulator, monkeypatch, trees_with_room):
    emulator.total_bytes = int(trees_with_room * peak_of_one_tree(emulator))
    monkeypatch.setattr(growth, "MEMORY_SHARE", 100)
    monkeypatch.setattr(CudaBackend, "has_room_for", lambda *_: True)
    assert_same_trees(regressor("cuda", 12).fit(X, Y), regressor("cpu", 12).fit(X, Y))


def test_trees_with_no_room_to_be_joined_go_to_the_host(emulator, monkeypatch):
    def concatenate(arrays):
        raise MemoryError

    monkeypatch.setattr(growth, "BATCH_TREES", 2)
    monkeypatch.setattr(emulator, "concatenate", concatenate)
    forest = regressor("cuda").fit(X, Y)
    assert emulator.used_bytes == 0
    assert_same_trees(forest, regressor("cpu").fit(X, Y))


@pytest.mark.parametrize("total_bytes", [999, 20_000, 2**20], ids=["table", "coding", "tree"])
def test_what_cannot_fit_is_named_and_holds_no_memory(emulator, monkeypatch, total_bytes):
    def grow_trees(*_):
        held = emulator.empty(1000, np.uint8)
        return held, emulator.empty(2**40, np.uint8)

    monkeypatch.setattr(CudaBackend, "grow_trees", grow_trees)
    emulator.total_bytes = total_bytes
    with pytest.raises(MemoryError, match=SHORTAGE.format("code a table.*one tree")) as caught:
        regressor("cuda").fit(X, Y)
    assert f"has {total_bytes:,} bytes free" in str(caught.value)
    assert emulator.used_bytes == 0  # although the traceback is still alive


def test_fit_waits_for_its_last_kernel(emulator, monkeypatch):
    waits = []
    monkeypatch.setattr(emulator, "synchronize", lambda: waits.append(emulator.n_launches))
    classifier("cuda").fit(X, LABELS[:300])
    assert waits[-1] == emulator.n_launches
