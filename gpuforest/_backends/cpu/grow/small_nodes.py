"""The exact search of small nodes: sort each candidate, and score a cut after every code."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuforest._backends.cpu.grow.criteria import MeanScorer, Scorer
from gpuforest._backends.cpu.grow.cuts import Cuts, Limits
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._core.constants import MISSING_CODE, SMALL_NODE

# A uint32 sort key is (node, code, place in the node), which limits the nodes in one sort.
_PLACE_BITS = (SMALL_NODE - 1).bit_length()
_PLACE_MASK = 2**_PLACE_BITS - 1
_NODES_PER_SORT = 2 ** (16 - _PLACE_BITS)


def search_small_nodes(tile: Tile, limits: Limits) -> Iterator[Cuts]:
    """Each node's best cut among a dense tile's candidates.

    Yields those with NaN on the right, and then any with NaN on the left.
    """
    yield _search(tile.codes, tile.scorer, limits, missing_left=False)
    if tile.codes.max() == MISSING_CODE:  # candidates without NaN repeat their cuts, and lose ties
        yield _search(tile.codes, tile.scorer, limits, missing_left=True)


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
    if limits.directions is None:
        scores = scorer.rank_sorted(order, is_valid)
    else:
        assert isinstance(scorer, MeanScorer)
        left = scorer.sum_sorted(order)
        left_weight = scorer.weight_of(left)
        scores = scorer.score_cuts(left, left_weight, nodes.spread)
        is_against = limits.go_against(scorer, left, left_weight, nodes.spread)
        if not missing_left:
            is_against[:, :-1] &= keys[:, 1:] & 0xFFFF != MISSING_CODE  # NaN alone is free
        scores = np.where(is_valid & ~is_against, scores, -np.inf)

    # Of the cuts with the best score, the earliest candidate wins, and then the lowest code.
    best = nodes.reduce(np.maximum, scores.max(axis=0))
    candidates = np.arange(len(keys), dtype=np.uint32)[:, None] << _PLACE_BITS
    ranks = (scores != nodes.spread(best)) * np.uint32(2**31) | candidates
    winner = nodes.reduce(np.minimum, ranks.min(axis=0) | places).astype(np.intp)
    candidate, place = winner >> _PLACE_BITS, winner & _PLACE_MASK
    code = (keys[candidate, nodes.firsts + place] & 0xFFFF).astype(np.intp) - missing_left
    sides = np.full(len(nodes), missing_left)
    return Cuts(best, candidate, sides, code, np.zeros_like(code), code + 1)
