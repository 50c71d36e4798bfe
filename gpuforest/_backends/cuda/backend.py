"""The launchers, gathered behind the back-end protocol."""

from contextlib import AbstractContextManager

import numpy as np

from gpuforest._backends.cuda import bagging, neighbors, smote
from gpuforest._backends.cuda.coding import table as coding
from gpuforest._backends.cuda.grow import growth
from gpuforest._backends.cuda.predict import predictor as prediction
from gpuforest._backends.cuda.runtime import Runtime
from gpuforest._backends.protocol import (
    BagRule,
    CodedTable,
    ColumnRanges,
    GivenCells,
    Interpolations,
    LevelTargets,
    Metric,
    Predictor,
    TrainingSet,
    TreePlans,
)
from gpuforest._core.by_column import HostTable
from gpuforest._core.settings import GrowthSettings
from gpuforest._model.trees import Array, Trees


class CudaBackend:
    n_threads = 1

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.name = runtime.name

    def activate(self) -> AbstractContextManager[object]:
        return self.runtime.activate()

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def asarray(self, array: Array) -> Array:
        if isinstance(array, HostTable):
            return self.runtime.upload(array)
        return self.runtime.adopt(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array if isinstance(array, np.ndarray) else self.runtime.download(array)

    def concatenate(self, arrays: list[Array]) -> Array:
        return self.runtime.concatenate(arrays)

    def take(self, array: Array, indices: Array) -> Array:
        return self.runtime.take(array, indices)

    def code_table(self, X: Array) -> CodedTable:
        return coding.code_table(self.runtime, X)

    def standardize(self, X: Array, centres: np.ndarray, factors: np.ndarray) -> Array:
        return coding.standardize(self.runtime, X, centres, factors)

    def draw_bags(self, keys: np.ndarray, rule: BagRule) -> Array:
        return bagging.draw_bags(self.runtime, keys, rule)

    def thin_bags(
        self, keys: np.ndarray, counts: Array | None, labels: Array, rates: np.ndarray
    ) -> Array:
        return bagging.thin_bags(self.runtime, keys, counts, labels, rates)

    def extend_bags(
        self, keys: np.ndarray, counts: Array, labels: Array, parents: Array, rates: np.ndarray
    ) -> Array:
        return bagging.extend_bags(self.runtime, keys, counts, labels, parents, rates)

    def sample_bags(self, counts: Array, strip_rows: int) -> np.ndarray:
        return bagging.sample_bags(self.runtime, counts, strip_rows)

    def sum_classes(
        self,
        y: Array,
        weights: Array | None,
        n_classes: int,
        counts: Array | None,
        weight_scale: float,
    ) -> np.ndarray:
        return bagging.sum_classes(self.runtime, y, weights, n_classes, counts, weight_scale)

    def mark_distinct_rows(self, table: Array, factors: np.ndarray, y: Array | None) -> Array:
        return bagging.mark_distinct_rows(self.runtime, table, factors, y)

    def gather_levels(self, table: Array, columns: np.ndarray, is_counted: Array | None) -> Array:
        return bagging.gather_levels(self.runtime, table, columns, is_counted)

    def sum_levels(
        self,
        levels: Array,
        starts: np.ndarray,
        targets: LevelTargets,
        counts: Array | None,
        weights: Array | None,
        weight_scale: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        return bagging.sum_levels(
            self.runtime, levels, starts, targets, counts, weights, weight_scale
        )

    def weigh_votes(
        self, votes: Array, labels: Array, weights: Array, scale: float
    ) -> tuple[int, int]:
        return bagging.weigh_votes(self.runtime, votes, labels, weights, scale)

    def reweigh_rows(
        self, votes: Array, labels: Array, weights: Array, factors: tuple[float, float]
    ) -> None:
        bagging.reweigh_rows(self.runtime, votes, labels, weights, factors)

    def draw_by_weight(self, weights: Array, key: np.uint64) -> tuple[Array, Array]:
        return bagging.draw_by_weight(self.runtime, weights, key)

    def trees_per_batch(self, data: TrainingSet, settings: GrowthSettings) -> int:
        return growth.trees_per_batch(self.runtime, data, settings)

    def grow_trees(self, data: TrainingSet, settings: GrowthSettings, plans: TreePlans) -> Trees:
        return growth.grow_trees(self.runtime, data, settings, plans)

    def has_room_for(self, n_bytes: int) -> bool:
        # Joining the batches copies them, and prediction packs them once more.
        return 3 * n_bytes < self.runtime.free_bytes()

    def predictor(self, trees: Trees) -> Predictor:
        return prediction.Predictor(self.runtime, trees)

    def free_bytes(self) -> int:
        return self.runtime.free_bytes()

    def column_ranges(self, X: Array) -> ColumnRanges:
        return neighbors.column_ranges(self.runtime, X)

    def sum_columns(self, X: Array, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return neighbors.sum_columns(self.runtime, X, lows, steps)

    def find_neighbors(
        self, X: Array, queries: Array | None, k: int, metric: Metric
    ) -> tuple[Array, Array]:
        return neighbors.find_neighbors(self.runtime, X, queries, k, metric)

    def interpolate_rows(
        self,
        X: Array,
        interpolations: Interpolations,
        out: np.ndarray | None = None,
        is_categorical: np.ndarray | None = None,
        given: GivenCells | None = None,
    ) -> Array:
        return smote.interpolate_rows(self.runtime, X, interpolations, out, is_categorical, given)
