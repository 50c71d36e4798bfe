"""The twins, gathered behind the back-end protocol."""

import os
import sys
from contextlib import nullcontext

import numpy as np

from gpuforest._backends.cpu import bagging, coding, neighbors, quantiles, smote
from gpuforest._backends.cpu.grow import growth
from gpuforest._backends.cpu.predict import predictor as prediction
from gpuforest._backends.cpu.shap.walk import Explainer
from gpuforest._backends.protocol import Predictor
from gpuforest._backends.protocol.quantiles import Members
from gpuforest._model.monotone import constrain
from gpuforest._model.trees import Array, Trees


class CpuBackend:
    name = "cpu"

    activate = staticmethod(nullcontext)
    to_host = staticmethod(np.asarray)
    concatenate = staticmethod(np.concatenate)
    code_table = staticmethod(coding.code_table)
    standardize = staticmethod(coding.standardize)
    draw_bags = staticmethod(bagging.draw_bags)
    thin_bags = staticmethod(bagging.thin_bags)
    extend_bags = staticmethod(bagging.extend_bags)
    sample_bags = staticmethod(bagging.sample_bags)
    sum_classes = staticmethod(bagging.sum_classes)
    mark_distinct_rows = staticmethod(bagging.mark_distinct_rows)
    gather_levels = staticmethod(bagging.gather_levels)
    sum_levels = staticmethod(bagging.sum_levels)
    weigh_votes = staticmethod(bagging.weigh_votes)
    reweigh_rows = staticmethod(bagging.reweigh_rows)
    draw_by_weight = staticmethod(bagging.draw_by_weight)
    trees_per_batch = staticmethod(growth.trees_per_batch)
    grow_trees = staticmethod(growth.grow_trees)
    constrain = staticmethod(constrain)
    column_ranges = staticmethod(neighbors.column_ranges)
    sum_columns = staticmethod(neighbors.sum_columns)
    find_neighbors = staticmethod(neighbors.find_neighbors)
    interpolate_rows = staticmethod(smote.interpolate_rows)
    list_members = staticmethod(quantiles.list_members)
    sum_shares = staticmethod(quantiles.sum_shares)

    def __init__(self, n_threads: int = 1) -> None:
        self.n_threads = n_threads

    def synchronize(self) -> None:
        """Nothing is ever queued."""

    def asarray(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")

    def take(self, array: Array, indices: Array) -> Array:
        if isinstance(array, np.ndarray) and array.flags.fnc:  # column by column, in the cache
            return array.T.take(indices, axis=-1).T
        return array[indices]

    def has_room_for(self, n_bytes: int) -> bool:
        return True

    def predictor(self, trees: Trees) -> Predictor:
        return prediction.Predictor(trees, self.n_threads)

    def explainer(self, trees: Trees, dtype: np.dtype, hard_votes: bool) -> Explainer:
        return Explainer(trees, dtype, hard_votes, self.n_threads)

    def find_quantiles(self, members: Members, leaves: Array, levels: np.ndarray) -> Array:
        return quantiles.find_quantiles(members, leaves, levels, self.n_threads)

    def free_bytes(self) -> int:
        if sys.platform == "win32":
            return sys.maxsize  # Windows refuses an allocation that it cannot back
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
