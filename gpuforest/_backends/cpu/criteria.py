"""Scores and gains of cuts, for a block of nodes whose rows are in order of target."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from gpuforest._backends.constants import MIN_EXPONENT, TARGET_BITS
from gpuforest._backends.cpu.segments import Segments
from gpuforest._trees.settings import Criterion


def rescale(
    y: np.ndarray, nodes: Segments, n_bits: int | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Targets as whole numbers of steps above their node's least, and each node's step."""
    low = y[nodes.firsts]
    exponent = np.maximum(np.frexp(y[nodes.lasts] - low)[1], MIN_EXPONENT)
    step = np.ldexp(1.0, exponent - n_bits)
    return np.trunc((y - nodes.spread(low)) / nodes.spread(step)), step


def x_log2_x(x: np.ndarray) -> np.ndarray:
    """`x * log2(x)` of whole numbers, by a series that rounds alike on every device."""
    mantissa, exponent = np.frexp(x)
    is_low = mantissa < 0.75
    mantissa *= 1 + is_low
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = np.full_like(z, 2.8853900817779268 / 21)
    for i in range(9, -1, -1):
        series *= z
        series += 2.8853900817779268 / (2 * i + 1)
    return x * ((exponent - is_low) + s * series) + 0.0  # the sum turns f(0) = -0 into 0


_X_LOG2_X = x_log2_x(np.arange(2.0**16))


def _f(x: np.ndarray) -> np.ndarray:
    return _X_LOG2_X.take(x.astype(np.intp)) if x.max() < len(_X_LOG2_X) else x_log2_x(x)


def _sum_in_order(planes: np.ndarray) -> np.ndarray:
    """Add along the first axis in index order, which `sum` does unless it is the only long one."""
    return planes.sum(axis=0) if planes[0].size > 1 else planes.cumsum(axis=0)[-1]


class Scorer(ABC):
    """Describes a set of rows by a few exact sums, which lie along an array's first axis."""

    nodes: Segments
    totals: np.ndarray  # (n_sums, n_nodes)

    @abstractmethod
    def histogram(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        """The sums (n_sums, n_cells) of the rows in each cell, from cells (n_draws, n_rows)."""

    @abstractmethod
    def weight(self, sums: np.ndarray) -> np.ndarray:
        """The weight of the rows that `sums` describes."""

    @abstractmethod
    def score(self, left: np.ndarray, total: np.ndarray) -> np.ndarray:
        """The scores of cuts, from the sums of their left sides and of their nodes."""

    @abstractmethod
    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        """The score of a cut after each row, for orders (n_draws, n_rows) within the nodes."""

    @abstractmethod
    def gain(self, score: np.ndarray) -> np.ndarray:
        """Each node's gain, from its winning score."""


def _count(cells: np.ndarray, amounts: np.ndarray, n_cells: int) -> np.ndarray:
    return np.bincount(cells.ravel(), np.broadcast_to(amounts, cells.shape).ravel(), n_cells)


class TwoClassGini(Scorer):
    """The sums are weight, and weight times target."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        self.nodes = nodes
        self.terms = np.stack([weights, weights * y])
        self.totals = nodes.reduce(np.add, self.terms)

    def histogram(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        return np.stack([_count(cells, term, n_cells) for term in self.terms])

    def weight(self, sums: np.ndarray) -> np.ndarray:
        return sums[0]

    def score(self, left: np.ndarray, total: np.ndarray) -> np.ndarray:
        d = left[1] * total[0] - total[1] * left[0]
        return (d * d) / (left[0] * (total[0] - left[0]))

    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        left = self.nodes.accumulate(self.terms.take(order, axis=1), self.totals[:, None])
        return self.score(left, self.nodes.spread(self.totals))

    def gain(self, score: np.ndarray) -> np.ndarray:
        return (score / self.totals[0]) * 2


class SquaredError(TwoClassGini):
    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        targets, self.step = rescale(y, nodes, TARGET_BITS)
        super().__init__(targets, weights, nodes)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return ((score / self.totals[0]) * self.step) * self.step


class _ClassScorer(Scorer):
    """The sums are class weights. A node numbers only the classes that it holds, in order."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        self.nodes, self.weights = nodes, weights
        self.runs = nodes.runs(y)
        self.classes = self.runs.owners - nodes.spread(self.runs.owners[nodes.firsts])
        n_cells = (self.classes.max() + 1) * len(nodes)
        cells = self.classes * len(nodes) + nodes.owners
        self.totals = np.bincount(cells, weights, n_cells).reshape(-1, len(nodes))

    def histogram(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        counts = _count(cells + self.classes * n_cells, self.weights, len(self.totals) * n_cells)
        return counts.reshape(-1, n_cells)

    def weight(self, sums: np.ndarray) -> np.ndarray:
        return sums.sum(axis=0)

    @cached_property
    def terms(self) -> np.ndarray:
        return (self.classes == np.arange(len(self.totals))[:, None]) * self.weights

    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        left = self.nodes.accumulate(self.terms.take(order, axis=1), self.totals[:, None])
        return self.score(left, self.nodes.spread(self.totals)[:, None])


class Gini(_ClassScorer):
    def score(self, left: np.ndarray, total: np.ndarray) -> np.ndarray:
        left_weight = self.weight(left)
        right_weight = self.weight(total) - left_weight
        left_squares, right_squares = _sum_in_order(left**2), _sum_in_order((total - left) ** 2)
        return (left_squares * right_weight + right_squares * left_weight) / (
            left_weight * right_weight
        )

    def gain(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(score - _sum_in_order(self.totals**2) / self.weight(self.totals), 0)


class Entropy(_ClassScorer):
    def score(self, left: np.ndarray, total: np.ndarray) -> np.ndarray:
        left_weight = self.weight(left)
        sides = _f(left_weight) + _f(self.weight(total) - left_weight)
        return (_sum_in_order(_f(left)) + _sum_in_order(_f(total - left))) - sides

    def gain(self, score: np.ndarray) -> np.ndarray:
        before = _sum_in_order(_f(self.totals)) - _f(self.weight(self.totals))
        return np.maximum(score - before, 0)


SCORERS = {
    Criterion.SQUARED_ERROR: SquaredError,
    Criterion.TWO_CLASS_GINI: TwoClassGini,
    Criterion.GINI: Gini,
    Criterion.ENTROPY: Entropy,
}
