"""Choose the candidate and the cut of each node in a block."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from gpuforest._backends.constants import SMALL_NODE
from gpuforest._backends.cpu.block import Block
from gpuforest._backends.cpu.candidates import Candidates, ColumnSource
from gpuforest._backends.cpu.criteria import Scorer
from gpuforest._backends.cpu.cuts import Cuts
from gpuforest._backends.cpu.histogram import search_large_nodes, zoom
from gpuforest._backends.cpu.random import cut_fractions
from gpuforest._backends.cpu.random_cuts import search_random_cuts
from gpuforest._backends.cpu.small_nodes import search_small_nodes
from gpuforest._backends.cpu.weights import Limits
from gpuforest._trees.settings import GrowthSettings


def find_cuts(
    source: ColumnSource,
    block: Block,
    scorer: Scorer,
    limits: Limits,
    first_draws: np.ndarray,
    n_draws: int,
    settings: GrowthSettings,
) -> tuple[Cuts, Candidates, np.ndarray]:
    """Search `n_draws` candidates for each node. Returns the cuts, the winners and their codes."""
    nodes, node = block.nodes, np.arange(len(block.nodes))
    search = search_small_nodes if nodes.sizes[0] <= SMALL_NODE else search_large_nodes
    places = source.places(first_draws, n_draws)
    candidates = source.draw(block, places)

    def best_cuts(tile: slice) -> Iterator[Cuts]:
        for cuts in search(source.codes(block, candidates.pick(tile)), scorer, limits):
            yield cuts._replace(draw=tile.start + cuts.draw)

    def random_cuts(tile: slice) -> Iterator[Cuts]:
        drawn = candidates.pick(tile)
        features = drawn.features[0] * (settings.n_terms == 1)  # combinations share one scale
        fractions = cut_fractions(block.keys, places[tile])
        codes = source.codes(block, drawn)
        cuts = search_random_cuts(codes, scorer, limits, source.table, features, fractions)
        yield cuts._replace(draw=tile.start + cuts.draw)

    search_tile = random_cuts if settings.random_cuts else best_cuts
    tiles = block.tiles(n_draws, settings.n_classes)
    with np.errstate(divide="ignore", invalid="ignore"):  # cuts with an empty side are scored too
        cuts = reduce(Cuts.best, (cuts for tile in tiles for cuts in search_tile(tile)))
        winners = candidates.pick(cuts.draw, node)
        codes = source.codes(block, winners)
        if settings.random_cuts:  # move each cut down to the greatest code that its left side holds
            held = codes * (codes <= nodes.spread(cuts.code.astype(np.uint16)))
            cuts = cuts._replace(code=nodes.reduce(np.maximum, held))
        elif search is search_large_nodes:
            cuts = zoom(cuts, codes, scorer, limits)
    return cuts, winners, codes


def count_constant_draws(
    source: ColumnSource, block: Block, first_draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Look one tile ahead: how many draws in a row are constant in each node, and whether all are.

    A constant candidate has no cut, and finding that out this way costs far less than a search.
    """
    nodes = block.nodes
    n_ahead = block.tiles(source.n_candidates - int(first_draws.min()), 0)[0].stop
    codes = source.codes(block, source.draw(block, source.places(first_draws, n_ahead)))
    varies = nodes.reduce(np.logical_or, codes != nodes.spread(codes.take(nodes.firsts, axis=1)))
    all_constant = ~np.logical_or.reduce(varies)
    return np.where(all_constant, n_ahead, varies.argmax(axis=0)), all_constant
