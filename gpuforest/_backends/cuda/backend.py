"""The launchers, gathered behind the back-end protocol."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from gpuforest._backends.cuda import bagging, monotone, neighbors, quantiles, shap, smote
from gpuforest._backends.cuda.coding import table as coding
from gpuforest._backends.cuda.grow import growth
from gpuforest._backends.cuda.predict import Predictor
from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._core.by_column import HostTable
from gpuforest._model.trees import Array

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _step(
    launcher: Callable[Concatenate[Runtime, _Arguments], _Result],
) -> Callable[Concatenate["CudaBackend", _Arguments], _Result]:
    """A method that gives a launcher the back end's runtime."""
    return lambda backend, /, *args, **kwargs: launcher(backend.runtime, *args, **kwargs)


class CudaBackend:
    n_threads = 1

    code_table = _step(coding.code_table)
    standardize = _step(coding.standardize)
    draw_bags = _step(bagging.draw_bags)
    thin_bags = _step(bagging.thin_bags)
    extend_bags = _step(bagging.extend_bags)
    sample_bags = _step(bagging.sample_bags)
    sum_classes = _step(bagging.sum_classes)
    mark_distinct_rows = _step(bagging.mark_distinct_rows)
    gather_levels = _step(bagging.gather_levels)
    sum_levels = _step(bagging.sum_levels)
    weigh_votes = _step(bagging.weigh_votes)
    reweigh_rows = _step(bagging.reweigh_rows)
    draw_by_weight = _step(bagging.draw_by_weight)
    trees_per_batch = _step(growth.trees_per_batch)
    grow_trees = _step(growth.grow_trees)
    constrain = _step(monotone.constrain)
    predictor = _step(Predictor)
    explainer = _step(shap.Explainer)
    column_ranges = _step(neighbors.column_ranges)
    sum_columns = _step(neighbors.sum_columns)
    find_neighbors = _step(neighbors.find_neighbors)
    interpolate_rows = _step(smote.interpolate_rows)
    list_members = _step(quantiles.list_members)
    sum_shares = _step(quantiles.sum_shares)
    find_quantiles = _step(quantiles.find_quantiles)

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.name = runtime, runtime.name
        self.activate, self.synchronize = runtime.activate, runtime.synchronize
        self.concatenate, self.take = runtime.concatenate, runtime.take
        self.free_bytes = runtime.free_bytes

    def asarray(self, array: Array) -> Array:
        if isinstance(array, HostTable):
            return self.runtime.upload(array)
        return self.runtime.adopt(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else self.runtime.download(array)

    def has_room_for(self, n_bytes: int) -> bool:
        # Joining the batches copies them, and prediction packs them once more.
        return 3 * n_bytes < self.runtime.free_bytes()
