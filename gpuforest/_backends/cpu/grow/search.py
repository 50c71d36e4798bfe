"""Choose the candidate and the cut of each node in a block."""

from collections.abc import Iterator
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
        entry_cost = entries.open(block, candidates.features[0], len(scorer.totals))
    elif entries is not None:
        candidates = _without_constants(source, block, candidates)

    def limits_of(features: np.ndarray) -> Limits:
        directions = settings.directions
        return limits if directions is None else limits._replace(directions=directions[features])

    def search(part: slice) -> Iterator[Cuts]:
        tried = candidates.pick(part)
        own = limits_of(tried.features[0])
        if entries is None or entry_cost is None:
            tile = Tile(source.codes(block, tried), scorer)
        else:
            tile = entries.read(block, tried.features[0], scorer)
        if settings.random_cuts:
            features = tried.features[0] * (settings.n_terms == 1)  # combinations share one scale
            fractions = cut_fractions(block.keys, tried.places)
            found = iter([search_random_cuts(tile, own, source.table, features, fractions)])
        else:
            found = (search_small_nodes if is_small else search_large_nodes)(tile, own)
        return (cuts._replace(candidate=part.start + cuts.candidate) for cuts in found)

    tiles = block.tiles(candidates.features.shape[1], settings.n_classes, entry_cost)
    with np.errstate(divide="ignore", invalid="ignore"):  # cuts with an empty side are scored too
        cuts = reduce(Cuts.best, (cuts for part in tiles for cuts in search(part)))
        winners = candidates.pick(cuts.candidate, node)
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
    tiles = block.tiles(candidates.features.shape[1], 0)
    varies = np.concatenate([_varies(source, block, candidates.pick(part)) for part in tiles])
    return candidates.only(varies)


def _varies(source: ColumnSource, block: Block, candidates: Candidates) -> np.ndarray:
    nodes, codes = block.nodes, source.codes(block, candidates)
    return nodes.reduce(np.logical_or, codes != nodes.spread(codes.take(nodes.firsts, axis=1)))


def count_constant_candidates(
    source: ColumnSource, block: Block, first_candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How many of each node's next tile of candidates are constant in a row, and whether all are.

    A constant candidate has no cut, and finding that out this way costs far less than a search.
    """
    n_ahead = block.tile_width(source.n_all_candidates - int(first_candidates.min()), 0)
    ahead = source.draw(block, first_candidates, n_ahead)
    varies = _varies(source, block, ahead)
    all_constant = ~np.logical_or.reduce(varies)
    found = ahead.places[varies.argmax(axis=0), np.arange(len(block.nodes))]
    return np.where(all_constant, n_ahead, found - first_candidates), all_constant
