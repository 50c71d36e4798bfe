"""The search of extra-trees: one cut in each candidate, drawn uniformly in its own units."""

import numpy as np

from gpuforest._backends.cpu.grow.cuts import Cuts
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._backends.cpu.grow.weights import Limits
from gpuforest._backends.protocol import CodedTable
from gpuforest._core.constants import MISSING_CODE

_SEARCH_STAGES = range(7, 16), range(7)  # the bits of a code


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
    cut_codes = least  # two rows divide in only one way
    if nodes.length > 2 * len(nodes):
        cut_codes = _place_cuts(table, features, least, greatest, fractions)
    goes_left = codes <= tile.spread(cut_codes)

    scores, missing_left = _score(goes_left, tile, limits), np.zeros(least.shape, bool)
    if has_missing:
        others = _score(goes_left | (codes == MISSING_CODE), tile, limits)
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
    for bits in _SEARCH_STAGES:  # each takes only the candidates whose range is that wide
        some = np.flatnonzero(room >> bits.start)
        if len(some):
            places, last, value = found.take(some), lasts.take(some), point.take(some)
            for bit in reversed(bits[: int(room.max()).bit_length() - bits.start]):
                tried = table.highs.take(np.minimum(places + (1 << bit), last), mode="wrap")
                places += (tried <= value) * (1 << bit)
            found.reshape(-1)[some] = places
    return (np.minimum(found, lasts) - firsts).astype(np.uint16)


def _score(goes_left: np.ndarray, tile: Tile, limits: Limits) -> np.ndarray:
    """Scores (n_candidates, n_nodes), which are -inf where a cut is not valid."""
    scorer, left = tile.scorer, tile.sum_where(goes_left)
    weight = scorer.weight_of(left)
    least = 1 if limits.weight is None else np.maximum(limits.weight, 1)
    is_valid = np.minimum(weight, scorer.weight - weight) >= least
    if limits.rows > 1:
        n_left = tile.count_where(goes_left)
        is_valid &= np.minimum(n_left, scorer.nodes.sizes - n_left) >= limits.rows
    return np.where(is_valid, scorer.score(left, weight, np.asarray), -np.inf)
