"""Add up out-of-bag votes and their losses. The twin of `kernels/oob/sums.cu`."""

import threading
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from gpuforest._backends.protocol import OobSums, Scoring
from gpuforest._core.constants import LOSS_REST_BITS
from gpuforest._model.leaves import first_maxima
from gpuforest._model.trees import Trees

Amounts = tuple[np.ndarray, ...]  # a weight and the parts of a loss; a class has no rest


class RunningSums:
    """Threads may add the votes of different rows at once."""

    def __init__(self, scoring: Scoring, trees: Trees) -> None:
        self._scoring, self._n_classes = scoring, trees.n_classes
        self._output_starts = trees.output_starts if trees.output_classes else None
        n_rows, self._n_groups = len(scoring.y), max(trees.n_classes, 1)
        weights = np.ones(n_rows) if scoring.weights is None else scoring.weights
        self._weights = np.ceil(weights * scoring.weight_scale).astype(np.int64)
        self._sums = np.zeros((n_rows, trees.width))
        self._counts = np.zeros(n_rows, np.int32)
        self._latest = np.zeros((2 if trees.class_counts else 3, n_rows), np.int64)  # amounts
        self._totals = np.zeros((3, len(trees) * (self._n_groups + 1)), np.int64)
        self._lock = threading.Lock()

    def add(self, trees: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        """Pairs of a tree and a row, in the order of the trees, with their leaves' values.

        `values` is overwritten.
        """
        y, weights = self._scoring.y.take(rows, axis=0), self._weights.take(rows)
        own = self._amounts(values, y, weights)
        starts = np.flatnonzero(np.diff(trees, prepend=-1))
        runs = [slice(*ends) for ends in pairwise([*starts, len(trees)])]
        counts, sums = np.empty(len(rows), np.int32), values
        for run in runs:
            sums[run] += self._sums.take(rows[run], axis=0)
            counts[run] = self._counts.take(rows[run]) + 1
            self._sums[rows[run]] = sums[run]
            self._counts[rows[run]] = counts[run]
        sums /= counts.astype(np.float64)[:, None]

        firsts = trees * (self._n_groups + 1)
        class_cells = firsts + (y if self._n_classes else 0)
        own_cells = firsts[starts] + self._n_groups
        for part, after in enumerate(self._amounts(sums, y, weights)):
            latest, changes = self._latest[part], after.copy()
            for run in runs:
                changes[run] -= latest.take(rows[run])
                latest[rows[run]] = after[run]
            with self._lock:
                np.add.at(self._totals[part], class_cells, changes)
                self._totals[part, own_cells] += np.add.reduceat(own[part], starts)

    def finish(self) -> OobSums:
        is_scored, means, confusion = self._counts > 0, self._sums, None
        means[~is_scored] = np.nan
        means /= np.maximum(self._counts, 1)[:, None]
        if self._n_classes:
            cells, shape = (self._scoring.y, means.argmax(axis=1)), (self._n_classes,) * 2
            confusion = csr_array((self._weights * is_scored, cells), shape)  # adds up each cell
        totals = self._totals.T.reshape(-1, self._n_groups + 1, 3)
        return OobSums(means, len(means) - int(is_scored.sum()), totals, confusion)

    def _amounts(self, means: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Amounts:
        if self._n_classes:
            return weights, weights * (means.argmax(axis=1) != y)
        if self._output_starts is not None:
            return weights, weights * (first_maxima(means, self._output_starts) != y).any(axis=1)
        with np.errstate(under="ignore"):
            errors = np.minimum(abs(means.reshape(y.shape) - y), self._scoring.span)
            errors *= self._scoring.error_scale
            errors *= errors
            losses = (
                errors if y.ndim == 1 else errors.cumsum(axis=1)[:, -1] / y.shape[1]
            ) * weights
        whole = np.floor(losses)
        rest = (losses - whole) * 2.0**LOSS_REST_BITS
        return weights, whole.astype(np.int64), rest.astype(np.int64)
