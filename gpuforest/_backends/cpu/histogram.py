"""The search of larger nodes: histograms over each node's own range, which zoom in on the winner.

Slot 0 of a histogram holds the rows that lie left of every cut. The buckets follow, and the last
slot holds the rows that lie right of every cut.
"""

import numpy as np

from gpuforest._backends.constants import MISSING_CODE, N_BUCKETS, ZOOM_BITS
from gpuforest._backends.cpu.criteria import Scorer
from gpuforest._backends.cpu.cuts import Cuts
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.weights import Limits

_SHORTFALL_SCORE = -(2.0**60)  # for each row, or unit of weight, that a side lacks
_GROUP = 2**ZOOM_BITS  # a zoom makes two groups of this many buckets
_ZOOM_SLOTS = N_BUCKETS + 2


def search_large_nodes(
    codes: np.ndarray, scorer: Scorer, limits: Limits, missing_left: bool
) -> Cuts:
    """Each node's best cut between buckets, among the candidates' codes (n_draws, n_rows)."""
    nodes = scorer.nodes
    least, greatest = nodes.reduce(np.minimum, codes), nodes.reduce(np.maximum, codes)
    has_missing = greatest.max() == MISSING_CODE
    if has_missing:
        greatest = nodes.reduce(np.maximum, codes + 1) - 1  # adding 1 wraps NaN round to 0
    span = greatest - least
    shift = np.frexp(span // N_BUCKETS)[1].astype(np.uint16)
    n_slots = int((span >> shift).max()) + 3

    slots = ((codes - nodes.spread(least)) >> nodes.spread(shift)) + 1
    if has_missing:
        is_missing = codes == MISSING_CODE
        slots = slots * ~is_missing + is_missing * np.uint16(0 if missing_left else n_slots - 1)
    n_cells = len(nodes) * len(codes) * n_slots
    cells = nodes.spread(np.arange(0, n_cells, n_slots).reshape(len(nodes), -1).T)
    cells += slots
    sums = scorer.histogram(cells, n_cells, slice(None))
    counts = np.bincount(cells.ravel()) if limits.rows > 1 else None
    score, draw, bucket, next_bucket = _best_buckets(sums, counts, n_slots, scorer, limits)
    winner = draw, np.arange(len(nodes))
    least, shift = least[winner], shift[winner].astype(np.intp)
    code = least + (bucket << shift)
    next_code = least + (np.maximum(next_bucket, bucket + 1) << shift)
    return Cuts(score, draw, np.full(len(nodes), missing_left), code, shift, next_code)


def zoom(cuts: Cuts, codes: np.ndarray, scorer: Scorer, limits: Limits) -> Cuts:
    """Sharpen cuts to single codes, given the winners' codes (n_rows,). Drop any left invalid."""
    while (is_coarse := (cuts.shift > 0) & (cuts.score > -np.inf)).any():
        shift = np.maximum(cuts.shift - ZOOM_BITS, 0)
        gap = cuts.next_code - cuts.code - (_GROUP << shift)  # between the two groups
        sums, counts = _count_zoomed(cuts, is_coarse, shift, codes, scorer, limits.rows > 1)
        score, _, *buckets = _best_buckets(sums, counts, _ZOOM_SLOTS, scorer, limits)
        code, next_code = (cuts.code + (b << shift) + (b >= _GROUP) * gap for b in buckets)
        next_code = np.maximum(next_code, code + (1 << shift))
        cuts = cuts.updated(
            is_coarse, Cuts(score, cuts.draw, cuts.missing_left, code, shift, next_code)
        )
    return cuts._replace(score=np.where(cuts.score > _SHORTFALL_SCORE, cuts.score, -np.inf))


def _count_zoomed(
    cuts: Cuts,
    is_coarse: np.ndarray,
    shift: np.ndarray,
    codes: np.ndarray,
    scorer: Scorer,
    needs_counts: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The sums and row counts of the slots of a zoom. Most rows lie in the two outer slots."""
    nodes, n_cells = scorer.nodes, len(scorer.nodes) * _ZOOM_SLOTS
    end = np.minimum(cuts.next_code + (_GROUP << shift), MISSING_CODE)
    first, width = nodes.spread((np.array([cuts.code, end - cuts.code]) * is_coarse).astype("u2"))
    on_left = codes < first
    if cuts.missing_left.any():
        on_left |= (codes == MISSING_CODE) & nodes.spread(cuts.missing_left)
    rows = (codes - first < width).nonzero()[0]  # the difference wraps if negative

    inner = Segments(np.diff(rows.searchsorted(nodes.firsts), append=len(rows)))
    inner_codes = codes.take(rows)
    in_second = inner_codes >= inner.spread(cuts.next_code)
    starts = inner.spread(cuts.code) + in_second * inner.spread(cuts.next_code - cuts.code)
    cells = ((inner_codes - starts) >> inner.spread(shift)) + in_second * _GROUP
    cells += inner.spread(np.arange(1, n_cells, _ZOOM_SLOTS))

    def with_outer_slots(flat: np.ndarray, left: np.ndarray, totals: np.ndarray) -> np.ndarray:
        slots = flat.reshape(*totals.shape, _ZOOM_SLOTS)
        slots[..., 0] = left
        slots[..., -1] = totals - slots.sum(axis=-1)
        return slots.reshape(flat.shape)

    sums = scorer.histogram(cells, n_cells, rows)
    sums = with_outer_slots(sums, scorer.sum_where(on_left[None])[:, 0], scorer.totals)
    if not needs_counts:
        return sums, None
    counts = np.bincount(cells, minlength=n_cells)
    return sums, with_outer_slots(counts, nodes.reduce(np.add, on_left), nodes.sizes)


def _best_buckets(
    histogram: np.ndarray, counts: np.ndarray | None, n_slots: int, scorer: Scorer, limits: Limits
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Score a cut after each bucket that holds a row, from the sums of each node's draws' slots.

    `counts` are their rows, if those are limited. Returns each node's best score, its draw, its
    bucket, and the next bucket that holds a row (0 if there is none).
    """
    nodes = scorer.nodes
    first_cells = np.arange(0, histogram.shape[1], n_slots).reshape(len(nodes), -1)
    n_draws = first_cells.shape[1]

    # From here on, only the cells that hold a row remain, in the order that settles ties.
    holds_row = np.logical_or.reduce(histogram > 0)
    held = holds_row.nonzero()[0]
    candidates = Segments(np.diff(held.searchsorted(first_cells.ravel()), append=len(held)))
    cuts = Segments(candidates.sizes.reshape(-1, n_draws).sum(axis=1))
    sums = histogram.take(held, axis=1).astype(np.int64)
    left = candidates.accumulate(sums, scorer.totals.repeat(n_draws, 1))
    scores = scorer.score(left, cuts)
    shortfalls = []
    if counts is not None:
        n_left = candidates.accumulate(counts.take(held), nodes.sizes.repeat(n_draws))
        shortfalls.append(limits.rows - np.minimum(n_left, cuts.spread(nodes.sizes) - n_left))
    if limits.weight is not None:
        left_weight = scorer.weight_of(left)
        lighter = np.minimum(left_weight, cuts.spread(scorer.weight) - left_weight)
        shortfalls.append(cuts.spread(limits.weight) - lighter)
    if shortfalls:
        shortfall = np.maximum.reduce(shortfalls)
        scores = np.where(shortfall > 0, shortfall * _SHORTFALL_SCORE, scores)
    scores[candidates.lasts] = -np.inf  # the right side is empty
    scores[candidates.firsts[holds_row[::n_slots]]] = -np.inf  # slot 0 is no bucket

    best = cuts.reduce(np.maximum, scores)
    ties = (scores == cuts.spread(best)).nonzero()[0]
    winner = ties[ties.searchsorted(cuts.firsts)]
    draw, slot = np.divmod(held[winner] - first_cells[:, 0], n_slots)
    next_slot = held.take(winner + 1, mode="clip") % n_slots
    return best, draw, slot - 1, (next_slot - 1) * (next_slot < n_slots - 1)
