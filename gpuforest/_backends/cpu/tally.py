"""Add up out-of-bag votes and their losses. The twin of `kernels/tally.cu`."""

import threading
from itertools import pairwise

import numpy as np

from gpuforest._backends.constants import LOSS_REST_BITS
from gpuforest._backends.protocol import Scoring, Tallies

Amounts = tuple[np.ndarray, ...]  # a weight and the parts of a loss; a class has no rest


class Tally:
    """Threads may add the votes of different rows at once."""

    def __init__(self, scoring: Scoring, n_trees: int, n_classes: int) -> None:
        self._scoring, self._n_classes = scoring, n_classes
        n_rows, self._width = len(scoring.y), max(n_classes, 1)
        weights = np.ones(n_rows) if scoring.weights is None else scoring.weights
        self._weights = np.ceil(weights * scoring.weight_scale).astype(np.int64)
        self._sums = np.zeros((n_rows, self._width))
        self._counts = np.zeros(n_rows, np.int32)
        self._totals = np.zeros((3, n_trees * (self._width + 1)), np.int64)
        self._lock = threading.Lock()

    def add(self, trees: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
        """Pairs of a tree and a row, in the order of the trees, with their leaves' values."""
        sums, counts = np.empty_like(values), np.empty(len(rows), np.int32)  # before each vote
        for start, stop in pairwise([*np.flatnonzero(np.diff(trees, prepend=-1)), len(trees)]):
            tree_rows = rows[start:stop]
            sums[start:stop] = self._sums.take(tree_rows, axis=0)
            counts[start:stop] = self._counts.take(tree_rows)
            self._sums[tree_rows] = sums[start:stop] + values[start:stop]
            self._counts[tree_rows] = counts[start:stop] + 1

        y, weights = self._scoring.y.take(rows), self._weights.take(rows)
        own = self._amounts(values, y, weights)
        before = self._amounts(sums / np.maximum(counts, 1)[:, None], y, weights * (counts > 0))
        after = self._amounts((sums + values) / (counts + 1)[:, None], y, weights)
        firsts = trees * (self._width + 1)
        class_cells, own_cells = firsts + (y if self._n_classes else 0), firsts + self._width
        with self._lock:
            for part in range(len(own)):
                np.add.at(self._totals[part], class_cells, after[part] - before[part])
                np.add.at(self._totals[part], own_cells, own[part])

    def finish(self) -> Tallies:
        is_scored, means, confusion = self._counts > 0, self._sums, None
        means[~is_scored] = np.nan
        means /= np.maximum(self._counts, 1)[:, None]
        if self._n_classes:
            confusion = np.zeros((self._width, self._width), np.int64)
            np.add.at(confusion, (self._scoring.y, means.argmax(axis=1)), self._weights * is_scored)
        totals = self._totals.T.reshape(-1, self._width + 1, 3)
        return Tallies(means, len(means) - int(is_scored.sum()), totals, confusion)

    def _amounts(self, means: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Amounts:
        if self._n_classes:
            return weights, weights * (means.argmax(axis=1) != y)
        with np.errstate(under="ignore"):
            errors = np.minimum(abs(means[:, 0] - y), self._scoring.span)
            errors *= self._scoring.error_scale
            losses = errors * errors * weights
        whole = np.floor(losses)
        rest = (losses - whole) * 2.0**LOSS_REST_BITS
        return weights, whole.astype(np.int64), rest.astype(np.int64)
