"""Fits and predictions on a real cluster of processes, on this host."""

import gc
import os
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpuforest import (
    AdaBoostClassifier,
    DeviceError,
    IsolationForest,
    RandomForestQuantileRegressor,
)
from gpuforest.sampling import SMOTE, RandomUnderSampler
from tests.forest.common import (
    KINDS,
    LABELS,
    NORMAL,
    OUTPUT_KINDS,
    assert_same_trees,
    classifier,
    make_kind,
    regressor,
)

dask = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

from gpuforest import distributed  # noqa: E402
from gpuforest.distributed._gathering import gather_rows  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}


def assert_same_fit(found, expected):
    assert_same_trees(found, expected)
    for name in ("score", "error_curve", "tree_errors", "decision_function", "prediction"):
        if hasattr(expected, name := f"oob_{name}_"):
            assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)


def check_fit(forest, X, y, client=None, **arguments):
    expected = clone(forest).fit(X, y, **arguments)
    assert distributed.fit(forest, X, y, client, **arguments) is forest
    assert_same_fit(forest, expected)


def check_kinds(client):
    for kind in KINDS + OUTPUT_KINDS[1::3]:
        forest, X, y, arguments = make_kind(kind)
        check_fit(forest.set_params(oob_score=forest.bootstrap), X, y, client, **arguments)
    check_fit(classifier(monotonic_cst=[-1, 1, 0, 0, 0]), NORMAL, LABELS)
    check_fit(regressor(criterion="poisson"), NORMAL, np.exp(NORMAL[:, 0]))
    check_fit(regressor(criterion="absolute_error", max_leaf_nodes=9), NORMAL, NORMAL[:, 0])
    for sampler in (SMOTE(), RandomUnderSampler()):
        check_fit(classifier(sampler=sampler, oob_score=True), NORMAL, NORMAL[:, 0] > 1)


def check_warm_start():
    forest = classifier(warm_start=True, oob_score=True).fit(NORMAL, LABELS)
    distributed.fit(forest.set_params(n_estimators=7), NORMAL, LABELS)
    assert_same_fit(forest, classifier(n_estimators=7, oob_score=True).fit(NORMAL, LABELS))


def check_several_outputs():
    X = NORMAL[:60]
    rows = da.from_array(X, chunks=((40, 0, 20), 5))
    for forest, Y in (regressor(), X[:, :2]), (classifier(), np.where(X[:, :3] > 0, "up", "down")):
        distributed.fit(forest, rows, da.from_array(Y, chunks=(25, 1)))
        assert_same_trees(forest, clone(forest).fit(X, Y))
        lazy, expected = distributed.predict(forest, rows), forest.predict(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(lazy.compute(), expected, strict=True)
        frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
        assert_array_equal(distributed.predict(forest, frame).compute(), expected)
    with pytest.raises(ValueError, match="several outputs"):
        distributed.predict(forest, rows, method="predict_proba")


def check_partitions_of_one_class():
    sizes, y = (20, 20, 0, 20), np.arange(60) // 20
    X = NORMAL[:60] + y[:, None]
    rows = da.from_array(X, chunks=(sizes, 2))
    forest = distributed.fit(classifier(), rows, da.from_array(y, chunks=(sizes,)))

    assert forest.classes_.tolist() == [0, 1, 2]
    assert_same_trees(forest, classifier().fit(X, y))
    for method in ("predict", "predict_proba", "apply"):
        lazy, expected = (
            distributed.predict(forest, rows, method=method),
            getattr(forest, method)(X),
        )
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(lazy.compute(), expected, strict=True)
    unsized = rows[rows[:, 0] > 1]
    assert_array_equal(
        distributed.predict(forest, unsized).compute(), forest.predict(X[X[:, 0] > 1])
    )


def check_frames():
    frame = pd.DataFrame({"x": NORMAL[:60, 0], "kind": list("uvw") * 20, "y": list("ab") * 30})
    parts = dd.from_pandas(frame, npartitions=4)
    frame, parts = frame[frame.index // 15 != 1], parts.map_partitions(without_second_part)
    X, rows = frame[["x", "kind"]], parts[["x", "kind"]]
    forest = distributed.fit(classifier(), rows, parts["y"])

    assert_same_trees(forest, classifier().fit(X, frame["y"]))
    labels = distributed.predict(forest, rows).compute()
    assert labels.to_dict() == dict(zip(X.index, forest.predict(X), strict=True))
    shares = distributed.predict(forest, rows, method="predict_proba").compute()
    pd.testing.assert_frame_equal(
        shares, pd.DataFrame(forest.predict_proba(X), X.index, ["a", "b"])
    )
    with pytest.raises(ValueError, match="same order"):
        distributed.predict(forest, rows[["kind", "x"]]).compute()


def without_second_part(part):
    return part[part.index // 15 != 1]


def check_errors(client):
    forest = classifier().fit(NORMAL, LABELS)
    before, rows = forest[:], da.from_array(NORMAL)
    with pytest.raises(DeviceError, match="cuda:99|no NVIDIA driver"):  # the workers' error
        distributed.fit(forest.set_params(device="cuda:99"), NORMAL, ~LABELS)
    assert_same_trees(forest, before)
    with pytest.raises(ValueError, match="infinity in column 0"):
        distributed.fit(classifier(), NORMAL + [np.inf, 0, 0, 0, 0], LABELS)  # noqa: RUF005
    with pytest.raises(TypeError, match="Dask array or data frame"):
        distributed.predict(before, NORMAL)
    with pytest.raises(ValueError, match="2 dimensions"):
        distributed.predict(before, rows[0])
    with pytest.raises(ValueError, match="method must be"):
        distributed.predict(before, rows, method="fit")
    with pytest.raises(NotFittedError):
        distributed.predict(classifier(), rows)
    with pytest.raises(TypeError, match="client must be"):
        distributed.fit(classifier(), NORMAL, LABELS, client.cluster)


def check_nothing_stays(client):
    gc.collect()
    for _ in range(200):
        if not any(client.has_what().values()):
            return
        time.sleep(0.05)
    pytest.fail(f"The workers still hold {client.has_what()}.")


def check_death(client, state, count):
    """A worker ends its process as the `count`th task enters `state`. Dask starts another."""

    class Dies(dask.WorkerPlugin):
        n_seen = 0

        def setup(self, worker):
            self.is_chosen = worker.address == chosen

        def transition(self, key, start, finish, **_):
            self.n_seen += self.is_chosen and finish == state
            if self.n_seen == count:
                os._exit(1)

    chosen = min(client.run(lambda: distributed.__name__))  # a slow import would cost it its tasks
    client.register_plugin(Dies(), name="dies")
    check_fit(regressor(n_estimators=24, oob_score=True), NORMAL, NORMAL.sum(axis=1))
    assert chosen not in client.nthreads()
    client.unregister_worker_plugin("dies")


@mock.patch.dict(os.environ)  # Dask sets its workers' variables here too
def test_a_cluster_does_what_one_process_does():
    """One test, so that parallel test runs start the processes only once."""
    with dask.LocalCluster(n_workers=1, **LOCAL) as cluster, dask.Client(cluster) as client:
        check_death(client, "executing", 2)  # the only copy of the table dies too
        for n_workers in (1, 2, 3):
            cluster.scale(n_workers)
            client.wait_for_workers(n_workers)
            check_fit(classifier(n_estimators=13, oob_score=True), NORMAL, LABELS)
        check_kinds(client)
        check_warm_start()
        check_errors(client)
        check_nothing_stays(client)
        check_partitions_of_one_class()
        check_several_outputs()
        check_frames()
        check_death(client, "executing", 2)
        check_death(client, "memory", 1)  # as the table arrives
    with pytest.raises(ValueError, match="client is closed"):
        distributed.fit(classifier(), NORMAL, LABELS, client)


@pytest.mark.parametrize("kind", ["categories", "oblique", "sparse regression weights"])
@pytest.mark.parametrize("workers_device", ["cpu", "cuda"])
def test_a_table_coded_on_one_device_grows_on_the_other(kind, workers_device, runtime):
    forest, X, y, arguments = make_kind(kind)
    expected, own_device = clone(forest).fit(X, y, **arguments), {"cpu": "cuda", "cuda": "cpu"}
    with dask.Client(n_workers=1, processes=False, protocol="tcp", **LOCAL) as client:
        cluster = distributed._Cluster(client, workers_device, None)
        data = forest._read_dataset(X, y, arguments.get("sample_weight"), arguments.get("groups"))
        forest._fit_dataset(data, own_device[workers_device], cluster.grow)

    assert cluster.first_device.startswith(workers_device)
    assert_same_trees(forest, expected)


@pytest.fixture(scope="module")
def threads():
    options = {"processes": False, "protocol": "tcp", "set_as_default": False, "memory_limit": 0}
    with dask.Client(n_workers=1, **options, **LOCAL) as client:
        yield client


def check_prediction(client, forest, method="predict"):
    """Also with an empty partition. Returns the result for a frame."""
    X = NORMAL[:60]
    rows, expected = da.from_array(X, chunks=((40, 0, 20), 5)), getattr(forest, method)(X)
    lazy = distributed.predict(forest, rows, client, method=method)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(lazy.compute(scheduler=client), expected, strict=True)
    lazy = distributed.predict(forest, dd.from_dask_array(rows), client, method=method)
    found = lazy.compute(scheduler=client)
    assert np.all(found.dtypes == lazy._meta.dtypes)
    assert_array_equal(found, expected)
    return found


@pytest.mark.parametrize(
    "method", ["predict", "score_samples", "decision_function", "path_lengths", "apply"]
)
def test_an_isolation_forest_predicts_on_a_cluster(threads, method):
    check_prediction(threads, IsolationForest(n_estimators=3, random_state=0).fit(NORMAL), method)


@pytest.mark.parametrize("quantiles", [0.3, "mean", [0.5], [0.9, 0.1]])
def test_a_quantile_forest_predicts_its_default_quantiles_on_a_cluster(threads, quantiles):
    forest = RandomForestQuantileRegressor(3, default_quantiles=quantiles, random_state=0)
    found = check_prediction(threads, forest.fit(NORMAL, NORMAL[:, 0]))
    assert found.ndim == 1 or found.columns.tolist() == quantiles


def test_a_quantile_forest_fits_on_a_cluster_but_not_on_shards(threads):
    forest = RandomForestQuantileRegressor(12, min_samples_leaf=5, random_state=0)
    X, y, weights = NORMAL, NORMAL.sum(axis=1), np.arange(1000) % 3
    expected = clone(forest).fit(X, y, sample_weight=weights)
    distributed.fit(forest, da.from_array(X, chunks=400), y, threads, sample_weight=weights)
    with pytest.raises(ValueError, match="needs n_shards=1"):
        distributed.fit(forest, X, y, threads, n_shards=2)
    for is_oob in (False, True):
        assert_array_equal(*(f.predict(X, [0.1, 0.9], is_oob) for f in (forest, expected)))
    assert_array_equal(forest.predict_interval(X), expected.predict_interval(X))


@pytest.mark.parametrize("shape", [(1000,), (1000, 2)])
def test_labels_of_text_can_be_written_to_parquet(threads, shape, tmp_path):
    forest = classifier().fit(NORMAL, np.resize(["up", "down", "up"], shape))
    lazy = distributed.predict(forest, dd.from_array(NORMAL, chunksize=600), threads)
    frame = lazy.to_frame() if lazy.ndim == 1 else lazy.rename(columns=str)
    frame.to_parquet(tmp_path, compute_kwargs={"scheduler": threads})
    assert_array_equal(pd.read_parquet(tmp_path).squeeze(), forest.predict(NORMAL))


@pytest.mark.parametrize("n_shards", [1, 2])
def test_a_columns_name_is_not_taken_for_its_values(threads, n_shards):
    with pytest.raises(TypeError, match="y is the text 'target'"):
        distributed.fit(classifier(), NORMAL[:6], "target", threads, n_shards=n_shards)


def test_a_subclass_with_its_own_fit_is_refused():
    class Custom(type(classifier())):
        def fit(self, X, y):
            return super().fit(X, y)

    with pytest.raises(TypeError, match="cannot run the `fit` that tests.Custom defines"):
        distributed.fit(Custom(), NORMAL, LABELS)


@pytest.fixture(scope="module")
def shuffled():
    """X, y, weights and groups as a split into training and test rows leaves them."""
    frame = pd.DataFrame({"x": NORMAL[:90, 0], "y": LABELS[:90], "w": np.arange(90) % 4})
    frame = frame.assign(g=np.arange(90) // 3).sample(60, random_state=0)
    return frame[["x"]], frame["y"], frame["w"], frame["g"]


def in_dask(rows, **options):
    return dd.from_pandas(rows, npartitions=3, **options)


def gather(*inputs):
    return gather_rows("synchronous", **dict(zip(["X", "y", "w"], inputs, strict=False)))


def test_pandas_rows_are_paired_with_a_dask_frame_by_index(shuffled):
    X, y, weights, groups = shuffled
    with dask.Client(n_workers=1, processes=False, protocol="tcp", **LOCAL):
        found = distributed.fit(classifier(), in_dask(X), y, sample_weight=weights, groups=groups)
        assert_same_trees(found, classifier().fit(*(rows.sort_index() for rows in shuffled)))
        found = distributed.fit(classifier(), X, in_dask(y), sample_weight=weights.to_numpy())
        assert_same_trees(found, classifier().fit(X, y, weights))


@pytest.mark.filterwarnings("ignore:Computing mixed collections")
def test_rows_that_cannot_be_paired_are_refused(shuffled):
    X, y, weights, _ = shuffled
    X_twice, y_twice = X.set_axis(X.index // 2), y.set_axis(y.index // 2)
    for inputs, message in [
        ((in_dask(X), y.to_numpy()), "y has no index"),
        ((in_dask(X).persist(scheduler="synchronous"), y.tolist()), "y has no index"),
        ((in_dask(X.reset_index(drop=True)[::-1]), y.to_numpy()), "y has no index"),
        ((in_dask(X), da.from_array(y.to_numpy())), "y has no index"),
        ((X.to_numpy(), in_dask(y)), "X has no index"),
        ((in_dask(X), y, weights.to_numpy()), "w has no index"),
        ((in_dask(X), y.reset_index(drop=True)), "only that of X holds"),
        ((in_dask(X_twice), y_twice), "repeat some labels"),
        ((in_dask(X), y[1:]), "X has 60 rows, but y has 59"),
    ]:
        with pytest.raises(ValueError, match=message):
            gather(*inputs)


def test_rows_that_dask_has_not_moved_are_paired_by_position(shuffled):
    X, y, _, _ = shuffled
    rising, plain = X.set_axis(np.arange(60) ** 2 // 9), X.reset_index(drop=True)
    for rows, labels in [
        (in_dask(X, sort=False), y.to_numpy()),
        (in_dask(plain).persist(scheduler="synchronous"), y.to_numpy()),
        (in_dask(rising), y.to_numpy()),
        (in_dask(rising), y.set_axis(rising.index)),
    ]:
        for found, expected in zip(gather(rows, labels, 2.0), (X, y, 2.0), strict=True):
            assert_array_equal(found, expected)


def test_a_fit_needs_a_client_and_independent_trees():
    with pytest.raises(ValueError, match="no Dask client"):
        distributed.fit(classifier(), NORMAL, LABELS)
    with pytest.raises(TypeError, match=r"not gpuforest.AdaBoostClassifier. Call its own fit"):
        distributed.fit(AdaBoostClassifier(), NORMAL, LABELS)


@pytest.mark.filterwarnings("error")
def test_a_plain_fit_names_the_module_for_dask_frames():
    with pytest.raises(TypeError, match="Dask frame.*gpuforest.distributed"):
        classifier().fit(dd.from_pandas(pd.DataFrame({"a": [1, 2]})), [0, 1])
