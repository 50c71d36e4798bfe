"""The search of extra-trees: one cut in each candidate, drawn uniformly in its own units."""

import numpy as np

from gpuforest._backends.cpu.grow.cuts import Cuts, Limits
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._backends.protocol import CodedTable
from gpuforest._core.constants import MISSING_CODE


def search_random_cuts(
    tile: Tile,
    limits: Limits,
    table: CodedTable,
    features: np.ndarray,
    fractions: np.ndarray,
) -> Cuts:
    """Each node's best cut among a tile's candidates.

    `features` (n_candidates, n_nodes) are the rows of the table's `lows` and `highs` to read, and
    `fractions` say how far across each candidate's range its cut lies.
    """
    codes, nodes = tile.codes, tile.scorer.nodes
    least, greatest, has_missing = tile.ranges()
    cut_codes = _place_cuts(table, features, least, greatest, fractions)
    goes_left = codes <= tile.spread(cut_codes)

    scores, missing_left = (
        _score(goes_left, tile, limits, least < greatest),
        np.zeros(least.shape, bool),
    )
    if has_missing:
        others = _score(goes_left | (codes == MISSING_CODE), tile, limits, least < greatest)
        scores, missing_left = np.maximum(scores, others), others > scores
    winner = scores.argmax(axis=0), np.arange(len(nodes))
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
    found, room = firsts + least, np.maximum(greatest - least, 1) - 1
    lasts = found + room
    for bit in reversed(range(int(room.max()).bit_length())):
        tried = np.minimum(found + (1 << bit), lasts)
        found += (table.highs.take(tried, mode="wrap") <= point) * (1 << bit)
    return (np.minimum(found, lasts) - firsts).astype(np.uint16)


def _score(goes_left: np.ndarray, tile: Tile, limits: Limits, varies: np.ndarray) -> np.ndarray:
    """Scores (n_candidates, n_nodes), which are -inf where a cut is not valid.

    Unless a candidate `varies`, its cut can only divide values from NaN, in either direction.
    """
    scorer, left = tile.scorer, tile.sum_where(goes_left)
    weight = scorer.weight_of(left)
    least = 1 if limits.weight is None else np.maximum(limits.weight, 1)
    is_valid = np.minimum(weight, scorer.weight - weight) >= least
    if limits.rows > 1:
        n_left = tile.count_where(goes_left)
        is_valid &= np.minimum(n_left, scorer.nodes.sizes - n_left) >= limits.rows
    if limits.directions is not None:
        is_valid &= ~(limits.go_against(scorer, left, weight, np.asarray) & varies)
    return np.where(is_valid, scorer.score_cuts(left, weight, np.asarray), -np.inf)
