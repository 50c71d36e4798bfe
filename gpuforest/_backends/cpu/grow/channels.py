"""Scores and gains of cuts with several outputs. The twin of `kernels/grow/channels.cuh`.

A *channel* is an output's target, or whether an output has a certain class. Each one adds a term to
a cut's score. All sums of targets are exact, so they may be formed in any order and type.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Literal

import numpy as np
from scipy.sparse import csc_array

from gpuforest._backends.cpu.grow.criteria import (
    ESTIMATE_ERROR,
    LN_2,
    SCORE_PER_LACK,
    Scorer,
    Spread,
    entropy_term,
    in_pieces,
    narrowed,
    sum_in_order,
)
from gpuforest._backends.cpu.segments import Segments, pieces
from gpuforest._core.constants import MEAN_BITS, MIN_EXPONENT, TARGET_BITS
from gpuforest._core.floats import exponent, x_log2_x
from gpuforest._core.settings import Criterion, GrowthSettings

FEW_CHANNELS = 8  # up to this many, NumPy's loops are faster along the rows than across them
MANY_CHANNELS = 32  # above this many, BLAS pays for its call on each row
RUNNING_CELLS = 2**19  # the left sums of small nodes that are held at once
EXACT_WEIGHT = 2**18  # below it, a node's weight times any of its sums is exact in float64
ROUNDING = 2.0**-48  # bounds what a channel adds to the relative error of a sum of products
LOG_ERROR = 2.0**-20  # of 1 + |log|: five roundings in a float32 ratio, and 4 ulp in its logarithm

# From cuts' left sums (n_cuts, n_sums), their nodes, and which are valid, as `Scorer.rank_slots`.
Rank = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def mark_classes(y: np.ndarray, settings: GrowthSettings) -> np.ndarray:
    """The targets of class outputs, which are the same in every node."""
    outputs, labels = settings.channels.T
    marks = np.ones((len(y), 1 + len(labels)), bool)
    for piece in pieces(*marks.shape):
        np.equal(y[piece].take(outputs, axis=1), labels.astype(y.dtype), out=marks[piece, 1:])
    return marks


def score_channels(
    settings: GrowthSettings, y: np.ndarray, rows: np.ndarray, weights: np.ndarray, nodes: Segments
) -> Scorer:
    """The scorer of a block, given the whole table's `y` or the marks of its classes."""
    weight, step = nodes.sum(weights), np.ones(len(nodes))
    most, layout = int(weight.max()), _layout(len(settings.channels))
    is_exact = most < EXACT_WEIGHT
    targets: np.ndarray
    dtype: type  # the one with the fastest products that holds the targets' sums
    if settings.output_classes:
        dtype = np.int16 if most < 2**15 else np.float32 if most < 2**24 else np.float64
        targets = y.take(rows, axis=0).astype(dtype, layout)
    else:
        is_poisson = settings.criterion == Criterion.POISSON
        bound = most << _target_bits(is_poisson)
        dtype = np.float32 if bound < 2**24 else np.int32 if bound < 2**31 else np.float64
        targets = np.empty((len(rows), 1 + y.shape[1]), dtype if is_exact else float, layout)
        targets[:, 0], step = 1, _rescale(targets[:, 1:], y, rows, nodes, is_poisson)
        if not is_exact and not is_poisson:
            targets[:, 1:] += 2 ** (TARGET_BITS - 1)  # which cancels out where nothing rounds
    squares = _ExactSquares if is_exact else _Squares
    kinds: dict[Criterion, Any] = {Criterion.ENTROPY: _Entropy, Criterion.POISSON: _Poisson}
    return kinds.get(settings.criterion, squares)(targets, weights, weight, nodes, step, settings)


def _layout(n_channels: int) -> Literal["C", "F"]:
    return "F" if n_channels <= FEW_CHANNELS else "C"


def _target_bits(is_poisson: bool) -> int:
    """Without the sign that the targets of squared error have."""
    return TARGET_BITS if is_poisson else TARGET_BITS - 1


def _rescale(
    targets: np.ndarray, y: np.ndarray, rows: np.ndarray, nodes: Segments, is_poisson: bool
) -> np.ndarray:
    """Fill in the targets of a regression, and give each node's step.

    A piece takes the steps that the rows so far need. It is done again if later ones need more.
    """
    first_rows, n_bits = nodes.reduce(np.minimum, rows), _target_bits(is_poisson)
    exponents = np.full(len(nodes), MIN_EXPONENT, np.int32)

    def fill(piece: slice) -> tuple[int, int]:
        """Gives the last node, which may go on beyond the piece, and its exponent."""
        own, parts = nodes.within(piece)
        values = y.take(rows[piece], axis=0)
        firsts = y.take(first_rows[own], axis=0).repeat(parts.sizes, axis=0)
        if is_poisson:
            reaches = np.maximum(values, firsts) * (values != firsts)
        else:
            values -= firsts
            reaches = np.abs(values, out=firsts)
        reach = np.maximum.reduceat(reaches.ravel(), parts.firsts * y.shape[1])
        np.maximum(exponents[own], exponent(reach), out=exponents[own], where=reach > 0)
        scales = np.ldexp(1.0, n_bits - exponents[own]).repeat(parts.sizes * y.shape[1])
        steps = np.multiply(values.ravel(), scales, out=scales)
        if is_poisson:
            np.maximum(np.minimum(steps, 2**n_bits - 1, out=steps), values.ravel() > 0, out=steps)
        targets[piece] = np.trunc(steps, out=steps).reshape(values.shape)
        return own.stop - 1, exponents[own.stop - 1]

    for piece, last, used in [(piece, *fill(piece)) for piece in pieces(*targets.shape)]:
        if used != exponents[last]:
            fill(piece)
    return np.asarray(np.ldexp(1.0, exponents - n_bits))


def _rank_in_order(
    terms: np.ndarray, order: np.ndarray, is_valid: np.ndarray, nodes: Segments, rank: Rank
) -> np.ndarray:
    """As `rank_sorted`, given each row's terms, and a way to rank cuts by their left sums.

    NumPy adds whole arrays many times faster than it accumulates. So the nodes, which are in order
    of size, advance together: all their first rows, all their second rows, and so on.
    """
    scores, n_cells = np.full(order.shape, -np.inf), len(order) * terms.shape[1]
    (starts,) = np.diff(nodes.firsts * n_cells // RUNNING_CELLS, prepend=-1).nonzero()
    for first, end in pairwise([*starts, len(nodes)]):
        sizes = nodes.sizes[first:end]
        n_ended = sizes.searchsorted(np.arange(1, sizes[-1]), "right")
        steps = Segments(len(sizes) - n_ended)
        node = steps.count_from(first + n_ended)
        places = nodes.firsts.take(node) + steps.spread(np.arange(len(steps)))
        cuts = np.add.outer(places, np.arange(0, order.size, nodes.length)).ravel()
        left = terms.take(order.take(cuts), axis=0, mode="wrap")
        for start, size in (np.stack([steps.firsts, steps.sizes], 1)[1:] * len(order)).tolist():
            own = left[start : start + size]
            own += left[start - size : start]
        scores.reshape(-1)[cuts] = rank(left, node.repeat(len(order)), is_valid.take(cuts))
    return scores


def _may_win(
    estimates: np.ndarray, errors: np.ndarray, node: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    """The valid cuts whose estimates, given their errors, may hide their node's best score."""
    best = np.full(node.max() + 1, -np.inf)
    np.maximum.at(best, node, np.where(is_valid, estimates - errors, -np.inf))
    return np.asarray(is_valid & (estimates + errors >= best.take(node)))


class _ChannelScorer(Scorer):
    """The sums are weight times `targets`, whose rows hold a 1 and then the channels' numbers."""

    def __init__(
        self,
        targets: np.ndarray,
        weights: np.ndarray,
        weight: np.ndarray,
        nodes: Segments,
        step: np.ndarray,
        settings: GrowthSettings,
    ) -> None:
        self.nodes, self.weights, self.weight = nodes, weights, weight
        self.targets, self.step, self.settings = targets, step, settings
        self._weights = weights.astype(targets.dtype)
        self._has_few = len(settings.channels) <= FEW_CHANNELS
        if self._has_few:
            self.totals = nodes.sum(targets.T * self._weights)
        else:
            node = nodes.spread(np.arange(len(nodes), dtype=np.int32))
            self.totals = self._add_rows(node[:, None], len(nodes)).T

    @cached_property
    def _by_row(self) -> np.ndarray:
        return np.ascontiguousarray(self.targets)

    def _add_rows(self, cells: np.ndarray, n_cells: int) -> np.ndarray:
        """One product with a matrix that has each row's weight in its cells adds up all sums."""
        weights = self._weights.repeat(cells.shape[1]) if cells.shape[1] > 1 else self._weights
        starts = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
        matrix = csc_array((weights, cells.ravel(), starts), (n_cells, len(cells)))
        return np.asarray(matrix @ self._by_row)

    def histogram(self, slots: np.ndarray, n_slots: int) -> np.ndarray:
        """In memory its axes are reversed, so that all of a slot's sums lie together."""
        n_cells, cells = len(self.nodes) * len(slots), np.empty(slots.shape[::-1], np.int32)
        firsts = self.nodes.spread(np.arange(0, n_cells, len(slots), dtype=np.int32))
        for candidate, own in enumerate(slots):
            np.add(own * np.int32(n_cells), firsts + candidate, out=cells[:, candidate])
        sums = self._add_rows(cells, n_cells * n_slots)
        return sums.reshape(n_slots, len(self.nodes), len(slots), -1).T

    def sum_where(self, chosen: np.ndarray) -> np.ndarray:
        return self.histogram(chosen, 2)[..., 1]

    def sums_of(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._by_row.take(rows, axis=0).T * self.weights.take(rows))

    def weight_of(self, sums: np.ndarray) -> np.ndarray:
        return sums[0].astype(np.int64)

    def score_cuts(self, left: np.ndarray, left_weight: np.ndarray, spread: Spread) -> np.ndarray:
        node = np.broadcast_to(spread(np.arange(len(self.nodes))), left_weight.shape).T
        cuts = left.T.reshape(node.size, -1), node.ravel(), np.ones(node.size, bool)
        return self._apply(self._score, *cuts).reshape(node.shape).T

    def accumulate_slots(self, sums: np.ndarray) -> np.ndarray:
        left, total = np.empty(sums.T.shape, sums.dtype), 0
        for own, slot in zip(left, sums.T, strict=True):
            total = np.add(total, slot, out=own)
        return left.T

    def rank_slots(
        self, left: np.ndarray, left_weight: np.ndarray, is_barred: np.ndarray
    ) -> np.ndarray:
        """Most slots are empty, and a cut after one of those loses to the cut before it."""
        left, left_weight, is_valid = left.T, left_weight.T, ~is_barred.T
        is_valid[1:] &= left_weight[1:] != left_weight[:-1]
        node = np.tile(np.arange(len(self.nodes)).repeat(left.shape[2]), len(left))
        scores = self._rank(left.reshape(len(node), -1), node, is_valid.ravel())
        return scores.reshape(is_valid.shape).T

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        terms = np.ascontiguousarray(self.targets * self._weights[:, None])
        return _rank_in_order(terms, order, is_valid, self.nodes, self._rank)

    def _rank(self, left: np.ndarray, node: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        return self._apply(self._score, left, node, is_valid)

    @staticmethod
    def _apply(
        score: Callable[[np.ndarray, np.ndarray], np.ndarray],
        left: np.ndarray,
        node: np.ndarray,
        is_chosen: np.ndarray,
    ) -> np.ndarray:
        """Call a function such as `_score` on the chosen cuts. The others get -inf."""
        scores, chosen = np.full(len(node), -np.inf), np.flatnonzero(is_chosen)
        for piece in pieces(len(chosen), left.shape[1]):
            cuts = chosen[piece]
            scores[cuts] = score(left.take(cuts, axis=0).T.astype(float, "C"), node.take(cuts))
        return scores

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.totals.astype(float, "C")

    @abstractmethod
    def _score(self, left: np.ndarray, node: np.ndarray) -> np.ndarray:
        """Scores, from the left sums as float64 (n_sums, n_cuts), which it may overwrite."""


class _Squares(_ChannelScorer):
    """Squared error. Of channels that tell classes, that is Gini impurity."""

    def _score(self, left: np.ndarray, node: np.ndarray) -> np.ndarray:
        whole = self._whole.take(node, axis=1, mode="wrap")
        left_weight, weight, excess, total = left[0], whole[0], left[1:], whole[1:]
        excess *= weight
        total *= left_weight
        excess -= total
        excess *= excess
        return np.asarray(sum_in_order(excess) / (left_weight * (weight - left_weight)))

    def _rank(self, left: np.ndarray, node: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """Estimates expand the squares, which leaves two dot products for each cut."""
        if left.shape[1] <= MANY_CHANNELS:
            return super()._rank(left, node, is_valid)
        totals, valid = self.totals[1:].T.astype(float, "C"), np.flatnonzero(is_valid)
        squares, products = np.zeros((2, len(node)))
        for cuts in (valid[piece] for piece in pieces(len(valid), left.shape[1])):
            sums = left.take(cuts, axis=0).astype(float, copy=False)[:, 1:]
            squares[cuts] = np.vecdot(sums, sums)
            products[cuts] = np.vecdot(sums, totals.take(node[cuts], axis=0))
        left_weight, weight = left[:, 0].astype(float), self._whole[0].take(node)
        squares = squares * weight**2 + np.vecdot(totals, totals).take(node) * left_weight**2
        sides = left_weight * (weight - left_weight)
        estimates = (squares - 2 * weight * left_weight * products) / sides
        errors = squares / sides * (ROUNDING * left.shape[1])
        return super()._rank(left, node, _may_win(estimates, errors, node, is_valid))

    def gain(self, score: np.ndarray) -> np.ndarray:
        return (((score / self.weight) * self.step) * self.step) / self.settings.gain_divisor


class _ExactSquares(_Squares):
    """The same where nothing rounds, so that rows' own excesses add up to a cut's."""

    @cached_property
    def _excesses(self) -> np.ndarray:
        """(n_channels, n_rows). Products may wrap round, but their differences do not."""
        bound = int(self.weight.max()) ** 2 // 4 + int(self.weight.max())
        bound <<= 0 if self.settings.output_classes else TARGET_BITS
        weight = narrowed(self.weight, bound, np.int32 if self._has_few else np.int16)
        excesses, totals = (each[1:].astype(weight.dtype) for each in (self.targets.T, self.totals))
        excesses *= self.nodes.spread(weight)
        sizes = self.nodes.sizes
        excesses -= totals.repeat(sizes, axis=1) if self._has_few else totals.T.repeat(sizes, 0).T
        excesses *= self.weights.astype(weight.dtype)
        return excesses

    def rank_sorted(self, order: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        nodes, excesses = self.nodes, self._excesses
        if self._has_few:  # each node's excesses add up to 0, so one running sum serves all nodes
            scores = np.zeros(order.shape)
            for (own, rows), channel in product(zip(scores, order, strict=True), excesses):
                left = channel.take(rows, mode="wrap")
                own += np.square(left.cumsum(0, left.dtype, left), dtype=float)
        else:
            scores = _rank_in_order(
                excesses.T, order, is_valid, nodes, lambda left, *_: _sum_squares(left)
            )
        weights = narrowed(self.weights, int(self.weight.max()) ** 2)
        left_weight = nodes.accumulate(weights.take(order, mode="wrap"), self.weight)
        scores /= left_weight * (nodes.spread(self.weight.astype(weights.dtype)) - left_weight)
        return np.where(is_valid, scores, -np.inf)


def _sum_squares(values: np.ndarray) -> np.ndarray:
    """Of each row of whole numbers, as if in order in float64. Exact sums may come any way."""
    dtype, sums = np.promote_types(values.dtype, np.float32), np.empty(len(values))
    for piece in pieces(*values.shape):
        floats = values[piece].astype(dtype)
        is_wide = floats.shape[1] > MANY_CHANNELS
        sums[piece] = (
            np.vecdot(floats, floats) if is_wide else np.einsum("ij,ij->i", floats, floats)
        )
    (rounded,) = (sums >= 2 / np.finfo(dtype).eps).nonzero()  # below that, no step has rounded
    for piece in pieces(len(rounded), values.shape[1]):
        squares = values.take(rounded[piece], axis=0).T.astype(float, "C")
        squares *= squares
        sums[rounded[piece]] = sum_in_order(squares)
    return sums


class _Entropy(_ChannelScorer):
    def _term(self, sums: np.ndarray) -> np.ndarray:
        return entropy_term(sums.astype(np.intp), self.weight)

    def _score(self, left: np.ndarray, node: np.ndarray) -> np.ndarray:
        terms = self._term(left)
        terms += self._term(self._whole.take(node, axis=1) - left)
        terms -= self._uncut.take(node, axis=1)
        return np.asarray(sum_in_order(terms[1:]) - self.settings.gain_divisor * terms[0])

    @cached_property
    def _uncut(self) -> np.ndarray:
        return self._term(self._whole)

    def gain(self, score: np.ndarray) -> np.ndarray:
        return np.maximum(score, 0) / self.settings.gain_divisor


class _Poisson(_ChannelScorer):
    @staticmethod
    def _term(sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums[0] * in_pieces(x_log2_x, (sums[1:] / sums[0]) * 2.0**MEAN_BITS))

    @cached_property
    def _uncut(self) -> np.ndarray:
        return self._term(self._whole)

    def _score(self, left: np.ndarray, node: np.ndarray) -> np.ndarray:
        right = self._whole.take(node, axis=1) - left
        terms = self._term(left) + self._term(right)
        terms -= self._uncut.take(node, axis=1)
        np.copyto(terms, -np.inf, where=(left[1:] == 0) != (right[1:] == 0))
        return np.maximum(sum_in_order(terms), SCORE_PER_LACK)

    def _estimate(self, left: np.ndarray, node: np.ndarray) -> np.ndarray:
        """By float32 logarithms, on a scale of the node's own. A mean of 0 gives NaN."""
        whole, estimates = self._whole.take(node, axis=1), np.zeros(len(node))
        is_zero, inverse_means = whole[1:] == 0, self._inverse_means.take(node, axis=1)
        for side in left, np.subtract(whole, left, out=whole):
            ratios = side[1:].astype(np.float32)
            ratios *= inverse_means
            ratios /= side[0].astype(np.float32)
            ratios += is_zero
            estimates += np.einsum("ij,ij->j", side[1:], np.log(ratios, out=ratios).astype(float))
        return estimates

    @cached_property
    def _inverse_means(self) -> np.ndarray:
        return np.asarray(self._whole[0] / np.maximum(self._whole[1:], 1), np.float32)

    def _rank(self, left: np.ndarray, node: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        estimates = self._apply(self._estimate, left, node, is_valid)
        sums = self._whole[1:].sum(axis=0).take(node)
        errors = (sums + np.abs(estimates)) * (LOG_ERROR + ESTIMATE_ERROR * len(self._whole))
        near = _may_win(estimates, errors, node, estimates > -np.inf)
        return np.where(np.isnan(estimates), SCORE_PER_LACK, super()._rank(left, node, near))

    def may_have_cut(self) -> np.ndarray:
        """Not if just one row is above 0 in some channel."""
        return np.asarray((self.nodes.sum((self.targets.T > 0).astype(np.int32)) != 1).all(axis=0))

    def gain(self, score: np.ndarray) -> np.ndarray:
        scale = self.step / 2.0**MEAN_BITS
        return ((np.maximum(score, 0) * LN_2) * scale) / self.settings.gain_divisor
