"""The search of larger nodes: histograms over each node's own range, which zoom in on the winner.

A histogram has a slot for each bucket, between one for the rows that lie left of every cut and one
for those that lie right of every cut.
"""

import numpy as np

from gpuforest._backends.constants import MISSING_CODE, N_BUCKETS, ZOOM_BITS
from gpuforest._backends.cpu.candidates import Cuts
from gpuforest._backends.cpu.criteria import Scorer

_SHORTFALL_SCORE = -(2.0**60)  # for each row that a cut's smaller side lacks
_GROUP = 2**ZOOM_BITS


def search_large_nodes(codes: np.ndarray, scorer: Scorer, min_leaf_rows: int) -> Cuts:
    """Each node's best cut between buckets, among the candidates' codes (n_draws, n_rows)."""
    nodes = scorer.nodes
    has_missing = bool(codes.max() == MISSING_CODE)
    least = nodes.reduce(np.minimum, codes)
    greatest = np.maximum(nodes.reduce(np.maximum, codes + 1), 1) - 1  # adding 1 wraps NaN to 0
    span = np.maximum(greatest, least) - least
    shift = np.frexp(span // N_BUCKETS)[1].astype(np.uint16)
    n_slots = int((span >> shift).max()) + 3

    slots = ((codes - nodes.spread(least)) >> nodes.spread(shift)) + 1
    if has_missing:
        slots[codes == MISSING_CODE] = n_slots - 1
    score, draw, missing_left, bucket, next_bucket = _best_buckets(
        slots, n_slots, has_missing, scorer, min_leaf_rows
    )
    winner = draw, np.arange(len(nodes))
    least, shift = least[winner], shift[winner].astype(np.intp)
    next_bucket = np.maximum(next_bucket, bucket + 1)
    return Cuts(
        score, draw, missing_left, least + (bucket << shift), shift, least + (next_bucket << shift)
    )


def zoom(cuts: Cuts, codes: np.ndarray, scorer: Scorer, min_leaf_rows: int) -> Cuts:
    """Sharpen cuts to single codes, given the winning columns' codes (n_rows,)."""
    nodes = scorer.nodes
    is_missing = codes == MISSING_CODE
    missing_slots = np.where(cuts.missing_left[nodes.owners[is_missing]], 0, N_BUCKETS + 1)
    while (is_coarse := (cuts.shift > 0) & (cuts.score > -np.inf)).any():
        shift = np.maximum(cuts.shift - ZOOM_BITS, 0)
        first, second, row_shift = nodes.spread(np.int32([cuts.code, cuts.next_code, shift]))
        in_second = codes >= second
        buckets = ((codes - np.where(in_second, second, first)) >> row_shift) + in_second * _GROUP
        slots = buckets.clip(-1, N_BUCKETS) + 1
        slots[is_missing] = missing_slots
        score, _, _, bucket, next_bucket = _best_buckets(
            slots[None], N_BUCKETS + 2, False, scorer, min_leaf_rows
        )
        both = np.stack([bucket, next_bucket])
        code, next_code = np.where(both < _GROUP, cuts.code, cuts.next_code) + (
            both % _GROUP << shift
        )
        next_code = np.maximum(next_code, code + (1 << shift))
        finer = Cuts(score, cuts.draw, cuts.missing_left, code, shift, next_code)
        cuts = cuts.updated(is_coarse, finer)
    return cuts._replace(score=np.where(cuts.score > _SHORTFALL_SCORE, cuts.score, -np.inf))


def _best_buckets(
    slots: np.ndarray, n_slots: int, last_may_go_left: bool, scorer: Scorer, min_leaf_rows: int
) -> tuple[np.ndarray, ...]:
    """Score a cut after each bucket that holds a row, from the rows' slots (n_draws, n_rows).

    Returns each node's best score, its draw, whether the last slot went left, its bucket, and the
    next bucket that holds a row (0 if there is none).
    """
    nodes = scorer.nodes
    n_nodes, n_draws = len(nodes), len(slots)
    cells = slots + np.arange(n_draws)[:, None] * n_slots
    cells += nodes.owners * (n_draws * n_slots)
    n_cells = n_nodes * n_draws * n_slots

    def left_of_cuts(histogram: np.ndarray) -> np.ndarray:
        """(..., n_cells) to (..., n_nodes, n_draws, n_sides, n_buckets)."""
        histogram = histogram.reshape(*histogram.shape[:-1], n_nodes, n_draws, 1, n_slots)
        left = histogram.cumsum(axis=-1)[..., 1:-1]
        if last_may_go_left:
            return np.concatenate([left, left + histogram[..., -1:]], axis=-2)
        return left

    histogram = scorer.histogram(cells, n_cells)
    holds_row = scorer.weight(histogram).reshape(n_nodes, n_draws, 1, n_slots)[..., 1:-1] > 0
    left, total = left_of_cuts(histogram), scorer.totals[..., None, None, None]
    scores = scorer.score(left, total)
    if min_leaf_rows > 1:
        n_left = left_of_cuts(np.bincount(cells.ravel(), minlength=n_cells))
        shortfall = min_leaf_rows - np.minimum(n_left, nodes.sizes[:, None, None, None] - n_left)
        scores = np.where(shortfall > 0, shortfall * _SHORTFALL_SCORE, scores)
    is_tried = holds_row & (scorer.weight(left) < scorer.weight(total))
    scores = np.where(is_tried, scores, -np.inf)

    node = np.arange(n_nodes)
    winner = scores.reshape(n_nodes, -1).argmax(axis=1)
    draw, side, bucket = np.unravel_index(winner, scores.shape[1:])
    is_later = holds_row[node, draw, 0] & (np.arange(n_slots - 2) > bucket[:, None])
    return scores[node, draw, side, bucket], draw, side, bucket, is_later.argmax(axis=1)
