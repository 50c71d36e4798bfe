"""The step that grows a batch of trees, and what it takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gpuforest._backends.protocol.coding import CodedTable
from gpuforest._core.settings import GrowthSettings
from gpuforest._model.trees import Array, Trees


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What every tree of a fit learns from. Arrays are on the back end's device.

    For oblique splits, `table.codes` holds the standardised float32 values instead, in the same
    layout, and `table.lows` and `table.highs` are float64 (1, MISSING_CODE): the value that each
    code of a combination stands for.
    """

    table: CodedTable
    # uint16 class numbers, or float64 targets without negative zeros: (n_rows,), or for several
    # outputs C-ordered (n_rows, n_outputs)
    y: Array
    weights: Array | None = None  # float64 (n_rows,), from 2**-200 to 2**50
    # Host int32 (n_features + 1,): column j has levels level_starts[j] : level_starts[j + 1],
    # none if it is numeric. Its values, and so its codes, number them from 0, and each one occurs.
    level_starts: np.ndarray | None = None

    @cached_property
    def target_keys(self) -> np.ndarray:
        """For the CPU: one number for each row, which is equal where all outputs are."""
        if self.y.ndim == 1:
            return np.asarray(self.y)
        rows = self.y.view(np.dtype((np.void, self.y[0].nbytes)))[:, 0]
        return np.asarray(rows.searchsorted(rows, sorter=rows.argsort()))  # copies no row

    @cached_property
    def rows_by_target(self) -> np.ndarray:
        """For the CPU's row lists. On a long table, this sort is a tree's longest step."""
        return np.argsort(self.target_keys, kind="stable")


@dataclass(frozen=True, eq=False)
class TreePlans:
    """What sets each tree of a batch apart. All but `counts` are on the host."""

    keys: np.ndarray  # uint64 (n_trees,)
    counts: Array | None = None  # uint8 (n_trees, n_rows) draws of each row; None for one of each
    class_factors: np.ndarray | None = None  # float64 (n_trees, n_classes), from 1 to 2**31
    min_leaf_weights: np.ndarray | None = None  # float64 (n_trees,)
    subspaces: np.ndarray | None = None  # int32 (n_trees, n_columns) the columns a tree may use
    level_ranks: np.ndarray | None = None  # uint16 (n_trees, n_levels); below each column's levels
    min_gains: np.ndarray | None = None  # float64 (n_trees,); a node that gains less is a leaf


class Grower(Protocol):
    def trees_per_batch(self, data: TrainingSet, settings: GrowthSettings) -> int:
        """How many trees to grow in one call, given the memory that is free now; at least 1."""

    def grow_trees(self, data: TrainingSet, settings: GrowthSettings, plans: TreePlans) -> Trees:
        """Grow one tree for each plan. No bag is empty. The caller adds the `Trees.columns`."""

    def constrain(self, trees: Trees, directions: np.ndarray) -> Trees:
        """Trees on this device, with their leaves held to the columns' monotonic constraints."""
