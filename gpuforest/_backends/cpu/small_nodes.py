"""The exact search of small nodes: sort each candidate, and score a cut after every code."""

import numpy as np

from gpuforest._backends.constants import MISSING_CODE, SMALL_NODE
from gpuforest._backends.cpu.candidates import Cuts
from gpuforest._backends.cpu.criteria import Scorer

# A uint32 sort key is (node, code, place in the node), so one sort serves this many nodes.
_PLACE_BITS = (SMALL_NODE - 1).bit_length()
_NODES_PER_SORT = 2 ** (16 - _PLACE_BITS)


def search_small_nodes(codes: np.ndarray, scorer: Scorer, min_leaf_rows: int) -> Cuts:
    """Each node's best cut among the candidates' codes (n_draws, n_rows)."""
    nodes = scorer.nodes
    n_sides = 2 if codes.max() == MISSING_CODE else 1
    if n_sides == 2:
        # Adding 1 wraps NaN round to the left. A cut that this only repeats or mirrors loses the tie.
        codes = np.stack([codes, codes + 1], axis=1).reshape(-1, nodes.length)

    keys = np.left_shift(codes, _PLACE_BITS, dtype=np.uint32)
    keys |= (nodes.owners << (16 + _PLACE_BITS) | nodes.places).astype(np.uint32)
    for part in np.split(keys, nodes.firsts[_NODES_PER_SORT::_NODES_PER_SORT], axis=1):
        part.sort()
    scores = scorer.score_sorted((keys & (2**_PLACE_BITS - 1)) + nodes.spread(nodes.firsts))

    keys >>= _PLACE_BITS
    n_left = nodes.places + 1
    is_valid = np.zeros(keys.shape, bool)
    np.not_equal(keys[:, :-1], keys[:, 1:], out=is_valid[:, :-1])
    is_valid &= np.minimum(n_left, nodes.spread(nodes.sizes) - n_left) >= min_leaf_rows
    scores = np.where(is_valid, scores, -np.inf)

    best = nodes.reduce(np.maximum, scores.max(axis=0))
    ties = np.flatnonzero(scores == nodes.spread(best))
    winner = np.full(len(nodes), scores.size)
    np.minimum.at(winner, nodes.owners[ties % nodes.length], ties)
    draw, missing_left = np.divmod(winner // nodes.length, n_sides)
    code = (keys.take(winner) & 0xFFFF) - missing_left
    return Cuts(best, draw, missing_left, code, np.zeros_like(code), code + 1)
