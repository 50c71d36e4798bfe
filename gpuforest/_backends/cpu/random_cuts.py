"""The search of extra-trees: one cut in each candidate, drawn uniformly in its own units."""

import numpy as np

from gpuforest._backends.constants import MISSING_CODE
from gpuforest._backends.cpu.criteria import Scorer
from gpuforest._backends.cpu.cuts import Cuts
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.cpu.weights import Limits
from gpuforest._backends.protocol import CodedTable


def search_random_cuts(
    codes: np.ndarray,
    scorer: Scorer,
    limits: Limits,
    table: CodedTable,
    features: np.ndarray,
    fractions: np.ndarray,
) -> Cuts:
    """Each node's best cut among the candidates' codes (n_draws, n_rows).

    `features` (n_draws, n_nodes) are the rows of the table's `lows` and `highs` to read, and
    `fractions` say how far across each candidate's range its cut lies.
    """
    nodes, node = scorer.nodes, np.arange(len(scorer.nodes))
    least, greatest = nodes.reduce(np.minimum, codes), nodes.reduce(np.maximum, codes)
    has_missing = greatest.max() == MISSING_CODE
    if has_missing:
        # Adding 1 wraps NaN round to 0. A candidate of NaN alone is cut at 0, with an empty side.
        greatest = np.maximum(nodes.reduce(np.maximum, codes + 1), 1) - 1
        least = np.minimum(least, greatest)
    cut_codes = _place_cuts(table, features, least, greatest, fractions)
    goes_left = codes <= nodes.spread(cut_codes)

    scores, missing_left = _score(goes_left, scorer, limits), np.zeros(least.shape, bool)
    if has_missing:
        others = _score(goes_left | (codes == MISSING_CODE), scorer, limits)
        scores, missing_left = np.maximum(scores, others), others > scores
    winner = scores.argmax(axis=0), node
    code = cut_codes[winner].astype(np.intp)
    return Cuts(scores[winner], winner[0], missing_left[winner], code, 0 * code, code + 1)


def _place_cuts(
    table: CodedTable,
    features: np.ndarray,
    least: np.ndarray,
    greatest: np.ndarray,
    fractions: np.ndarray,
) -> np.ndarray:
    """The code that each cut comes after, by a binary search among the column's values."""
    firsts = table.first_codes(features)
    with np.errstate(over="ignore"):
        low, high = table.highs.take(firsts + least), table.lows.take(firsts + greatest)
        point = low * (1 - fractions) + high * fractions
    found, room = least.copy(), np.maximum(greatest - least, 1) - 1
    while room.any():
        step = (room + 1) >> 1
        found += step * (table.highs.take(firsts + (found + step), mode="wrap") <= point)
        room -= step
    return found


def _score(goes_left: np.ndarray, scorer: Scorer, limits: Limits) -> np.ndarray:
    """Scores (n_draws, n_nodes), which are -inf where a cut is not valid."""
    nodes = scorer.nodes
    left = scorer.sum_where(goes_left)
    weight = scorer.weight_of(left)
    least = 1 if limits.weight is None else np.maximum(limits.weight, 1)
    is_valid = np.minimum(weight, scorer.weight - weight) >= least
    if limits.rows > 1:
        n_left = nodes.reduce(np.add, goes_left)
        is_valid &= np.minimum(n_left, nodes.sizes - n_left) >= limits.rows
    return np.where(is_valid, scorer.score(left, Segments(np.ones_like(nodes.sizes))), -np.inf)
