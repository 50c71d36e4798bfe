"""The search of larger nodes: histograms over each node's own range, which zoom in on the winner.

Slot 0 of a histogram holds the rows that lie left of every cut. The buckets follow, and the last
slot holds the rows that lie right of every cut.
"""

from collections.abc import Iterator

import numpy as np

from gpuforest._backends.cpu.grow.criteria import SCORE_PER_LACK, Scorer, across_slots
from gpuforest._backends.cpu.grow.cuts import Cuts, Limits
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._core.constants import MISSING_CODE, N_BUCKETS, ZOOM_BITS

_GROUP = 2**ZOOM_BITS  # a zoom makes two groups of this many buckets
_ZOOM_SLOTS = N_BUCKETS + 2


def search_large_nodes(tile: Tile, limits: Limits) -> Iterator[Cuts]:
    """Each node's best cut between buckets, among a tile's candidates.

    Yields those with NaN on the right, and then any with NaN on the left.
    """
    codes, nodes = tile.codes, tile.scorer.nodes
    least, greatest, has_missing = tile.ranges()
    span = greatest - least
    shifts = np.frexp(span // N_BUCKETS)[1].astype(np.uint16)
    n_slots = int((span >> shifts).max()) + 3

    slots = codes - tile.spread(least)
    slots >>= tile.spread(shifts)
    slots += 1
    if has_missing:
        slots *= codes != MISSING_CODE
    histogram = _Histogram(tile, slots, n_slots, limits)
    missing = tile.weigh_missing() if has_missing and limits.directions is not None else 0
    for missing_left in [False, True] if has_missing else [False]:
        if has_missing:
            histogram.swap_outer_slots()
        score, candidate, bucket, next_bucket = histogram.best_buckets(
            0 if missing_left else missing
        )
        winner = candidate, np.arange(len(nodes))
        first, shift = least[winner], shifts[winner].astype(np.intp)
        code = first + (bucket << shift)
        next_code = first + (np.maximum(next_bucket, bucket + 1) << shift)
        yield Cuts(score, candidate, np.full(len(nodes), missing_left), code, shift, next_code)


def zoom(cuts: Cuts, codes: np.ndarray, scorer: Scorer, limits: Limits) -> Cuts:
    """Sharpen cuts to single codes, given the winners' codes (n_rows,)."""
    nodes, tile = scorer.nodes, Tile(codes[None], scorer)
    places, missing = codes.astype(np.int32), np.zeros((), np.int64)
    if codes.max() == MISSING_CODE:  # move NaN far beyond the buckets, on its side
        sides = np.where(cuts.missing_left, -(2**20), 2**20).astype(np.int32)
        places += nodes.spread(sides) * (codes == MISSING_CODE)
        if limits.directions is not None:
            missing = tile.weigh_missing() * ~cuts.missing_left
    while (is_coarse := (cuts.shift > 0) & (cuts.score > -np.inf)).any():
        shift = np.maximum(cuts.shift - ZOOM_BITS, 0)
        gap = cuts.next_code - cuts.code - (_GROUP << shift)  # between the two groups
        of_nodes = np.array([cuts.code - (1 << shift), cuts.next_code, gap, shift], np.int32)
        origins, seconds, gaps, shifts = nodes.spread(of_nodes)
        gaps *= places >= seconds
        slots = places - origins
        slots -= gaps
        slots >>= shifts
        slots.clip(np.int32(0), np.int32(_ZOOM_SLOTS - 1), out=slots)
        histogram = _Histogram(tile, slots[None], _ZOOM_SLOTS, limits)
        score, _, *buckets = histogram.best_buckets(missing)
        code, next_code = (cuts.code + (b << shift) + (b >= _GROUP) * gap for b in buckets)
        next_code = np.maximum(next_code, code + (1 << shift))
        cuts = cuts.updated(
            is_coarse, Cuts(score, cuts.candidate, cuts.missing_left, code, shift, next_code)
        )
    return cuts


class _Histogram:
    """The sums of the rows in each slot, given the slots of a tile's items."""

    def __init__(self, tile: Tile, slots: np.ndarray, n_slots: int, limits: Limits) -> None:
        self._scorer, self._limits = tile.scorer, limits
        self._sums = tile.sum_slots(slots, n_slots)
        self._counts = tile.count_slots(slots, n_slots) if limits.rows > 1 else None

    def swap_outer_slots(self) -> None:
        for sums in self._sums, self._counts:
            if sums is not None:
                sums[..., [0, -1]] = sums[..., [-1, 0]]

    def best_buckets(
        self, missing_right: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each node's best score, its candidate and bucket, and the next that holds a row or 0.

        A cut after an empty bucket repeats the one before it, and loses the tie. `missing_right`
        is the weight of NaN on the right, which only constraints need.
        """
        scorer, node = self._scorer, np.arange(len(self._scorer.nodes))
        left = scorer.accumulate_slots(self._sums)
        left_weight = scorer.weight_of(left)
        is_outside = (left_weight == left_weight[..., :1]) | (left_weight == left_weight[..., -1:])
        lacks = self._shortfall(left_weight)
        if self._limits.directions is not None:  # a cut against its direction lacks 1
            is_against = self._limits.go_against(scorer, left, left_weight, across_slots)
            is_against &= left_weight != across_slots(scorer.weight - missing_right)
            lacks = is_against if lacks is None else np.maximum(lacks, is_against)
        if lacks is None:
            scores = scorer.rank_slots(left, left_weight, is_outside)
        else:
            is_lacking = (lacks > 0) & ~is_outside
            scores = scorer.rank_slots(left, left_weight, is_outside | is_lacking)
            np.multiply(lacks, SCORE_PER_LACK, out=scores, where=is_lacking)

        n_slots = scores.shape[-1]
        scores = scores.swapaxes(0, 1).reshape(len(node), -1)
        winner = scores.argmax(axis=1)
        candidate, slot = np.divmod(winner, n_slots)
        weights = left_weight[candidate, node]
        next_slot = (weights > weights[node, slot, None]).argmax(axis=1)
        next_bucket = (next_slot - 1) * (next_slot < n_slots - 1)
        return scores[node, winner], candidate, slot - 1, next_bucket

    def _shortfall(self, left_weight: np.ndarray) -> np.ndarray | None:
        """The most that a side of each cut lacks, if there are limits."""
        shortfalls = []
        if self._counts is not None:
            shortfalls.append(self._limits.rows - _lesser_side(self._counts.cumsum(axis=-1)))
        if self._limits.weight is not None:
            shortfalls.append(across_slots(self._limits.weight) - _lesser_side(left_weight))
        return np.maximum.reduce(shortfalls) if shortfalls else None


def _lesser_side(left: np.ndarray) -> np.ndarray:
    return np.minimum(left, left[..., -1:] - left)
