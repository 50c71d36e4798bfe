"""Choose the column and the cut of each node in a block."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from gpuforest._backends.constants import MISSING_CODE, SMALL_NODE
from gpuforest._backends.cpu.block import Block
from gpuforest._backends.cpu.candidates import Cuts, draw_candidates, gather_codes
from gpuforest._backends.cpu.criteria import Scorer
from gpuforest._backends.cpu.histogram import search_large_nodes, zoom
from gpuforest._backends.cpu.small_nodes import search_small_nodes
from gpuforest._trees.settings import GrowthSettings


def find_cuts(
    table_codes: np.ndarray,
    block: Block,
    scorer: Scorer,
    keys: np.ndarray,
    first_draws: np.ndarray,
    settings: GrowthSettings,
) -> tuple[Cuts, np.ndarray, np.ndarray]:
    """Search `n_draws` columns for each node. Returns the cuts, their columns and those codes."""
    nodes, node = block.nodes, np.arange(len(block.nodes))
    search = search_small_nodes if nodes.sizes[0] <= SMALL_NODE else search_large_nodes
    draws = first_draws + np.arange(settings.n_draws)[:, None]
    features = draw_candidates(keys, draws, table_codes.shape[1])

    def search_tiles() -> Iterator[Cuts]:
        for tile in block.tiles(settings.n_draws, settings.n_classes):
            codes = gather_codes(table_codes, features[tile], block)
            cuts = search(codes, scorer, settings.min_leaf_rows, missing_left=False)
            yield cuts._replace(draw=tile.start + cuts.draw)
            if codes.max() == MISSING_CODE:
                # Try each node's draws that have NaN again. Where a node has fewer than another,
                # its other draws fill up; they repeat their cuts, and lose the tie.
                has_missing = nodes.reduce(np.maximum, codes) == MISSING_CODE
                order = (~has_missing).argsort(axis=0, kind="stable")
                again = tile.start + order[: has_missing.sum(axis=0).max()]
                codes = gather_codes(table_codes, features[again, node], block)
                cuts = search(codes, scorer, settings.min_leaf_rows, missing_left=True)
                yield cuts._replace(draw=again[cuts.draw, node])

    with np.errstate(divide="ignore", invalid="ignore"):  # cuts with an empty side are scored too
        cuts = reduce(Cuts.best, search_tiles())
        feature = features[cuts.draw, node]
        codes = gather_codes(table_codes, feature, block)
        if search is search_large_nodes:
            cuts = zoom(cuts, codes, scorer, settings.min_leaf_rows)
    return cuts, feature, codes


def count_constant_draws(
    table_codes: np.ndarray, block: Block, keys: np.ndarray, first_draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Look one tile ahead: how many draws in a row are constant in each node, and whether all are.

    A constant column has no cut, and finding that out this way costs far less than a search.
    """
    nodes, n_features = block.nodes, table_codes.shape[1]
    n_ahead = block.tiles(n_features - int(first_draws.min()), 0)[0].stop
    features = draw_candidates(keys, first_draws + np.arange(n_ahead)[:, None], n_features)
    codes = gather_codes(table_codes, features, block)
    varies = nodes.reduce(np.logical_or, codes != nodes.spread(codes.take(nodes.firsts, axis=1)))
    all_constant = ~np.logical_or.reduce(varies)
    return np.where(all_constant, n_ahead, varies.argmax(axis=0)), all_constant
