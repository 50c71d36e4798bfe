"""The exact search of small nodes: sort each candidate, and score a cut after every code."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.grow.criteria import Scorer
from gpuforest._backends.cpu.grow.cuts import Cuts
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._backends.cpu.grow.weights import Limits
from gpuforest._core.constants import MISSING_CODE, SMALL_NODE

# A uint32 sort key is (node, code, place in the node), which limits the nodes in one sort.
_PLACE_BITS = (SMALL_NODE - 1).bit_length()
_PLACE_MASK = 2**_PLACE_BITS - 1
_NODES_PER_SORT = 2 ** (16 - _PLACE_BITS)


def search_small_nodes(tile: Tile, limits: Limits) -> Iterator[Cuts]:
    """Each node's best cut among a dense tile's candidates.

    Yields those with NaN on the right, and then any with NaN on the left.
    """
    codes, scorer = tile.codes, tile.scorer
    yield _search(codes, scorer, limits, missing_left=False)
    if codes.max() == MISSING_CODE:
        # Draws without NaN that fill up repeat their cuts, and lose the tie.
        nodes = scorer.nodes
        draws = first_wanted(tile.reduce(np.maximum, codes) == MISSING_CODE)
        codes = codes.take(nodes.count_from(draws * nodes.length + nodes.firsts))
        cuts = _search(codes, scorer, limits, missing_left=True)
        yield cuts._replace(draw=draws[cuts.draw, np.arange(len(nodes))])


def first_wanted(is_wanted: np.ndarray) -> np.ndarray:
    """Each node's wanted draws in order, (n_most, n_nodes). Its others fill up, to one at least."""
    return (~is_wanted).argsort(axis=0, kind="stable")[: max(is_wanted.sum(axis=0).max(), 1)]


def _search(codes: np.ndarray, scorer: Scorer, limits: Limits, missing_left: bool) -> Cuts:
    nodes = scorer.nodes
    if missing_left:
        codes = codes + 1  # NaN wraps round to 0

    firsts = nodes.spread(nodes.firsts)
    places = (np.arange(nodes.length) - firsts).astype(np.uint32)
    keys = np.left_shift(codes, _PLACE_BITS, dtype=np.uint32)
    keys |= nodes.spread(np.arange(len(nodes), dtype=np.uint32) << (16 + _PLACE_BITS)) | places
    for start, end in pairwise([*nodes.firsts[::_NODES_PER_SORT], nodes.length]):
        keys[:, start:end].sort()
    order = (keys & _PLACE_MASK) + firsts
    scores = scorer.score_sorted(order)

    keys >>= _PLACE_BITS
    is_valid = np.zeros(keys.shape, bool)
    np.not_equal(keys[:, :-1], keys[:, 1:], out=is_valid[:, :-1])
    if missing_left:
        is_valid &= (keys & 0xFFFF) > 0  # NaN alone goes right
    is_valid &= places >= limits.rows - 1
    is_valid &= places < nodes.spread((nodes.sizes - limits.rows).astype(np.uint32))
    if limits.weight is not None:
        left_weight = nodes.accumulate(scorer.weights.take(order), scorer.weight)
        is_valid &= left_weight >= nodes.spread(limits.weight)
        is_valid &= left_weight <= nodes.spread(scorer.weight - limits.weight)
    # Unlike `where`, this does not branch, which is slow on columns with many ties.
    np.fmin(scores, (is_valid - np.float32(0.5)) * np.float32(np.inf), out=scores)

    best = nodes.reduce(np.maximum, scores.max(axis=0))
    draws = np.arange(len(keys), dtype=np.uint32)[:, None] << _PLACE_BITS
    ranks = (scores != nodes.spread(best)) * np.uint32(2**31) | draws
    winner = nodes.reduce(np.minimum, ranks.min(axis=0) | places).astype(np.intp)
    draw, place = winner >> _PLACE_BITS, winner & _PLACE_MASK
    code = (keys.take(draw * nodes.length + nodes.firsts + place) & 0xFFFF).astype(np.intp)
    code -= missing_left
    return Cuts(best, draw, np.full(len(nodes), missing_left), code, np.zeros_like(code), code + 1)
