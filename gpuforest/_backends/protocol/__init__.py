"""The steps that run on a device. Every back end gives the same results, bit for bit."""

from typing import Protocol

import numpy as np

from gpuforest._backends.protocol.bagging import Bagger, BagRule, LevelTargets
from gpuforest._backends.protocol.coding import CodedTable, Coder, InfiniteValueError, SparseCodes
from gpuforest._backends.protocol.device import Device
from gpuforest._backends.protocol.grow import Grower, TrainingSet, TreePlans
from gpuforest._backends.protocol.neighbors import (
    ColumnRanges,
    GivenCells,
    Interpolations,
    Metric,
    NeighborFinder,
)
from gpuforest._backends.protocol.predict import BaggedRows, OobSums, Output, Predictor, Scoring
from gpuforest._backends.protocol.quantiles import QuantileFinder
from gpuforest._backends.protocol.shap import Explainer
from gpuforest._model.trees import Trees

__all__ = [
    "Backend",
    "BagRule",
    "BaggedRows",
    "CodedTable",
    "ColumnRanges",
    "GivenCells",
    "InfiniteValueError",
    "Interpolations",
    "LevelTargets",
    "Metric",
    "OobSums",
    "Output",
    "Predictor",
    "Scoring",
    "SparseCodes",
    "TrainingSet",
    "TreePlans",
]


class Backend(Device, Coder, Bagger, Grower, NeighborFinder, QuantileFinder, Protocol):
    """One device, with all its steps.

    A table `X` is 2-D and not empty. On the host it is a NumPy array of any boolean, integer or
    float dtype up to 64 bits, with any strides. `code_table` and a predictor also take a
    ColumnTable. On a device it comes from `asarray`.
    """

    def predictor(self, trees: Trees) -> Predictor:
        """Prepare trees that lie on the host or on this device."""

    def explainer(self, trees: Trees, dtype: np.dtype, hard_votes: bool) -> Explainer:
        """Prepare axis-aligned trees on the host. Only here may devices differ in the last bits."""
