"""Choose the candidate and the cut of each node in a block."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from gpuforest._backends.cpu.grow.block import Block
from gpuforest._backends.cpu.grow.candidates import Candidates, ColumnSource
from gpuforest._backends.cpu.grow.criteria import SCORE_PER_LACK, Scorer
from gpuforest._backends.cpu.grow.cuts import Cuts, Limits
from gpuforest._backends.cpu.grow.large_nodes import search_large_nodes, zoom
from gpuforest._backends.cpu.grow.random_cuts import search_random_cuts
from gpuforest._backends.cpu.grow.small_nodes import search_small_nodes
from gpuforest._backends.cpu.grow.tiles import Tile
from gpuforest._core.constants import SMALL_NODE
from gpuforest._core.random import cut_fractions
from gpuforest._core.settings import GrowthSettings

LOOK_AHEAD = 2  # candidates that are tested at once, for each that a node has passed
MOST_LISTED = 2**21  # columns of a block's nodes, if all that may vary are tested at once


def find_cuts(
    source: ColumnSource,
    block: Block,
    scorer: Scorer,
    limits: Limits,
    first_candidates: np.ndarray,
    n_candidates: int,
    settings: GrowthSettings,
) -> tuple[Cuts, Candidates, np.ndarray]:
    """Search `n_candidates` for each node. Returns the cuts, the winners and their codes."""
    nodes, node = block.nodes, np.arange(len(block.nodes))
    is_small, entries = nodes.sizes[0] <= SMALL_NODE, source.entries
    candidates, entry_cost = source.draw(block, first_candidates, n_candidates), None
    if entries is not None and (settings.random_cuts or not is_small):
        entry_cost = entries.cost(block, candidates.features[0], len(scorer.totals))
    elif entries is not None:
        candidates = _without_constants(source, block, candidates)

    def limits_of(features: np.ndarray) -> Limits:
        directions = settings.directions
        return limits if directions is None else limits._replace(directions=directions[features])

    def search(tile: Tile, tried: Candidates) -> Iterable[Cuts]:
        own = limits_of(tried.features[0])
        if not settings.random_cuts:
            return (search_small_nodes if is_small else search_large_nodes)(tile, own)
        features = tried.features[0] * (settings.n_terms == 1)  # combinations share one scale
        fractions = cut_fractions(block.keys, tried.places)
        return [search_random_cuts(tile, own, source.table, features, fractions)]

    found = []
    with np.errstate(divide="ignore", invalid="ignore"):  # cuts with an empty side are scored too
        for part in block.tiles(len(candidates.places), settings.n_classes, entry_cost):
            tried = candidates.pick(part)
            if entries is None or entry_cost is None:
                tile = Tile(source.codes(block, tried), scorer)
            else:
                tile = entries.read(block, tried.features[0], scorer)
            found += [
                own._replace(candidate=part.start + own.candidate) for own in search(tile, tried)
            ]
        cuts = reduce(Cuts.best, found)
        winners = candidates.pick(cuts.candidate, node)
        if tile.codes.shape == (len(candidates.places), nodes.length):  # it holds all winners
            codes = nodes.gather(tile.codes.ravel(), cuts.candidate * nodes.length + nodes.firsts)
        else:
            codes = source.codes(block, winners)
        if settings.random_cuts:  # move each cut down to the greatest code that its left side holds
            held = codes * (codes <= nodes.spread(cuts.code.astype(np.uint16)))
            cuts = cuts._replace(code=nodes.reduce(np.maximum, held))
        elif not is_small:
            cuts = zoom(cuts, codes, scorer, limits_of(winners.features))
    cuts = cuts._replace(score=np.where(cuts.score > SCORE_PER_LACK, cuts.score, -np.inf))
    return cuts, winners, codes


def _without_constants(source: ColumnSource, block: Block, candidates: Candidates) -> Candidates:
    """Most candidates of a sparse table's small nodes are constant, and need no sort."""
    return candidates.only(_varies(source, block, candidates))


def _varies(source: ColumnSource, block: Block, candidates: Candidates) -> np.ndarray:
    nodes, found = block.nodes, []
    for part in block.tiles(len(candidates.places), 0):
        codes = source.codes(block, candidates.pick(part))
        differs = codes != nodes.spread(codes.take(nodes.firsts, axis=1))
        found.append(nodes.reduce(np.logical_or, differs))
    return np.concatenate(found)


def count_constant_candidates(
    source: ColumnSource, block: Block, first_candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many of each node's next tile of candidates are constant in a row, and whether all are.

    A constant candidate has no cut, and finding that out this way costs far less than a search.
    """
    n_behind = int(first_candidates.min())
    n_ahead = source.n_all_candidates - n_behind
    if not source.would_list(block, n_next := min(n_ahead, LOOK_AHEAD * n_behind), MOST_LISTED):
        n_ahead = block.tile_width(n_next, 0)
    ahead = source.draw(block, first_candidates, n_ahead)
    varies = _varies(source, block, ahead)
    all_constant = ~np.logical_or.reduce(varies)
    found = ahead.places[varies.argmax(axis=0), np.arange(len(block.nodes))]
    return np.where(all_constant, n_ahead, found - first_candidates), all_constant
