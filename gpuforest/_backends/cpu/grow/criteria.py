"""Scores and gains of cuts, for a block of nodes whose rows are in order of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from gpuforest._backends.cpu.grow.weights import exponent
from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import MIN_EXPONENT, TARGET_BITS

WORD_BITS = 63  # several sums share an int64 where they fit

Spread = Callable[[np.ndarray], np.ndarray]  # gives cuts the values (..., n_nodes) of their nodes


def rescale(y: np.ndarray, nodes: Segments, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Targets as steps above their node's least, below `2**n_bits`, and each node's step."""
    low = y.take(nodes.firsts)
    step = np.ldexp(1.0, np.maximum(exponent(y.take(nodes.lasts) - low), MIN_EXPONENT) - n_bits)
    steps = nodes.spread(low)
    np.subtract(y, steps, out=steps)
    steps /= nodes.spread(step)
    return steps, step


def narrowed(amounts: np.ndarray, bound: int, least_type: type = np.int32) -> np.ndarray:
    """In the narrowest signed type that holds `bound`. Running sums are slow below 32 bits."""
    dtype = np.promote_types(np.min_scalar_type(-1 - int(bound)), least_type)
    return amounts.astype(dtype, copy=False)


class Scorer(ABC):
    """Describes any set of rows by a few integer sums, which lie along an array's first axis."""

    nodes: Segments
    weights: np.ndarray  # (n_rows,) in a type that holds their sums
    totals: np.ndarray  # int64 (n_sums, n_nodes)
    weight: np.ndarray  # int64 (n_nodes,)

    @abstractmethod
    def histogram(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        """The sums (n_sums, n_candidates, n_nodes, n_slots), from each row's slots."""

    @abstractmethod
    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        """The sums (n_sums, n_candidates, n_nodes) of the rows that a mask chooses."""

    @abstractmethod
    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        """The sums (n_sums, len(rows)) of single rows."""

    def weight_where(self, chosen: np.ndarray) -> np.ndarray:
        """Each node's weight in the rows that are chosen (n_rows,)."""
        weights = narrowed(self.weights, self.weight.max(), np.int8)
        return self.nodes.sum(weights * chosen).astype(np.int64)

    @abstractmethod
    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        """The weight of the rows that have these sums."""

    @abstractmethod
    def score(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        """Scores, from the sums (n_sums, n_candidates, ...) and the weights of the left sides."""

    @abstractmethod
    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        """The score of a cut after each row, for orders (n_candidates, n_rows) within the nodes."""

    @abstractmethod
    def gain(self, score: np.ndarray) -> np.ndarray:
        """Each node's gain, from its winning score."""


class TwoClassGini(Scorer):
    """The sums are weight, and weight times target. They share one word where both fit."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        products = weights * y
        self.nodes, self.weights = nodes, weights
        self.weight, self.sum = (nodes.sum(term).astype(np.int64) for term in (weights, products))
        self.weight_bits = int(self.weight.max()).bit_length()
        if self.weight_bits + int(self.sum.max()).bit_length() <= WORD_BITS:
            self.totals = (self.sum << self.weight_bits | self.weight)[None]
            self.terms = narrowed(products, self.totals.max())[None]
            self.terms <<= self.weight_bits
            self.terms |= weights
        else:
            self.terms = np.stack([weights, products])
            self.totals = np.stack([self.weight, self.sum])

    def histogram(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        sums = [self.nodes.histogram(slots, n_slots, term) for term in self.terms]
        return sums[0][None] if len(sums) == 1 else np.stack(sums)

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        return self.nodes.sum(narrowed(self.terms, self.totals.max(), np.int8)[:, None] * chosen)

    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        return self.terms.take(rows, axis=1)

    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        return sums[0] & (2**self.weight_bits - 1) if len(sums) == 1 else sums[0]

    def score(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        left_weight = left_weight.astype(float)
        d = (left[0] >> self.weight_bits if len(left) == 1 else left[1]).astype(float)
        weight = spread(self.weight.astype(float))
        d *= weight
        spare = spread(self.sum.astype(float)) * left_weight
        d -= spare
        d *= d
        left_weight *= np.subtract(weight, left_weight, out=spare)
        d /= left_weight
        return d

    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        left = self.nodes.accumulate(self.terms.take(order, axis=1), self.totals[:, None])
        return self.score(left, self.weight_of(left), self.nodes.spread)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return (score / self.weight) * 2


class SquaredError(TwoClassGini):
    """The same sums and score, with rescaled targets in place of class numbers."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        targets, self.step = rescale(y, nodes, TARGET_BITS)
        super().__init__(targets.astype(np.int64), weights, nodes)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return ((score / self.weight) * self.step) * self.step
