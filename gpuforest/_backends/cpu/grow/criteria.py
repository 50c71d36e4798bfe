"""Scores and gains of cuts, for a block of nodes whose rows are in order of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from gpuforest._backends.cpu.segments import Segments
from gpuforest._core.constants import (
    LEAF_SUM_BITS,
    MEAN_BITS,
    MIN_EXPONENT,
    OFFSET_BITS,
    TARGET_BITS,
)
from gpuforest._core.floats import exponent, x_log2_x

SCORE_PER_LACK = -(2.0**60)  # for each row, or unit of weight, that a side lacks
WORD_BITS = 63  # several sums share an int64 where they fit
ESTIMATE_ERROR = 2.0**-38  # of a node's sum of targets; Poisson's scores round by about 2**-44
LN_2 = 0.6931471805599453
_LOW_ESTIMATE = -(2.0**100)  # for a side with a mean of 0; below that of any other cut
_X_LOG2_X = x_log2_x(np.arange(2**14))

Spread = Callable[[np.ndarray], np.ndarray]  # gives cuts the values (..., n_nodes) of their nodes


def across_slots(of_nodes: np.ndarray) -> np.ndarray:
    """The `Spread` of a histogram."""
    return of_nodes[..., None]


def rescale(y: np.ndarray, nodes: Segments, n_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Targets as steps above their node's least, below `2**n_bits`, and each node's step."""
    step = steps_of(y, nodes, n_bits)
    return (y - nodes.spread(y.take(nodes.firsts))) / nodes.spread(step), step


def steps_of(y: np.ndarray, nodes: Segments, n_bits: np.ndarray | int) -> np.ndarray:
    """For each node, the power of two of which its targets span less than `2**n_bits`."""
    span = y.take(nodes.lasts) - y.take(nodes.firsts)
    return np.asarray(np.ldexp(1.0, np.maximum(exponent(span), MIN_EXPONENT) - n_bits))


def target_at(
    y: np.ndarray, running: np.ndarray, nodes: Segments, needed: np.ndarray
) -> np.ndarray:
    """In each node, the target of the row at which the `running` weight reaches what is needed."""
    return y.take(nodes.firsts + nodes.sum((running < nodes.spread(needed)).astype(np.intp)))


def narrowed(amounts: np.ndarray, bound: int, least_type: type = np.int32) -> np.ndarray:
    """In the narrowest signed type that holds `bound`. Running sums are slow below 32 bits."""
    dtype = np.promote_types(np.min_scalar_type(-1 - int(bound)), least_type)
    return amounts.astype(dtype, copy=False)


class Scorer(ABC):
    """Describes any set of rows by a few integer sums, which lie along an array's first axis."""

    nodes: Segments
    weights: np.ndarray  # (n_rows,) in a type that holds their sums
    totals: np.ndarray  # (n_sums, n_nodes)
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

    @abstractmethod
    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        """The weight of the rows that have these sums."""

    @abstractmethod
    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        """Scores, from the sums (n_sums, n_candidates, ...) and the weights of the left sides."""

    def accumulate_slots(self, sums: np.ndarray) -> np.ndarray:
        """The sums left of a cut after each slot of a histogram."""
        return sums.cumsum(-1, sums.dtype, np.empty_like(sums, order="C"))

    def rank_slots(
        self, left: np.ndarray, left_weight: np.ndarray, is_barred: np.ndarray
    ) -> np.ndarray:
        """As `score_cuts`, but barred cuts get -inf, and so may any that cannot win their node."""
        scores = self.score_cuts(left, left_weight, across_slots)
        np.copyto(scores, -np.inf, where=is_barred)
        return scores

    @abstractmethod
    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """The same of a cut after each row, for orders (n_candidates, n_rows) within the nodes."""

    def may_have_cut(self) -> np.ndarray | bool:
        """False for nodes whose targets allow no cut in any candidate."""
        return True

    @abstractmethod
    def gain(self, score: np.ndarray) -> np.ndarray:
        """Each node's gain, from its winning score."""


class MeanScorer(Scorer):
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
        terms = narrowed(self.terms, self.totals.max(), np.int8)
        return np.array([self.nodes.sum_where(term, chosen) for term in terms])

    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        return self.terms.take(rows, axis=1)

    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        return sums[0] & (2**self.weight_bits - 1) if len(sums) == 1 else sums[0]

    def sum_of(self, sums: np.ndarray) -> np.ndarray:
        """The weight times target of the rows that have these sums."""
        return sums[0] >> self.weight_bits if len(sums) == 1 else sums[1]

    def sum_sorted(self, order: np.ndarray) -> np.ndarray:
        """The sums left of a cut after each row, for orders as in `rank_sorted`."""
        return self.nodes.accumulate(self.terms.take(order, axis=1), self.totals[:, None])

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        left = self.sum_sorted(order)
        scores = self.score_cuts(left, self.weight_of(left), self.nodes.spread)
        return np.where(is_valid, scores, -np.inf)

    def excess(
        self, left: np.ndarray, left_weight: np.ndarray, weight: np.ndarray, spread: Spread
    ) -> np.ndarray:
        """Above 0 where the left side has the greater mean. `weight` is the node's, spread."""
        total = spread(self.sum.astype(float))
        return np.asarray(self.sum_of(left).astype(float) * weight - total * left_weight)


class TwoClassGini(MeanScorer):
    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        left_weight, weight = left_weight.astype(float), spread(self.weight.astype(float))
        excess = self.excess(left, left_weight, weight, spread)
        return (excess * excess) / (left_weight * (weight - left_weight))

    def gain(self, score: np.ndarray) -> np.ndarray:
        return (score / self.weight) * 2


class SquaredError(TwoClassGini):
    """The same sums and score, with rescaled targets in place of class numbers."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        targets, self.step = rescale(y, nodes, TARGET_BITS)
        super().__init__(targets.astype(np.int64), weights, nodes)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return ((score / self.weight) * self.step) * self.step


class AbsoluteError(TwoClassGini):
    """The same sums and score, with the signs about the node's weighted median as targets."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        weight = nodes.sum(weights)
        medians = target_at(y, nodes.accumulate(weights, weight), nodes, (weight + 1) // 2)
        gaps = y - nodes.spread(medians)
        super().__init__(np.sign(gaps).astype(np.int64) + 1, weights, nodes)
        step = steps_of(y, nodes, LEAF_SUM_BITS - exponent(weight))
        steps = (np.abs(gaps) / nodes.spread(step)).astype(np.int64)
        self.deviation = nodes.sum(weights * steps) * step

    def gain(self, score: np.ndarray) -> np.ndarray:
        """The node's own deviation. Its children's are subtracted once the tree has grown."""
        return np.asarray(self.deviation)


class Poisson(MeanScorer):
    """The sums of squared error. Each mean gets back its node's least target, as an offset.

    The series is slow, so cuts are ranked by estimates, and only those near the best are scored.
    """

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        targets, self.step = rescale(y, nodes, TARGET_BITS)
        low = y.take(nodes.firsts)
        super().__init__(
            np.maximum(targets.astype(np.int64), y > nodes.spread(low)), weights, nodes
        )
        self.full_offset = (low / self.step) * 2.0**MEAN_BITS
        self.offset = self.full_offset.clip(low > 0, 2.0**OFFSET_BITS)

    @staticmethod
    def _mean(weight: np.ndarray, total: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return np.asarray((total / weight) * 2.0**MEAN_BITS + offset)

    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        left_sum, offset = self.sum_of(left), spread(self.offset)
        right_weight = spread(self.weight) - left_weight
        left_term = in_pieces(x_log2_x, self._mean(left_weight, left_sum, offset))
        right_mean = self._mean(right_weight, spread(self.sum) - left_sum, offset)
        scores = left_weight * left_term + right_weight * in_pieces(x_log2_x, right_mean)
        is_zero = (offset == 0) & ((left_sum == 0) | (right_mean == 0))
        return np.where(is_zero, SCORE_PER_LACK, scores)

    def _estimate(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        """By the library's logarithm, which is ten times as fast, on a scale of the node's own."""
        offset = spread(self.offset / 2.0**MEAN_BITS)

        def term(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
            total += offset * weight
            total *= np.log2(np.divide(total, weight, out=weight), out=weight)
            return total

        left_sum, left_weight = self.sum_of(left).astype(float), left_weight.astype(float)
        right_sum = spread(self.sum.astype(float)) - left_sum
        scores = term(right_sum, spread(self.weight.astype(float)) - left_weight)
        scores += term(left_sum, left_weight)
        return np.fmax(scores, _LOW_ESTIMATE, out=scores)  # in place of NaN

    def _score_near(
        self, estimates: np.ndarray, least: np.ndarray, left: np.ndarray, node: np.ndarray
    ) -> np.ndarray:
        """The scores of the cuts whose estimates reach `least`. `node` is for one candidate."""
        (near,) = (estimates >= least).ravel().nonzero()
        left, node = left.reshape(len(left), -1).take(near, axis=1), node.take(near % len(node))
        scores = np.full(estimates.shape, -np.inf)
        scores.reshape(-1)[near] = self.score_cuts(left, self.weight_of(left), lambda of: of[node])
        return scores

    def _least(self, best: np.ndarray) -> np.ndarray:
        """No cut whose estimate is below this has its node's best score."""
        total = self.sum + self.weight * (self.offset / 2.0**MEAN_BITS)
        return np.asarray(np.maximum(best - total * ESTIMATE_ERROR, _LOW_ESTIMATE))

    def rank_slots(
        self, left: np.ndarray, left_weight: np.ndarray, is_barred: np.ndarray
    ) -> np.ndarray:
        estimates = self._estimate(left, left_weight, across_slots)
        np.copyto(estimates, -np.inf, where=is_barred)
        least = across_slots(self._least(estimates.max(axis=0).max(axis=-1)))
        node = np.arange(len(self.nodes)).repeat(left.shape[-1])
        return self._score_near(estimates, least, left, node)

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        nodes, left = self.nodes, self.sum_sorted(order)
        estimates = self._estimate(left, self.weight_of(left), nodes.spread)
        np.copyto(estimates, -np.inf, where=~is_valid)
        least = nodes.spread(self._least(nodes.reduce(np.maximum, estimates.max(axis=0))))
        return self._score_near(estimates, least, left, nodes.spread(np.arange(len(nodes))))

    def gain(self, score: np.ndarray) -> np.ndarray:
        uncut = self.weight * x_log2_x(self._mean(self.weight, self.sum, self.offset))
        share = 2.0**OFFSET_BITS / np.maximum(self.full_offset, 2.0**OFFSET_BITS)
        return np.asarray(
            ((np.maximum(score - uncut, 0) * LN_2) * share) * (self.step / 2.0**MEAN_BITS)
        )


def in_pieces(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """A function of many steps is faster on pieces that stay in the cache."""
    pieces = np.array_split(values.ravel(), values.size // 2**14 + 1)
    return np.concatenate([function(piece) for piece in pieces]).reshape(values.shape)


class TwoClassEntropy(MeanScorer):
    def _terms(self, weight: np.ndarray, ones: np.ndarray) -> np.ndarray:
        return entropy_term(weight - ones, self.weight) + entropy_term(ones, self.weight)

    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        ones, right_weight = self.sum_of(left), spread(self.weight) - left_weight
        sums = self._terms(left_weight, ones) + self._terms(right_weight, spread(self.sum) - ones)
        return sums - (
            entropy_term(left_weight, self.weight) + entropy_term(right_weight, self.weight)
        )

    def gain(self, score: np.ndarray) -> np.ndarray:
        uncut = self._terms(self.weight, self.sum) - entropy_term(self.weight, self.weight)
        return np.maximum(score - uncut, 0)


def entropy_term(weights: np.ndarray, node_weights: np.ndarray) -> np.ndarray:
    return _X_LOG2_X.take(weights) if node_weights.max() < len(_X_LOG2_X) else x_log2_x(weights)


def sum_in_order(terms: np.ndarray) -> np.ndarray:
    """Along the first axis. `sum` keeps the order only if it steps along another axis fastest."""
    terms = np.ascontiguousarray(terms)
    return terms.sum(axis=0) if terms[0].size > 1 else terms.cumsum(axis=0)[-1]


class _ClassScorer(Scorer):
    """The sums are class weights. A node numbers only the classes that it holds, in order."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, nodes: Segments) -> None:
        is_first = np.ones(nodes.length + 1, bool)
        np.not_equal(y[1:], y[:-1], out=is_first[1:-1])
        is_first[nodes.firsts] = True
        edges = is_first.nonzero()[0]
        self.nodes, self.weights = nodes, weights
        self.runs = Segments(edges[1:] - edges[:-1])  # the rows of one class in one node
        self.run_weight = self.runs.sum(weights).astype(np.int64)
        self.node_runs = Segments(np.diff(edges.searchsorted(nodes.firsts), append=len(self.runs)))
        self.run_class = self.node_runs.count_from(0)
        self.run_node = self.node_runs.spread(np.arange(len(nodes)))
        self.totals = np.zeros((self.node_runs.sizes.max(), len(nodes)), np.int64)
        self.totals[self.run_class, self.run_node] = self.run_weight
        self.weight = self.totals.sum(axis=0)

    def histogram(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        sizes = np.zeros(self.totals.shape[::-1], np.intp)
        sizes[self.run_node, self.run_class] = self.runs.sizes
        weights = narrowed(self.weights, self.weight.max())
        sums = Segments(sizes.ravel()).histogram(slots, n_slots, weights)
        return sums.reshape(-1, *sizes.shape, n_slots).transpose(2, 0, 1, 3)

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        weights = narrowed(self.weights, self.weight.max(), np.int8)
        sums = np.zeros((len(self.totals), len(chosen), len(self.nodes)), weights.dtype)
        sums[self.run_class, :, self.run_node] = self.runs.sum_where(weights, chosen).T
        return sums

    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        classes = self.runs.spread(self.run_class).take(rows)
        weights = narrowed(self.weights.take(rows), self.weight.max())
        return (classes == np.arange(len(self.totals))[:, None]) * weights

    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        return sums.sum(axis=0, dtype=sums.dtype)

    @abstractmethod
    def _sum_terms(self, class_weights: np.ndarray) -> np.ndarray:
        """The sum over classes that describes a side."""

    @abstractmethod
    def _score(
        self, left_weight: np.ndarray, left_sum: np.ndarray, right_sum: np.ndarray, spread: Spread
    ) -> np.ndarray:
        """Scores, from the sides' sums of terms."""

    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        right = spread(self.totals[:, None].astype(left.dtype)) - left
        left_sum, right_sum = self._sum_terms(left), self._sum_terms(right)
        return self._score(left_weight, left_sum, right_sum, spread)


class Gini(_ClassScorer):
    def _sum_terms(self, class_weights: np.ndarray) -> np.ndarray:
        if int(self.weight.max()) ** 2 >= 2**31:
            return sum_in_order(np.square(class_weights, dtype=float, order="C"))
        weights = class_weights.astype(np.int32, copy=False)  # exact, so in any order
        return np.einsum("k...,k...->...", weights, weights)

    def _score(
        self, left_weight: np.ndarray, left_sum: np.ndarray, right_sum: np.ndarray, spread: Spread
    ) -> np.ndarray:
        left_weight = left_weight.astype(float)
        right_weight = spread(self.weight.astype(float)) - left_weight
        return (left_sum * right_weight + right_sum * left_weight) / (left_weight * right_weight)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(score - self._sum_terms(self.totals) / self.weight, 0)

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """A row changes only its own class's square, and a small node's sums are exact."""
        nodes, weights = self.nodes, narrowed(self.weights, 2 * int(self.weight.max()) ** 2)
        squares = self.node_runs.sum(self.run_weight**2)
        # For each class, right**2 = total**2 - 2 * total * left + left**2.
        products = weights * self.runs.spread((2 * self.run_weight).astype(weights.dtype))
        weights = weights.take(order)
        steps = 2 * self._own_class_weights(order).astype(weights.dtype, copy=False) - weights
        steps *= weights
        left_sum = nodes.accumulate(steps, squares)
        steps -= products.take(order)
        right_sum = nodes.accumulate(steps, -squares) + nodes.spread(squares.astype(steps.dtype))
        left_weight = nodes.accumulate(weights, self.weight)
        scores = self._score(left_weight, left_sum, right_sum, nodes.spread)
        return np.where(is_valid, scores, -np.inf)

    def _own_class_weights(self, order: np.ndarray) -> np.ndarray:
        """The weight of each row's class up to that row. Several classes count in each word."""
        n_bits = int(self.run_weight.max()).bit_length()
        per_word = max(WORD_BITS // n_bits, 1)
        own = np.zeros_like(order)
        for first in range(0, len(self.totals), per_word):
            field = self.run_class - first
            # NumPy gives 0 for a shift by 64, which leaves out the classes of other words.
            run_shift = np.where((field >= 0) & (field < per_word), field * n_bits, 64)
            totals = self.node_runs.sum(self.run_weight << run_shift)
            shift = self.runs.spread(run_shift)
            words = self.nodes.accumulate((self.weights << shift).take(order), totals)
            words >>= shift.take(order)
            own |= words
        return own & (2**n_bits - 1)


class Entropy(_ClassScorer):
    def _term(self, class_weights: np.ndarray) -> np.ndarray:
        return entropy_term(class_weights, self.weight)

    def _sum_terms(self, class_weights: np.ndarray) -> np.ndarray:
        return sum_in_order(self._term(class_weights))

    def _score(
        self, left_weight: np.ndarray, left_sum: np.ndarray, right_sum: np.ndarray, spread: Spread
    ) -> np.ndarray:
        right_weight = spread(self.weight) - left_weight
        return (left_sum + right_sum) - (self._term(left_weight) + self._term(right_weight))

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        terms = self.sums_of(np.arange(self.nodes.length)).take(order, axis=1)
        left = self.nodes.accumulate(terms, self.totals[:, None])
        scores = self.score_cuts(left, self.weight_of(left), self.nodes.spread)
        return np.where(is_valid, scores, -np.inf)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(score - (self._sum_terms(self.totals) - self._term(self.weight)), 0)
