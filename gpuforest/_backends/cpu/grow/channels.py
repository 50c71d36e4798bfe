"""Scores and gains of cuts with several outputs. The twin of `kernels/grow/channels.cuh`.

A *channel* is an output's target, or whether an output has a certain class. Each one adds a term to
a cut's score.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from gpuforest._backends.cpu.grow.criteria import (
    LN_2,
    SCORE_PER_LACK,
    Scorer,
    Spread,
    entropy_term,
    in_pieces,
    narrowed,
    sum_in_order,
)
from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import MEAN_BITS, MIN_EXPONENT, TARGET_BITS
from gpuforest._core.floats import exponent, x_log2_x
from gpuforest._core.settings import Criterion, GrowthSettings

GROUP_CELLS = 2**15  # of the channels whose terms are computed together, and stay in the cache
EXACT_WEIGHT = 2**18  # below it, a node's weight times any of its sums is exact in float64


def score_channels(
    settings: GrowthSettings, y: np.ndarray, rows: np.ndarray, weights: np.ndarray, nodes: Segments
) -> Scorer:
    """The scorer of a block, given the whole table's `y`."""
    values = np.ascontiguousarray(y.take(rows, axis=0).T)
    step: np.ndarray | float
    if settings.output_classes:
        outputs, labels = settings.channels.T
        targets, step = values.take(outputs, axis=0) == labels[:, None].astype(y.dtype), 1.0
    else:
        firsts = nodes.spread(y.take(nodes.reduce(np.minimum, rows), axis=0).T)
        rescale = _from_zero if settings.criterion == Criterion.POISSON else _about_first_rows
        targets, step = rescale(values, firsts, nodes)
        del values, firsts
    weight = nodes.sum(weights)
    squares = _ExactSquares if weight.max() < EXACT_WEIGHT else _Squares
    kinds: dict[Criterion, Any] = {Criterion.ENTROPY: _Entropy, Criterion.POISSON: _Poisson}
    return kinds.get(settings.criterion, squares)(
        targets, weights, weight, nodes, step, settings.gain_divisor
    )


def _steps(reaches: np.ndarray, nodes: Segments, n_bits: int) -> np.ndarray:
    reach = nodes.reduce(np.maximum, reaches.max(axis=0))
    return np.asarray(np.ldexp(1.0, np.maximum(exponent(reach), MIN_EXPONENT) - n_bits))


def _about_first_rows(
    values: np.ndarray, firsts: np.ndarray, nodes: Segments
) -> tuple[np.ndarray, np.ndarray]:
    values -= firsts
    step = _steps(np.abs(values, out=firsts), nodes, TARGET_BITS - 1)
    values *= nodes.spread(1 / step)
    targets = values.astype(np.int32)
    targets += 2 ** (TARGET_BITS - 1)
    return targets, step


def _from_zero(
    values: np.ndarray, firsts: np.ndarray, nodes: Segments
) -> tuple[np.ndarray, np.ndarray]:
    step = _steps(np.maximum(values, firsts) * (values != firsts), nodes, TARGET_BITS)
    steps = np.minimum(values, nodes.spread(step * (2**TARGET_BITS - 1))) / nodes.spread(step)
    return np.maximum(steps.astype(np.int32), values > 0), step


class _ChannelScorer(Scorer):
    """The sums are weight, and weight times each channel's whole-number target."""

    def __init__(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        weight: np.ndarray,
        nodes: Segments,
        step: np.ndarray | float,
        divisor: float,
    ) -> None:
        self.nodes, self.weights, self.weight = nodes, weights, weight
        self.step, self.divisor = step, divisor
        bound = self._bound(int(weight.max())) << (targets.dtype != bool) * TARGET_BITS
        weights = narrowed(weights, bound)
        self.terms = np.empty((1 + len(targets), nodes.length), weights.dtype)
        self.terms[0] = weights
        np.multiply(targets, weights, out=self.terms[1:])
        self.totals = np.vstack([weight, nodes.sum(self.terms[1:])])
        self.sums = self.totals[1:]

    @staticmethod
    def _bound(weight: int) -> int:
        """On the sums of a node of this weight, if its targets were at most 1."""
        return weight

    def histogram(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        """One product with a matrix that has a 1 in each row's slots adds up all the sums."""
        n_candidates, n_cells = len(slots), len(self.nodes) * n_slots
        cells = np.empty(slots.shape[::-1], np.int32)
        firsts = self.nodes.spread(np.arange(0, n_cells, n_slots, dtype=np.int32))
        for candidate, own in enumerate(slots):
            np.add(own, firsts + candidate * n_cells, out=cells[:, candidate])
        starts = np.arange(0, slots.size + 1, n_candidates, dtype=np.int32)
        entries = np.ones(slots.size, self._terms_by_row.dtype), cells.ravel(), starts
        sums = csc_array(entries, (n_candidates * n_cells, self.nodes.length)) @ self._terms_by_row
        sums = sums.T.astype(self.terms.dtype, order="C")
        return np.asarray(sums.reshape(-1, n_candidates, len(self.nodes), n_slots))

    @cached_property
    def _terms_by_row(self) -> np.ndarray:
        return self.terms.T.astype(float, order="C")  # whose products are faster, and exact here

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        return self.nodes.sum(self.terms[:, None] * chosen)

    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        return self.terms.take(rows, axis=1)

    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        return sums[0]

    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        return self._score(left[1:].__getitem__, left_weight, spread)

    def score_sorted(self, order: np.ndarray) -> np.ndarray:
        def left_sums(group: slice) -> np.ndarray:
            return self._sum_sorted(self.terms[1:][group].take(order, axis=1, mode="wrap"), group)

        left_weight = self.nodes.accumulate(self.terms[0].take(order, mode="wrap"), self.weight)
        return self._score(left_sums, left_weight, self.nodes.spread)

    def _sum_sorted(self, terms: np.ndarray, group: slice) -> np.ndarray:
        return self.nodes.accumulate(terms, self.sums[group, None])

    def _add_terms(self, terms_of: Callable[[slice], np.ndarray], n_cuts: int) -> np.ndarray:
        """In the order of the channels, given a way to compute those of a group."""
        size = max(GROUP_CELLS // n_cuts, 1)
        total = None
        for first in range(0, len(self.sums), size):
            terms = terms_of(slice(first, first + size))
            if total is not None:
                terms[0] += total
            total = terms[0] if len(terms) == 1 else sum_in_order(terms)
        return np.asarray(total)

    @abstractmethod
    def _score(
        self, left_sums: Callable[[slice], np.ndarray], left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        """As `score_cuts`, given a way to compute the sums of a group of channels."""


class _Squares(_ChannelScorer):
    """Squared error. Of channels that tell classes, that is Gini impurity."""

    def _score(
        self, left_sums: Callable[[slice], np.ndarray], left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        left_weight, weight = left_weight.astype(float), spread(self.weight.astype(float))

        def terms_of(group: slice) -> np.ndarray:
            excess = left_sums(group) * weight
            excess -= spread(self.sums[group, None].astype(float)) * left_weight
            return np.square(excess, out=excess)

        return self._add_terms(terms_of, left_weight.size) / (left_weight * (weight - left_weight))

    def gain(self, score: np.ndarray) -> np.ndarray:
        return (((score / self.weight) * self.step) * self.step) / self.divisor


class _ExactSquares(_Squares):
    """The same where nothing rounds: rows' own excesses add up to a cut's, and to 0 in all."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        of_rows = self.nodes.spread(self.totals.astype(self.terms.dtype))
        of_rows[1:] *= self.terms[0]
        self.terms[1:] *= of_rows[0]  # this may wrap round, but the difference does not
        self.terms[1:] -= of_rows[1:]
        self.sums[:] = 0

    @staticmethod
    def _bound(weight: int) -> int:
        return weight**2 // 4 + weight

    def _sum_sorted(self, terms: np.ndarray, group: slice) -> np.ndarray:
        return terms.cumsum(-1, terms.dtype, terms)

    def _score(
        self, left_sums: Callable[[slice], np.ndarray], left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        squares = self._add_terms(lambda g: np.square(left_sums(g), dtype=float), left_weight.size)
        squares /= left_weight * (spread(self.weight.astype(left_weight.dtype)) - left_weight)
        return squares


class _Entropy(_ChannelScorer):
    def _score(
        self, left_sums: Callable[[slice], np.ndarray], left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        def change(left: np.ndarray, whole: np.ndarray) -> np.ndarray:
            terms = entropy_term(left, self.weight)
            terms += entropy_term(spread(whole) - left, self.weight)
            terms -= spread(entropy_term(whole, self.weight))
            return terms

        of_classes = self._add_terms(
            lambda group: change(left_sums(group), self.sums[group, None]), left_weight.size
        )
        return of_classes - self.divisor * change(left_weight, self.weight)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(score, 0) / self.divisor


class _Poisson(_ChannelScorer):
    def _score(
        self, left_sums: Callable[[slice], np.ndarray], left_weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        right_weight = spread(self.weight) - left_weight

        def term(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
            return weight * in_pieces(x_log2_x, (total / weight) * 2.0**MEAN_BITS)

        def terms_of(group: slice) -> np.ndarray:
            left, whole = left_sums(group), self.sums[group, None]
            right = spread(whole) - left
            terms = term(left, left_weight) + term(right, right_weight)
            terms -= spread(term(whole, self.weight))
            return np.where((left == 0) != (right == 0), -np.inf, terms)

        return np.maximum(self._add_terms(terms_of, left_weight.size), SCORE_PER_LACK)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return ((np.maximum(score, 0) * LN_2) * (self.step / 2.0**MEAN_BITS)) / self.divisor
