"""Choose nodes' candidates, and read their codes."""

from typing import NamedTuple

import numpy as np

from gpuforest._backends.cpu.grow.block import Block
from gpuforest._backends.cpu.grow.tiles import EntrySource
from gpuforest._backends.cpu.segments import Segments
from gpuforest._backends.protocol import SparseCodes, TrainingSet, TreePlans
from gpuforest._core.combinations import code_of, combine, level_value
from gpuforest._core.constants import MISSING_CODE
from gpuforest._core.random import draw_features, draw_terms, place_features
from gpuforest._core.settings import GrowthSettings
from gpuforest._core.threads import stop_if_abandoned

LIST_COST = 2  # placing a listed column takes as long as drawing this many candidates


class Candidates(NamedTuple):
    """Candidates (..., n_nodes), after a first axis of terms."""

    features: np.ndarray  # a column is one term
    weights: np.ndarray  # float32; a column has none
    places: np.ndarray  # uint32, among all the node's candidates; it has no axis of terms

    def pick(self, *index: np.ndarray | slice) -> "Candidates":
        return Candidates(self.features[:, *index], self.weights[:, *index], self.places[*index])

    def only(self, is_wanted: np.ndarray) -> "Candidates":
        """Each node's wanted candidates in order, and others to fill the rows."""
        wanted_first = (~is_wanted).argsort(axis=0, kind="stable")
        n_kept = max(is_wanted.sum(axis=0).max(), 1)
        return self.pick(wanted_first[:n_kept], np.arange(is_wanted.shape[1]))


class ColumnSource:
    """Candidates that are single columns, for one batch of trees."""

    def __init__(self, data: TrainingSet, settings: GrowthSettings, plans: TreePlans) -> None:
        self.table, self.n_terms, self.subspaces = data.table, settings.n_terms, plans.subspaces
        self.n_columns = (data.table.codes if self.subspaces is None else self.subspaces).shape[1]
        self.n_all_candidates = max(self.n_columns, settings.n_candidates)
        self.levels = self.entries = None
        if data.level_starts is not None and plans.level_ranks is not None:
            self.levels = _Levels(data.level_starts, plans.level_ranks, self.n_terms > 1)
        elif isinstance(data.table.codes, SparseCodes):
            self.entries = EntrySource(data.table.codes, len(plans.keys))
        self._is_mostly_constant = self.n_terms == 1 and data.table.may_vary.mean() < 0.5
        has_few = self._is_mostly_constant or self.entries is not None
        self._can_list = has_few and self.n_terms == 1 and self.subspaces is None
        self._varying = np.flatnonzero(data.table.may_vary) if self._can_list else np.arange(0)
        self._n_candidates = settings.n_candidates

    def count_drawn(self, sizes: np.ndarray) -> np.ndarray | int:
        """About how many candidates `draw` handles for nodes of these sizes."""
        if not self._can_list:
            return self._n_candidates
        most = min(self._n_candidates, LIST_COST * len(self._varying))
        if self.entries is None:
            return most
        return np.minimum(sizes * int(LIST_COST * self.entries.row_lengths.mean()), most)

    def would_list(self, block: Block, n_candidates: int, most: float = np.inf) -> bool:
        """Whether so few columns may vary in the nodes that listing them beats drawing these."""
        most = min(most, n_candidates * len(block.nodes) / LIST_COST)
        return self._can_list and min(self._count_listed(block)) < most

    def draw(self, block: Block, first_candidates: np.ndarray, n_candidates: int) -> Candidates:
        """The nodes' next candidates, or those that may have a cut. The last of all repeats."""
        if self.would_list(block, n_candidates):
            places = self._list_places(block, first_candidates, n_candidates)
        else:
            places = first_candidates + np.arange(n_candidates)[:, None]
        places = np.minimum(places, self.n_all_candidates - 1).astype(np.uint32)
        candidates = Candidates(*self._terms_at(block, places), places)
        if self.entries is not None:
            return candidates.only(self.entries.may_vary(block, candidates.features[0]))
        if self._is_mostly_constant:
            return candidates.only(self.table.may_vary.take(candidates.features[0]))
        return candidates

    def _count_listed(self, block: Block) -> tuple[int, float]:
        """The nodes' columns, if they are listed by the table, and if by their rows' entries."""
        by_entries = self.entries.row_lengths.take(block.rows).sum() if self.entries else np.inf
        return len(self._varying) * len(block.nodes), by_entries

    def _list_places(self, block: Block, firsts: np.ndarray, n_candidates: int) -> np.ndarray:
        """Those of the columns that may vary, in order. A node's last candidate fills its rows."""
        by_table, by_entries = self._count_listed(block)
        if self.entries is not None and by_entries < by_table:
            nodes, columns = self.entries.list_entries(block)
        else:
            nodes = np.arange(len(firsts)).repeat(len(self._varying))
            columns = np.tile(self._varying, len(firsts))
        steps = place_features(block.keys, nodes, columns, self.n_columns) - firsts.take(nodes)
        keys = np.sort((nodes << 32 | steps)[(steps >= 0) & (steps < n_candidates)])
        keys = keys[np.diff(keys, prepend=-1) > 0]
        lists = Segments(np.bincount(keys >> 32, minlength=len(firsts)))
        steps = np.full((max(lists.sizes.max(), 1), len(firsts)), n_candidates - 1)
        steps[lists.count_from(0), keys >> 32] = keys & 2**32 - 1
        return np.asarray(firsts + steps)

    def _terms_at(self, block: Block, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = draw_features(block.keys, places, self.n_columns)[None]
        return self._features(block, columns), np.empty((0, *places.shape), np.float32)

    def codes(self, block: Block, candidates: Candidates) -> np.ndarray:
        """Each row's codes (..., n_rows) in its node's candidates (..., n_nodes)."""
        features = candidates.features[0]
        codes = self._gather(block, features)
        if self.levels is None:
            return codes
        slots = block.nodes.spread(self.levels.starts(block.trees, features))
        slots += codes + 1  # NaN wraps round to 0
        return self.levels.lookup.take(slots, mode="wrap")

    def _features(self, block: Block, columns: np.ndarray) -> np.ndarray:
        features = columns if self.subspaces is None else self.subspaces[block.trees, columns]
        return features.astype(np.intp)

    def _gather(self, block: Block, features: np.ndarray) -> np.ndarray:
        stop_if_abandoned()  # one block of a large table can take many seconds
        if self.entries is not None:
            return self.entries.gather(block, features)
        cells = block.nodes.spread(features * len(self.table.codes))
        cells += block.rows
        return self.table.codes.ravel("F").take(cells, mode="wrap")  # faster than checking


class CombinationSource(ColumnSource):
    """Oblique candidates. The table holds standardised values in place of codes."""

    def _terms_at(self, block: Block, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns, weights = draw_terms(block.keys, places, self.n_terms, self.n_columns)
        return self._features(block, columns), weights

    def codes(self, block: Block, candidates: Candidates) -> np.ndarray:
        values = (self._values(block, features) for features in candidates.features)
        return code_of(combine(values, map(block.nodes.spread, candidates.weights)))

    def _values(self, block: Block, features: np.ndarray) -> np.ndarray:
        values = self._gather(block, features)
        if self.levels is not None:
            starts = self.levels.starts(block.trees, features)
            is_categorical = starts > 0
            cells = np.flatnonzero(block.nodes.spread(is_categorical))
            sizes = np.broadcast_to(block.nodes.sizes, starts.shape)
            slots = starts[is_categorical].repeat(sizes[is_categorical])
            slots += np.fmax(values.take(cells) + 1, 0).astype(np.intp)  # NaN gives 0
            values.reshape(-1)[cells] = self.levels.lookup.take(slots)
        return values


class _Levels:
    """What each tree reads for a level: its rank, or in a combination that rank's value.

    `lookup` has a stretch for each tree and categorical column, which holds NaN and then the
    levels. Numeric columns share the stretch at 0, which leaves codes as they are.
    """

    def __init__(self, level_starts: np.ndarray, ranks: np.ndarray, is_oblique: bool) -> None:
        n_levels = np.diff(level_starts)
        self._is_categorical = n_levels > 0
        if is_oblique:
            ranks = level_value(ranks, n_levels.repeat(n_levels))
        missing = np.nan if is_oblique else MISSING_CODE
        stretches = np.insert(ranks, level_starts[:-1][self._is_categorical], missing, axis=1)
        shared = np.roll(np.arange(MISSING_CODE + 1), 1).astype(ranks.dtype)
        self.lookup = np.append(shared, stretches)
        self._tree_length = stretches.shape[1]
        self._firsts = len(shared) + level_starts[:-1] + (self._is_categorical.cumsum() - 1)

    def starts(self, trees: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Where the stretches of these trees' columns start."""
        firsts = self._firsts.take(features) + trees * self._tree_length
        return firsts * self._is_categorical.take(features)
