"""Fits on shards. Most run on a cluster of threads, and the slow ones on processes."""

import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, mean_absolute_error, r2_score

from gpuforest._model.trees import take_trees
from gpuforest.inspection import oob_importance
from tests.files.models import round_trip
from tests.forest.common import LABELS, NORMAL, assert_same_trees, classifier, make_kind, regressor

dask = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

from gpuforest import distributed  # noqa: E402
from gpuforest.distributed import _dealing, _memory, _shards  # noqa: E402

LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
ROWS = np.arange(120)


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "protocol": "tcp", "set_as_default": False, "memory_limit": 0}
    with dask.Client(n_workers=2, **options, **LOCAL) as client:
        yield client


@pytest.fixture
def fit(client):
    def fit(forest, X, y, n_shards=3, **arguments):
        return distributed.fit(forest, X, y, client, n_shards=n_shards, **arguments)

    return fit


def in_dask(rows, size=50):
    if hasattr(rows, "iloc"):
        return dd.from_pandas(rows, chunksize=size)
    return da.from_array(rows, chunks=(size, 2)[: rows.ndim], asarray=False)


def drawn(forest):
    """Whether each tree drew each of ROWS, if those were both X and y."""
    return np.array([tree.predict(ROWS[:, None]) == ROWS for tree in forest])


def test_each_row_is_in_one_shard_and_shards_mix_the_partitions(fit):
    forest = regressor(n_estimators=7, bootstrap=False)
    holds = drawn(fit(forest, in_dask(ROWS[:, None], 7), in_dask(ROWS, 33)))
    assert holds[:3].sum(axis=0).tolist() == [1] * 120
    assert holds.sum(axis=1).tolist() == [40] * 7
    assert_array_equal(holds[3:], holds[:4])
    assert holds[:3].reshape(3, 4, 30).sum(axis=2).min() >= 8
    other = fit(clone(forest).set_params(random_state=1), in_dask(ROWS[:, None], 7), ROWS)
    assert (drawn(other)[0] == holds[0]).mean() < 0.75


@pytest.mark.parametrize("n_in_turn", [4, 100])
def test_groups_stay_whole(fit, monkeypatch, n_in_turn):
    monkeypatch.setattr(_dealing, "GROUPS_IN_TURN", n_in_turn)
    groups = [*(ROWS[:50] % 12), *(ROWS[50:] % 12.0)]  # integers, and then floats
    holds = drawn(fit(regressor(n_estimators=45), in_dask(ROWS[:, None]), ROWS, groups=groups))
    by_group = holds.reshape(15, 3, 10, 12)  # round, shard, row, group
    assert (by_group == by_group[:, :, :1]).all()
    in_shard = by_group.any(axis=(0, 2))
    assert in_shard.sum(axis=0).tolist() == [1] * 12
    assert n_in_turn < 12 or in_shard.sum(axis=1).tolist() == [4, 4, 4]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_row_is_scored_by_every_tree_that_did_not_draw_it(fit, is_weighted, tmp_path):
    weights = np.where(ROWS < 50, 0, ROWS % 4) if is_weighted else np.ones(120)
    forest, X, kept = regressor(n_estimators=8, oob_score=True), ROWS[:, None], weights > 0
    forest = round_trip(fit(forest, in_dask(X), ROWS, sample_weight=in_dask(weights)), tmp_path)

    votes = np.ma.array([tree.predict(X) for tree in forest], mask=drawn(forest))[:, kept]
    y, w, expected = ROWS[kept], weights[kept], votes.mean(axis=0)
    assert_allclose(forest.oob_prediction_[kept], expected)
    assert np.isnan(forest.oob_prediction_[~kept]).all()
    assert forest.oob_score_ == pytest.approx(r2_score(y, expected, sample_weight=w), abs=1e-12)
    assert_allclose(forest.oob_tree_errors_, np.ma.average((votes - y) ** 2, 1, w))
    curve = [np.ma.average((votes[:n].mean(axis=0) - y) ** 2, 0, w) for n in range(1, 9)]
    assert_allclose(forest.oob_error_curve_, curve)
    assert f"{kept.sum()} of 120" in forest.summary()
    fit(forest.set_params(oob_score=mean_absolute_error), in_dask(X), ROWS, sample_weight=weights)
    assert forest.oob_score_ == pytest.approx(mean_absolute_error(y, expected, sample_weight=w))


@pytest.mark.parametrize("weights", [None, 2.0, np.arange(1.0, 1001)])
def test_a_classifiers_results_follow_from_its_votes(fit, weights):
    forest = classifier(n_estimators=12, oob_score=True)
    fit(forest, in_dask(NORMAL, 400), LABELS, sample_weight=weights)
    weights = np.ones(1000) if np.ndim(weights) == 0 else weights / weights.mean()
    expected = confusion_matrix(
        LABELS, forest.oob_decision_function_.argmax(1), sample_weight=weights
    )
    assert_allclose(forest.oob_confusion_, expected)
    assert 0.85 < forest.oob_score_ == pytest.approx(expected.trace() / 1000)
    with pytest.raises(ValueError, match="on shards"):
        oob_importance(forest, NORMAL, LABELS)
    assert not hasattr(forest, "estimators_samples_")


def test_classes_levels_and_types_are_settled_for_all_shards(fit, tmp_path):
    y = np.array(["ash", "birch", "cedar"])[ROWS // 40].astype(object)
    X = pd.DataFrame({"tree": y, "day": pd.to_datetime(ROWS, unit="D").astype(str), "n": "?"})
    X.loc[60:, "n"], X.loc[119, "tree"], y[119] = ROWS[60:].astype(str), "yew", "yew"
    frame = in_dask(X.assign(y=y), 20)
    frame = frame.map_partitions(
        lambda rows: rows[rows.index // 20 != 1]
    )  # leaves an empty partition
    with pytest.warns(UserWarning, match=r"'n' of X holds '\?'") as caught:
        forest = fit(classifier(bootstrap=False), frame[list(X)], frame["y"])
    assert len(caught) == 1
    with pytest.warns(UserWarning, match=r"'\?'"):
        whole, shares = classifier().fit(X, y), round_trip(forest, tmp_path).predict_proba(X)
    assert forest._fitted.schema.encodings == whole._fitted.schema.encodings
    assert forest.classes_.tolist() == ["ash", "birch", "cedar", "yew"]
    assert shares[119, 3] == 1 / 3  # one shard holds that row
    assert (forest.classes_[shares.argmax(axis=1)] == y)[ROWS // 20 != 1].mean() > 0.95


@pytest.mark.parametrize(
    "kind",
    [
        "balanced-bags groups",
        "categories regression weights pruned",
        "oblique regression weights categories",
        "oblique multiclass subspace sparse",
        "extra regression categories",
    ],
)
def test_every_kind_of_forest_learns_on_shards_alike_on_every_device(fit, kind, device):
    forest, X, y, arguments = make_kind(kind)
    rows = in_dask(sparse.csr_matrix(X) if sparse.issparse(X) else X, 110)
    forest.set_params(n_estimators=30 if device == "cpu" else 3, oob_score=True)
    found = fit(clone(forest).set_params(device=device), rows, y, 2, **arguments)
    assert found.device_.startswith(device)
    if device == "cpu":
        forest.set_params(bootstrap=True, oob_score=False)
        half = forest.fit(X[::2], y[::2], **{name: v[::2] for name, v in arguments.items()})
        weights = arguments["sample_weight"][1::2] if "weights" in kind else None
        assert found.oob_score_ > half.score(X[1::2], y[1::2], weights) - 0.1
    else:
        assert_same_trees(found, fit(forest, rows, y, 2, **arguments))
        assert found.oob_score_ == forest.oob_score_


def test_several_outputs(fit):
    X, Y = in_dask(NORMAL, 400), np.c_[NORMAL[:, 0], 1000 * NORMAL[:, 1]]
    forest = fit(regressor(n_estimators=6, oob_score=True), X, in_dask(Y, 300))
    assert forest.oob_score_ == pytest.approx(r2_score(Y, forest.oob_prediction_))
    labels = pd.DataFrame({"a": LABELS, "b": np.where(np.arange(1000) < 990, "u", "v")})
    forest = fit(classifier(n_estimators=6, oob_score=True), X, labels)
    assert [classes.tolist() for classes in forest.classes_] == [[False, True], ["u", "v"]]
    assert 0.8 < forest.oob_score_ < forest.score(NORMAL, labels)


def test_a_warm_start_adds_trees_of_shards(fit):
    y = np.digitize(NORMAL[:, 0], [-1, 1])
    forest, later = classifier(warm_start=True).fit(NORMAL, y), y != 1
    fit(forest.set_params(n_estimators=7), in_dask(NORMAL[later], 200), y[later])
    assert_same_trees(forest[:3], classifier().fit(NORMAL, y))
    assert (len(forest), set(forest[3:].predict(NORMAL))) == (7, {0, 2})
    with pytest.raises(ValueError, match="needs the same classes"):
        fit(forest.set_params(n_estimators=10), in_dask(NORMAL, 500), y + 1)
    with pytest.raises(ValueError, match="no out-of-bag results"):
        fit(forest.set_params(oob_score=True), in_dask(NORMAL, 500), y)


def test_rows_are_paired_as_in_a_gathered_fit(fit):
    frame = pd.DataFrame({"x": ROWS, "y": ROWS, "key": ROWS % 7}).sample(frac=1, random_state=0)
    lazy, forest = in_dask(frame), regressor(bootstrap=False)
    shuffled, unsized = lazy.set_index("key"), in_dask(frame.reset_index(drop=True))
    for X, y in [
        (lazy[["x"]], frame["y"]),
        (lazy[["x"]], in_dask(frame["y"], 13)),
        (shuffled[["x"]], shuffled["y"]),
        (unsized[["x"]].values, unsized["y"]),
        (unsized[["x"]], in_dask(frame["y"].to_numpy(), 13)),
        (frame[["x"]].to_numpy(), frame["y"].tolist()),
    ]:
        with pytest.warns() if hasattr(X, "columns") else mock.MagicMock():  # of the names
            assert drawn(fit(forest, X, y)).any(axis=0).all()
    for X, y, message in [
        (lazy[["x"]], frame["y"].to_numpy(), "y has no index"),
        (in_dask(frame[["x"]].to_numpy()), lazy["y"], "X has no index"),
        (lazy[["x"]], frame["y"][1:], "X has 120 rows, but y has 119"),
        (in_dask(ROWS[:, None]), ROWS[1:], "X has 120 rows, but y has 119"),
        (lazy[["x"]], lazy["y"].clear_divisions().repartition(npartitions=2), "3 partitions"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(forest, X, y)


def test_bad_input_leaves_the_earlier_fit_and_an_empty_cluster(fit, client):
    forest, X = classifier().fit(NORMAL, LABELS), in_dask(NORMAL, 500)
    for message, arguments in [
        ("n_shards must be an integer", {"n_shards": 0}),
        ("n_shards must be an integer", {"n_shards": 2.0}),
        ("a tree for each shard", {"n_shards": 4}),
        ("more than the 2 groups", {"groups": LABELS}),
        ("groups contains missing", {"groups": np.full(1000, np.nan)}),
        ("more than the 2 rows", {"sample_weight": np.arange(1000) < 2}),
        ("Every sample_weight is zero", {"sample_weight": 0}),
        ("not negative", {"sample_weight": -1}),
        ("infinity in column 4", {"X": X + np.array([0, 0, 0, 0, np.inf])}),
        ("X is empty", {"X": X[:0], "y": LABELS[:0]}),
        ("2 dimensions", {"X": X[:, 0]}),
        ("y is None", {"y": None}),
        ("of different types", {"y": [1] * 500 + ["a"] * 500}),
        ("only by spaces", {"y": ["a"] * 500 + ["a "] * 500}),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(forest, **{"X": X, "y": LABELS} | arguments)
    assert_same_trees(forest, classifier().fit(NORMAL, LABELS))
    for _ in range(100):
        if not (held := [key for keys in client.has_what().values() for key in keys]):
            break
        time.sleep(0.05)
    assert not held


def test_a_table_too_large_to_gather_is_refused_unread(fit):
    def unreadable(block):
        raise AssertionError

    X = da.zeros((10**11, 100), chunks=(10**9, 100)).map_blocks(unreadable, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match=r"X takes about 72.76 TiB.* Pass n_shards=\d+ or more"):
        fit(regressor(), X, X[:, 0], n_shards=1)


def set_workers(client, monkeypatch, memory_limit, nthreads=1, status="running"):
    worker = {"memory_limit": memory_limit, "nthreads": nthreads, "status": status}
    info = {"workers": {"only": worker | {"metrics": {"task_counts": {}}}}}
    monkeypatch.setattr(client, "scheduler_info", lambda n_workers: info)


def test_frames_and_shards_too_large_for_a_worker_are_refused(fit, client, monkeypatch):
    set_workers(client, monkeypatch, 20_000)
    X = in_dask(pd.DataFrame(NORMAL), 250)
    for n_shards, start in [(1, r"X takes about [34]\d"), (2, "a shard takes about 125.00 kiB")]:
        with pytest.raises(ValueError, match=rf"{start}.* 19.53 kiB. Pass n_shards=[456]\d"):
            fit(regressor(), X, X[0], n_shards)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_shards", "n_threads"),
    [(3_000_000, 28, 2, 1), (3_600_000, 28, 4, 1), (5_000_000, 2, 2, 1), (3_600_000, 28, 16, 8)],
)
def test_shards_that_would_exhaust_a_worker_are_refused_with_a_number_that_passes(
    monkeypatch, n_rows, n_columns, n_shards, n_threads
):
    set_workers(client := mock.Mock(), monkeypatch, 450e6, n_threads)
    sizes = 4 * n_rows * n_columns, n_rows
    with pytest.raises(ValueError, match="growing trees on") as refusal:
        _memory.refuse_large_shards(client, *sizes, n_shards)
    _memory.refuse_large_shards(client, *sizes, int(str(refusal.value).split("=")[-1].split()[0]))


def test_a_forest_too_large_to_score_on_the_workers_is_refused(fit, client, monkeypatch):
    set_workers(client, monkeypatch, 200_000)
    forest, X = regressor(n_estimators=100, oob_score=True), in_dask(ROWS[:, None])
    with pytest.raises(ValueError, match=r"The forest will take about .* Set oob_score=False"):
        fit(forest, X, ROWS, 2)
    assert len(fit(forest.set_params(oob_score=False), X, ROWS, 2)) == 100


@pytest.mark.parametrize("n_shards", [1, 2])
def test_a_fit_ends_if_its_worker_stays_paused(monkeypatch, n_shards):
    monkeypatch.setattr(_memory, "WATCH_SECONDS", 0.02)
    monkeypatch.setattr(_memory, "STALL_SECONDS", 0.2)

    class Pauses(dask.WorkerPlugin):
        def setup(self, worker):
            self.worker = worker

        def transition(self, key, start, finish, **_):
            if finish == "memory" and "grow" in str(key) and "grower" not in str(key):
                self.worker.status = dask.Status.paused

    options = {"processes": False, "protocol": "tcp", "set_as_default": False, "memory_limit": 0}
    with dask.Client(n_workers=1, **options, **LOCAL) as client:
        client.register_plugin(Pauses())
        with pytest.raises(MemoryError, match=r"paused a worker .* stood still.*shards"):
            distributed.fit(classifier(), in_dask(NORMAL, 500), LABELS, client, n_shards=n_shards)


@pytest.mark.parametrize(
    "error",
    [
        dask.KilledWorker("grow", mock.Mock(), 3),
        MemoryError("Task 'tree' has 2 GiB worth of input dependencies, but"),
    ],
)
def test_dasks_errors_for_lack_of_memory_give_advice(client, error):
    watching = _memory.watching_memory(client, [], "Do this.")
    with pytest.raises(MemoryError, match=r"memory.*\. Do this"), watching:
        raise error


def test_a_partition_that_changes_between_the_readings_is_refused(fit, tmp_path):
    def labels(block):
        is_again = (tmp_path / "read").exists()
        (tmp_path / "read").touch()
        return block + is_again

    y = in_dask(ROWS % 2, 120).map_blocks(labels, meta=ROWS[:0])
    with pytest.raises(ValueError, match="other rows when it was read again"):
        fit(classifier(), in_dask(ROWS[:, None], 120), y)


def test_a_paused_worker_returns_its_freed_memory_and_busy_ones_go_on(monkeypatch):
    monkeypatch.setattr(_memory, "WATCH_SECONDS", 0.001)
    monkeypatch.setattr(_memory, "STALL_SECONDS", 0)
    client, asked, future = mock.Mock(), threading.Semaphore(0), mock.Mock(done=lambda: False)
    workers = {
        "full": {"status": "paused", "metrics": {"task_counts": {}}},
        "busy": {"status": "running", "metrics": {"task_counts": {"executing": 1}}},
    }
    client.scheduler_info.return_value = {"workers": workers}
    client.run.side_effect = lambda *_, **__: asked.release()
    with _memory.watching_memory(client, [future], ""):
        assert all(asked.acquire(timeout=10) for _ in range(4))
    assert client.run.call_args.kwargs["workers"] == ["full"]
    future.release.assert_not_called()


def test_the_caller_holds_each_tree_once(monkeypatch):
    monkeypatch.setattr(_shards, "FETCH_BYTES", 1)
    forest = regressor(n_estimators=40, max_features=1).fit(NORMAL, NORMAL[:, 0])
    trees = take_trees(
        forest.trees_, np.arange(800) % 40
    )  # so that other threads' memory is little
    client = mock.Mock(gather=lambda some: [take_trees(trees, some)])
    lengths = {name: len(getattr(trees, name)) for name in _shards._NODE_ARRAYS}
    grown = _shards._Grown(lengths, 800, trees.nbytes, "cpu")
    tracemalloc.start()
    fetched = _shards._fetch_trees(client, range(800), [grown])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(fetched.children, trees.children)
    assert trees.nbytes < peak < 1.3 * trees.nbytes


@pytest.mark.slow
@mock.patch.dict(os.environ)  # Dask sets its workers' variables here too
def test_a_table_of_four_times_a_workers_memory_fits(tmp_path):
    psutil, rng = pytest.importorskip("psutil"), da.random.default_rng(0)
    X = rng.standard_normal((5_000_000, 100), chunks=(80_000, 100), dtype=np.float32)
    y, forest = X[:, 0] > 0, classifier(n_estimators=80, max_depth=3)
    options = {"memory_limit": X.nbytes // 4, "local_directory": tmp_path}
    with dask.Client(n_workers=2, **options, **LOCAL), ThreadPoolExecutor(1) as pool:
        with pytest.raises(ValueError, match="Pass n_shards=80"):
            distributed.fit(forest, X, y)
        used = [psutil.Process().memory_info().rss]
        fitting = pool.submit(distributed.fit, forest, X, y, n_shards=80)
        while wait([fitting], 0.02).not_done:
            used.append(psutil.Process().memory_info().rss)
    assert fitting.result().feature_importances_.argmax() == 0
    assert max(used) - used[0] < X.nbytes / 10


class Dies(dask.WorkerPlugin):
    """The first worker to start a task of this name ends its process. Dask starts another."""

    def __init__(self, prefix, marker):
        self.prefix, self.marker = prefix, marker

    def transition(self, key, start, finish, **_):
        if finish == "executing" and str(key).startswith(f"('{self.prefix}-"):
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)


@pytest.mark.slow
@mock.patch.dict(os.environ)  # Dask sets its workers' variables here too
def test_neither_the_workers_nor_their_deaths_change_the_forest(fit, tmp_path):
    forest, X, y, arguments = make_kind("categories regression weights")
    X, forest = in_dask(X), forest.set_params(n_estimators=8, oob_score=True)
    expected = fit(clone(forest), X, y, 4, **arguments)
    with dask.LocalCluster(n_workers=1, **LOCAL) as cluster, dask.Client(cluster) as client:
        for step, n_workers in [("count", 1), ("grow", 1), ("piece", 2), ("tree", 2), ("score", 2)]:
            cluster.scale(n_workers)
            client.wait_for_workers(n_workers)
            client.register_plugin(Dies(step, tmp_path / step), name="dies")
            distributed.fit(forest, X, y, n_shards=4, **arguments)
            assert (tmp_path / step).exists()
            assert_same_trees(forest, expected)
            assert_array_equal(forest.oob_prediction_, expected.oob_prediction_)
