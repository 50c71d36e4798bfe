"""Fit and predict on a Dask cluster. Needs the `dask` extra. See docs/guide/scaling.md."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

try:
    import dask.array
    from distributed import Client, as_completed, get_client
except ImportError as error:
    raise ImportError(
        'gpuforest.distributed needs Dask. Run pip install ".[dask]" in gpuforest\'s source folder.'
    ) from error

from gpuforest._backends import DeviceError, get_backend
from gpuforest._backends.memory import explain_shortage
from gpuforest._backends.protocol import Backend, CodedTable
from gpuforest._ensemble.base import BaseEnsemble, type_name
from gpuforest._ensemble.forest import BaseForest
from gpuforest._ensemble.parameters import _is_count
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.grow import grow_forest
from gpuforest._fit.tree_inputs import FitSettings
from gpuforest._model.trees import Trees, join_trees
from gpuforest._tables import Schema, to_host
from gpuforest._tables.targets import join_classes
from gpuforest.distributed._gathering import gather_rows
from gpuforest.distributed._memory import refuse_large_table, watching_memory
from gpuforest.distributed._partitions import partition_rows
from gpuforest.distributed._shards import check_sharded_fit, fit_on_shards
from gpuforest.isolation import IsolationForest
from gpuforest.quantile import QuantileRegressor, _read_quantiles

__all__ = ["fit", "predict"]

RANGES_PER_THREAD = 4  # so that fast workers take more, and a lost one takes little with it
MOST_SENDINGS = 3  # of the table, which is lost if all the workers that hold it die
NOTICE_SECONDS = 0.2  # for the scheduler to notice that a worker is gone
ADVICE = "Each worker needs room for the whole coded table and a batch of trees, or pass n_shards."

_Forest = TypeVar("_Forest", bound=BaseForest)


def fit(
    forest: _Forest,
    X: Any,
    y: Any,
    client: Client | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    n_shards: int = 1,
) -> _Forest:
    """Fit a forest on a cluster's workers, each on what the forest's `device` means there.

    With one shard, the result is that of `forest.fit`, bit for bit. This process codes the table
    and sends it to each worker once, and the workers grow ranges of trees.

    Parameters
    ----------
    forest : a random forest or extra-trees estimator
        It is fitted in place, and returned.
    X, y, sample_weight, groups
        As in `forest.fit`. If one is a Dask data frame or series, rows are paired by index.
    client : distributed.Client, default=None
        None is the current client.
    n_shards : int, default=1
        With 1, Dask collections are gathered here, and every tree draws from all rows. Above 1,
        the workers deal the rows, or whole groups, at random into so many shards. Each tree grows
        on one of them, and no process holds them all. The forest then depends on `random_state`,
        the partitions and `n_shards`, but never on the workers.
    """
    if not isinstance(forest, BaseForest):
        raise TypeError(
            "distributed.fit takes one of gpuforest's random forests or extra-trees, not "
            f"{type_name(forest)}. Call its own fit."
        )
    if type(forest).fit is not BaseForest.fit:
        raise TypeError(f"distributed.fit cannot run the `fit` that {type_name(forest)} defines.")
    if not _is_count(n_shards, 1):
        raise ValueError(f"n_shards must be an integer of at least 1, but it is {n_shards!r}.")
    client = _choose_client(client)
    inputs = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
    for name, given in inputs.items():
        if isinstance(given, str):
            raise TypeError(f"{name} is the text {given!r}. Pass the data, not a column's name.")
    if n_shards > 1:
        check_sharded_fit(forest, n_shards)
        partitions = partition_rows(client, **inputs)
        return forest._set_fitted(fit_on_shards(client, forest, partitions, int(n_shards)))

    refuse_large_table(client, X)
    X, y, sample_weight, groups = gather_rows(client, **inputs)
    cluster = _Cluster(client, forest.device, forest.n_jobs)
    try:
        get_backend(device := forest.device)
    except DeviceError:  # only the workers need a GPU
        device = "cpu"
    forest._fit_dataset(forest._read_dataset(X, y, sample_weight, groups), device, cluster.grow)
    if device != forest.device:
        forest._fitted.model.optional_device = forest.device
    if cluster.first_device:
        forest._set_fitted(replace(forest._fitted, device=cluster.first_device))
    return forest


def predict(
    forest: BaseEnsemble, X: Any, client: Client | None = None, *, method: str = "predict"
) -> Any:
    """Map a fitted forest over the partitions of `X`. The forest goes to each worker once.

    Parameters
    ----------
    forest : any fitted estimator of gpuforest's
    X : Dask array or data frame of shape (n_samples, n_features)
    client : distributed.Client, default=None
        The client that will compute the result. None is the current one.
    method : {"predict", "predict_proba", "predict_log_proba", "apply"}, default="predict"
        An isolation forest has "score_samples", "decision_function" and "path_lengths" too.

    Returns
    -------
    A lazy Dask array for an array. For a data frame, a lazy series or data frame with its index.
    """
    if not isinstance(forest, BaseEnsemble):
        raise TypeError(f"distributed.predict takes a gpuforest estimator, not {forest!r}.")
    empty, columns = _describe_output(forest, method)
    is_array = isinstance(X, dask.array.Array)
    if not is_array and not hasattr(X, "map_partitions"):
        raise TypeError(
            f"X must be a Dask array or data frame, not {type(X).__name__}. "
            f"For rows in this process, call forest.{method}(X)."
        )
    if (n_axes := getattr(X, "ndim", 1)) != 2:
        raise ValueError(f"X must have 2 dimensions, but it has {n_axes}.")
    sent = _send(_choose_client(client), forest._copy())
    if not is_array:
        meta = _predict_frame(X._meta, forest, method)
        return X.map_partitions(_predict_frame, sent, method, meta=meta)
    X = X.rechunk({1: -1})
    shape = {"drop_axis": 1} if columns is None else {"chunks": (X.chunks[0], len(columns))}
    return X.map_blocks(_predict_rows, sent, method, meta=empty, **shape)


@dataclass(eq=False)
class _Job:
    """All that a worker needs besides the trees' keys. It arrives on the host."""

    table: CodedTable
    data: Dataset  # the coded table's columns and targets. Its `codes` fill on the worker.
    settings: FitSettings
    device: str
    n_jobs: int | None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __reduce__(self) -> tuple[Any, ...]:
        data = replace(self.data, codes={})
        return _Job, (self.table, data, self.settings, self.device, self.n_jobs)

    def grow(self, keys: np.ndarray) -> tuple[Trees, str]:
        """Some trees on the host, and the device that grew them."""
        backend = get_backend(self.device, self.n_jobs)
        purpose = f"hold a table of shape {self.table.codes.shape} and grow one tree"
        with (
            nullcontext() if backend.name == "cpu" else self._lock,  # a batch fills a GPU
            backend.activate(),
            explain_shortage(backend, purpose),
        ):
            self._place_table(backend)
            trees = grow_forest(backend, self.data, self.settings, keys, lambda _: None)
            return trees.moved(backend.to_host), backend.name

    def _place_table(self, backend: Backend) -> None:
        codes, kind = self.data.codes, (backend.name, self.settings.growth.n_terms > 1)
        with self._lock:
            if codes is not None and kind not in codes:
                table = self.table.moved(backend.asarray)
                if isinstance(table.codes, np.ndarray):
                    table = replace(table, codes=np.asfortranarray(table.codes))
                codes[kind] = table, self.data.columns


@dataclass
class _Cluster:
    client: Client
    device: str
    n_jobs: int | None
    first_device: str | None = None  # that grew the first tree

    def grow(
        self,
        backend: Backend,
        data: Dataset,
        settings: FitSettings,
        keys: np.ndarray,
        on_batch: Callable[[int], object],
    ) -> Trees:
        """As `grow_forest`, but `backend` only codes the table."""
        coded, columns = data.coded(backend, is_oblique=settings.growth.n_terms > 1)
        coded = coded.moved(backend.to_host)
        bare = Dataset(None, Schema(None, data.schema.n_features), columns, data.targets, codes={})
        job = _Job(coded, bare, settings, self.device, self.n_jobs)
        n_threads = max(sum(self.client.nthreads().values()), 1)
        ranges = np.array_split(keys, min(RANGES_PER_THREAD * n_threads, len(keys)))
        grown: dict[int, tuple[Trees, str]] = {}
        for _ in range(MOST_SENDINGS):
            left = {place: part for place, part in enumerate(ranges) if place not in grown}
            grown |= self._grow_ranges(job, left, on_batch)
            if len(grown) == len(ranges):
                self.first_device = grown[0][1]
                return join_trees([grown[place][0] for place in sorted(grown)], np.concatenate)
        raise RuntimeError(
            f"The cluster lost the table or cancelled the fit {MOST_SENDINGS} times. See the "
            "workers' logs: each needs memory for the whole coded table and a batch of trees."
        )

    def _grow_ranges(
        self, job: _Job, ranges: dict[int, np.ndarray], on_batch: Callable[[int], object]
    ) -> dict[int, tuple[Trees, str]]:
        """Those that finish. Dask repeats a dead worker's tasks while another holds the table."""
        sent = _send(self.client, job)
        futures = self.client.map(_Job.grow, [sent] * len(ranges), ranges.values(), pure=False)
        places, grown = dict(zip(futures, ranges, strict=True)), {}
        try:
            with watching_memory(self.client, futures, ADVICE):
                for future in as_completed(futures, loop=self.client.loop):
                    with suppress(CancelledError):
                        grown[places[future]] = future.result()
                        on_batch(len(ranges[places[future]]))
                    future.release()
        finally:
            self.client.cancel([*futures, sent])
        return grown


def _choose_client(client: Client | None) -> Client:
    if isinstance(client, Client):
        if client.status == "closed":
            raise ValueError("This Dask client is closed. Start another.")
        return client
    if client is not None:
        raise TypeError(f"client must be a distributed.Client or None, not {client!r}.")
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "There is no Dask client. Start one, as in distributed.Client(), or pass one."
        ) from None


def _send(client: Client, value: object, n_tries: int = MOST_SENDINGS) -> Any:
    """A future for a copy on one worker, which the others fetch when they first need it.

    A broadcast would never return if one of its workers died.
    """
    try:
        return client.scatter([value], hash=False)[0]
    except OSError as error:
        if n_tries == 1 or isinstance(error, TimeoutError):  # Dask has waited for workers in vain
            raise
    time.sleep(NOTICE_SECONDS)
    return _send(client, value, n_tries - 1)


def _describe_output(forest: BaseEnsemble, method: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The output for no rows, and the labels of its columns if it has any."""
    n_trees, classes = len(forest), getattr(forest, "classes_", None)
    outputs = {
        "predict": (np.empty(0) if classes is None else classes[:0], None),
        "apply": (np.empty((0, n_trees), np.intp), np.arange(n_trees)),
    }
    if (n_outputs := forest._fitted.model.n_outputs) > 1:  # whose shares would be a list
        dtype = float if classes is None else join_classes(classes).dtype
        outputs["predict"] = np.empty((0, n_outputs), dtype), np.arange(n_outputs)
    elif classes is not None:
        outputs["predict_proba"] = outputs["predict_log_proba"] = (
            np.empty((0, len(classes))),
            classes,
        )
    elif isinstance(forest, IsolationForest):
        scores = ("score_samples", "decision_function", "path_lengths")
        outputs |= dict.fromkeys(scores, (np.empty(0), None))
        outputs["predict"] = np.empty(0, int), None
    elif isinstance(forest, QuantileRegressor):
        levels = _read_quantiles(forest.default_quantiles)
        if levels is not None and levels.ndim:
            outputs["predict"] = np.empty((0, len(levels))), levels
    if method not in outputs:
        kind = " for several outputs" * (n_outputs > 1)
        raise ValueError(f"method must be one of {list(outputs)}{kind}, not {method!r}.")
    return outputs[method]


def _predict_rows(rows: Any, forest: BaseEnsemble, method: str) -> np.ndarray:
    if not rows.shape[0]:
        return _describe_output(forest, method)[0]
    return to_host(getattr(forest, method)(rows))


def _predict_frame(rows: Any, forest: BaseEnsemble, method: str) -> Any:
    import pandas as pd

    output, (_, columns) = _predict_rows(rows, forest, method), _describe_output(forest, method)
    dtype: Any = None
    if output.dtype.kind in "OSUT":  # the same with and without rows
        classes = forest._fitted.classes
        labels = join_classes(classes) if isinstance(classes, list) else classes
        is_text = pd.api.types.infer_dtype(labels) == "string"
        dtype = "string" if is_text else object  # Dask cannot write objects to Parquet
    if columns is None:
        return pd.Series(output, rows.index, dtype, name="prediction")
    return pd.DataFrame(output, rows.index, columns, dtype)
