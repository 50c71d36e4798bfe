"""Predictions of rows with one column set to each of some values, for any way to predict."""

from collections.abc import Callable

import numpy as np

COPY_CELLS = 2**22  # few rows are predicted as several copies at once, up to this size


def sweep_copies(
    predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray, column: int, values: np.ndarray
) -> np.ndarray:
    """As `Predictor.sweep`, by predicting every changed row."""
    n_copies = min(max(COPY_CELLS // X.size, 1), len(values))
    copies, parts = np.tile(X, (n_copies, 1)), []
    for first in range(0, len(values), n_copies):
        cells = values[first : first + n_copies].repeat(len(X))
        copies[: len(cells), column] = cells
        parts.append(predict(copies[: len(cells)]))
    return np.concatenate(parts).reshape(len(values), len(X), -1).swapaxes(0, 1)
