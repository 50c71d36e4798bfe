"""Grow a batch of trees together, as docs/internals/specification.md defines them.

A node is a range of the batch's row lists. Each round searches the open nodes, a block at a time,
and partitions their ranges in place. Small nodes wait until no larger one is left, and pairs of
rows come last.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuforest._backends.cpu.grow.block import Block, Nodes, form_blocks
from gpuforest._backends.cpu.grow.candidates import ColumnSource, CombinationSource
from gpuforest._backends.cpu.grow.channels import mark_classes, score_channels
from gpuforest._backends.cpu.grow.criteria import (
    AbsoluteError,
    Entropy,
    Gini,
    Poisson,
    Scorer,
    SquaredError,
    TwoClassEntropy,
    TwoClassGini,
)
from gpuforest._backends.cpu.grow.cuts import Limits
from gpuforest._backends.cpu.grow.partition import partition_rows
from gpuforest._backends.cpu.grow.row_lists import (
    draws_of,
    is_weighted,
    list_rows,
    rows_of,
    scale_weights,
)
from gpuforest._backends.cpu.grow.search import count_constant_candidates, find_cuts
from gpuforest._backends.cpu.leaves import NO_PARENT, Splits, number_nodes
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import TrainingSet, TreePlans
from gpuforest._core.constants import N_BUCKETS, SMALL_NODE
from gpuforest._core.random import child_keys, root_keys
from gpuforest._core.settings import Criterion, GrowthSettings
from gpuforest._model.trees import Trees

BATCH_ROWS = 2**20  # many trees share the last rounds, whose few nodes cost mostly Python calls
# A block costs about a millisecond in Python calls, and up to 50 bytes for each code of a tile.
BLOCK_ROWS = 2**17  # the most rows in a block of several nodes
BLOCK_CELLS = 2**20  # and the most rows times channels

SCORERS: dict[Criterion, Callable[[np.ndarray, np.ndarray, Segments], Scorer]] = {
    Criterion.SQUARED_ERROR: SquaredError,
    Criterion.TWO_CLASS_GINI: TwoClassGini,
    Criterion.GINI: Gini,
    Criterion.ENTROPY: Entropy,
    Criterion.TWO_CLASS_ENTROPY: TwoClassEntropy,
    Criterion.POISSON: Poisson,
    Criterion.ABSOLUTE_ERROR: AbsoluteError,
}

_Record = TypeVar("_Record", Nodes, Splits)


def _take(record: _Record, indices: np.ndarray) -> _Record:
    return type(record)(*(field.take(indices, axis=0) for field in record))


def _join(records: list[_Record]) -> _Record:
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))


def trees_per_batch(data: TrainingSet, settings: GrowthSettings) -> int:
    """Regression trees have several times the nodes, so they come in smaller batches."""
    n_rows = len(data.rows_by_target)  # sorts here, once, and not on every thread at its start
    return max(BATCH_ROWS // (n_rows * (1 if settings.n_classes else 2)), 1)


def grow_trees(data: TrainingSet, settings: GrowthSettings, plans: TreePlans) -> Trees:
    """Grow one tree for each plan."""
    entries, lists = list_rows(data, plans)
    trees, zeros = np.arange(len(lists)), np.zeros(len(lists), np.int64)
    keys = root_keys(plans.keys)
    roots = Nodes(lists.firsts, lists.sizes, trees, keys, zeros, zeros + NO_PARENT, zeros)
    splits = _Grower(data, settings, plans, entries).find_splits(roots)
    splits = _take(splits, splits.position.argsort())
    return number_nodes(data, settings, plans, entries, lists, splits)


class _Grower:
    def __init__(
        self, data: TrainingSet, settings: GrowthSettings, plans: TreePlans, entries: np.ndarray
    ) -> None:
        self.y = mark_classes(data.y, settings) if settings.output_classes else data.y
        self.target_keys = data.target_keys
        self.settings, self.entries = settings, entries
        self.is_weighted, self.min_leaf_weights = is_weighted(data, plans), plans.min_leaf_weights
        self.min_gains = plans.min_gains
        source = CombinationSource if settings.n_terms > 1 else ColumnSource
        self.source = source(data, settings, plans)
        self.block_rows = min(BLOCK_ROWS, BLOCK_CELLS // len(settings.channels))
        self.splits = [Splits.none(settings.n_terms)]

    def find_splits(self, roots: Nodes) -> Splits:
        """Split `roots` and their descendants until only leaves remain."""
        nodes = self._open(roots)
        for most_rows in SMALL_NODE, 2, 1:  # split large nodes, then small ones, then pairs
            waiting = []
            while (is_larger := nodes.size > most_rows).any():
                waiting.append(_take(nodes, np.flatnonzero(~is_larger)))
                larger = np.flatnonzero(is_larger)
                sizes, n_classes = nodes.size[larger], self.settings.n_classes
                n_drawn = self.source.count_drawn(sizes)
                blocks = form_blocks(sizes, n_classes, n_drawn, self.block_rows)
                nodes = _join([self._split_block(_take(nodes, larger[each])) for each in blocks])
            nodes = _join([nodes, *waiting])
        return _join(self.splits)

    def _open(self, nodes: Nodes) -> Nodes:
        """Those that may still be split."""
        ends = self.entries.take([nodes.start, nodes.start + nodes.size - 1])
        least, greatest = self.target_keys.take(rows_of(ends))
        is_open = (least != greatest) & (nodes.size >= self.settings.min_split_rows)
        if self.settings.criterion == Criterion.POISSON and self.settings.n_outputs == 1:
            next_greatest = self.y.take(rows_of(self.entries.take(nodes.start + nodes.size - 2)))
            is_open &= next_greatest > 0  # each side needs a target above 0
        is_open &= nodes.depth < self.settings.max_depth
        is_open &= nodes.first_candidate < self.source.n_all_candidates
        return _take(nodes, np.flatnonzero(is_open))

    def _split_block(self, nodes: Nodes) -> Nodes:
        """Search, partition and add to `splits`. Returns the open children and nodes to retry."""
        # Channels take room in a tile for each slot, so larger nodes afford wider tiles.
        tile_rows = min(self.block_rows * max(int(nodes.size[0]) // N_BUCKETS, 1), BLOCK_ROWS)
        settings, block = self.settings, Block(self.entries, nodes, tile_rows)
        weights, unit = self._weigh(block)
        if settings.n_outputs > 1:
            scorer = score_channels(settings, self.y, block.rows, weights, block.nodes)
        else:
            scorer = SCORERS[settings.criterion](self.y.take(block.rows), weights, block.nodes)
        limits = self._limits(nodes, unit)
        # Two rows divide in only one way, so the first candidate that divides them wins.
        n_candidates = 1 if nodes.size[0] == 2 else settings.n_candidates
        cuts, winners, codes = find_cuts(
            self.source, block, scorer, limits, nodes.first_candidate, n_candidates, settings
        )
        gain, may_have_cut = scorer.gain(cuts.score) * unit, cuts.score == -np.inf
        if self.min_gains is not None:
            gains_little = gain < self.min_gains[nodes.tree]
            cuts = cuts._replace(score=np.where(gains_little, -np.inf, cuts.score))
        n_left, *sides = partition_rows(self.entries, block, scorer, codes, cuts)

        middle = nodes.start + n_left
        features = winners.features.T.astype(np.int32)
        splits = Splits(middle, nodes.parent, features, winners.weights.T, gain, *sides)
        cut = np.flatnonzero(cuts.score > -np.inf)
        if may_have_cut.any():
            may_have_cut &= scorer.may_have_cut()
        if limits.weight is not None:
            may_have_cut &= scorer.weight >= 2 * limits.weight
        uncut = self._try_again(_take(nodes, np.flatnonzero(may_have_cut)), n_candidates)
        self.splits.append(_take(splits, cut))
        return self._open(_join([*_children(_take(nodes, cut), n_left[cut]), uncut]))

    def _weigh(self, block: Block) -> tuple[np.ndarray, np.ndarray | float]:
        """The rows' integer weights, and each node's unit."""
        if self.is_weighted:
            return scale_weights(block.entries, block.nodes, not self.settings.n_classes)
        return draws_of(block.entries), 1.0

    def _limits(self, nodes: Nodes, unit: np.ndarray | float) -> Limits:
        if self.min_leaf_weights is None:
            return Limits(self.settings.min_leaf_rows, None)
        least_weight = np.ceil(self.min_leaf_weights[nodes.tree] / unit)
        capped = np.minimum(least_weight, 2.0**60)  # which is above any node's weight
        return Limits(self.settings.min_leaf_rows, capped.astype(np.int64))

    def _try_again(self, nodes: Nodes, n_candidates: int) -> Nodes:
        """Move nodes on to their next candidates that are not all constant, or to the end."""
        end = self.source.n_all_candidates
        place = nodes.first_candidate + n_candidates
        pending = np.arange(len(place))
        while len(pending := pending[place[pending] < end]):
            block = Block(self.entries, _take(nodes, pending), BLOCK_ROWS)
            count, all_constant = count_constant_candidates(self.source, block, place[pending])
            place[pending] += count
            pending = pending[all_constant]
        first_of_group = place - place % n_candidates
        return nodes._replace(first_candidate=np.where(place < end, first_of_group, end))


def _children(nodes: Nodes, n_left: np.ndarray) -> list[Nodes]:
    middle, depth, zeros = nodes.start + n_left, nodes.depth + 1, np.zeros_like(n_left)
    return [
        Nodes(start, size, nodes.tree, child_keys(nodes.key, side), depth, middle, zeros)
        for side, (start, size) in enumerate([(nodes.start, n_left), (middle, nodes.size - n_left)])
    ]
