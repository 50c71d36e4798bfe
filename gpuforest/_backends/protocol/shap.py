"""The step that computes SHAP values."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuforest._model.trees import Array


@dataclass(frozen=True, eq=False)
class Readout:
    """The last axis of a result: entry i is `factors[i]` times the value of `sources[i]`."""

    sources: np.ndarray  # int32, among the explained values
    factors: np.ndarray  # float64


class Explainer(Protocol):
    """Trees made ready for SHAP values on one device, and for rows of one 64-bit dtype."""

    @property
    def expected(self) -> np.ndarray:
        """The mean prediction over the training weight, float64 (trees.width,) on the host."""

    def chunk_rows(self, n_features: int, interactions: bool) -> int:
        """How many rows one call should take."""

    def shap_values(self, X: Array, interactions: bool, readout: Readout) -> Array:
        """float64 (n_rows, n_features, n_entries), where `X` lies.

        With `interactions`, the axis of the features comes twice.
        """
