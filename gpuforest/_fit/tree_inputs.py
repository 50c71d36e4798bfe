"""From a fit's recipe and each tree's key to what the grower takes. See docs/plans.md."""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._core.random import Stream, draw_features, stream_keys
from gpuforest._core.settings import GrowthSettings
from gpuforest._fit.bagging import Bagging, Bags
from gpuforest._fit.balance import Balance
from gpuforest._fit.category_order import WEIGHT_SUM_BITS, LevelRanker
from gpuforest._fit.dataset import Codings, code_once
from gpuforest._fit.weights import fixed_point
from gpuforest._model.trees import Array, Columns

MAX_FACTOR = 2.0**31  # between two classes of a bag
TOTAL_BITS = 54  # the rows' weights together; times a byte of draws, they fit in int64
SEARCH_BITS = 11  # the significant bits of a weight that the split search keeps
DRAW_BITS = 5  # of those, the ones that a row's draws may take up


@dataclass(frozen=True, eq=False)
class FitSettings:
    """All that decides a forest besides its table, its targets and its keys. On the host."""

    settings: GrowthSettings
    bagging: Bagging
    weights: np.ndarray | None = None  # float64 (n_rows,) that a draw carries; None if equal
    balance_bags: bool = False  # each bag evens out its own classes
    min_weight_fraction_leaf: float = 0.0
    n_tree_features: int | None = None  # the size of each tree's subspace; None for all columns
    # The table's `level_starts`. A warm start adds the earlier trees' `centres` and `factors`.
    columns: Columns = field(default_factory=Columns)
    pool: Balance | None = None  # an over-sampler's rows, which follow the real ones in the table
    codings: Codings | None = None  # what other fits have made of this table, on their devices


class TreeInputs:
    """Prepares a table once, and then plans any batch of trees. Threads may share it."""

    def __init__(self, backend: Backend, table: Array, y: np.ndarray, recipe: FitSettings) -> None:
        self._backend, self._recipe = backend, recipe
        self._n_features = table.shape[1]
        is_oblique = recipe.settings.n_terms > 1
        coded, self.columns = code_once(backend, table, recipe.columns, is_oblique, recipe.codings)

        row_weights, level_starts = recipe.weights, recipe.columns.level_starts
        self.data = TrainingSet(coded, backend.asarray(y), self._upload(row_weights), level_starts)

        self._bags, self._pool = Bags(backend, recipe.bagging), recipe.pool
        if self._pool is not None:
            parents = self._upload(self._pool.parents)
            self._pool = replace(self._pool, labels=self.data.y, parents=parents)
            y = y[: self._pool.sizes.sum()]
        self._ranker = None
        if level_starts is not None:
            self._real = _first_rows(self.data, len(y))  # a pool is no new evidence
            self._ranker = LevelRanker(backend, self._real, y, recipe.settings.n_classes)
            self._level_scale = fixed_point(row_weights, WEIGHT_SUM_BITS)
        self._weight_scale, self._rounds_rows = 1.0, False
        if row_weights is not None and (recipe.min_weight_fraction_leaf or recipe.balance_bags):
            self._weight_scale = fixed_point(row_weights, TOTAL_BITS)
            self._rounds_rows = bool(self._is_rounded(row_weights))

    def plan(self, keys: np.ndarray) -> TreePlans:
        recipe = self._recipe
        counts = self._bags.draw(keys)
        ranks = None
        if self._ranker is not None:
            ranks = self._ranker.rank(keys, counts, self._real.weights, self._level_scale)
        if self._pool is not None and counts is not None:
            counts = self._pool.extend(self._backend, keys, counts)
        factors = min_leaf_weights = None
        balances = recipe.balance_bags and counts is not None
        if balances or recipe.min_weight_fraction_leaf > 0:
            totals = self._class_totals(counts, len(keys))
            if balances:
                factors = _balancing_factors(totals)
            if recipe.min_weight_fraction_leaf > 0:
                min_leaf_weights = self._min_leaf_weights(totals, factors)
        subspaces = draw_subspaces(keys, recipe.n_tree_features, self._n_features)
        return TreePlans(keys, counts, factors, min_leaf_weights, subspaces, ranks)

    def _upload(self, array: np.ndarray | None) -> Array:
        return None if array is None else self._backend.asarray(array)

    def _class_totals(self, counts: Array | None, n_trees: int) -> np.ndarray:
        """Each bag's draws times row weights, (n_trees, n_classes); regression has one class."""
        data, n_classes = self.data, self._recipe.settings.n_classes
        sums = self._backend.sum_classes(
            data.y, data.weights, n_classes, counts, self._weight_scale
        )
        return np.broadcast_to(sums / self._weight_scale, (n_trees, sums.shape[1]))

    def _min_leaf_weights(self, totals: np.ndarray, factors: np.ndarray | None) -> np.ndarray:
        """Raised where the search may round a leaf's weight up, so that the real one is enough."""
        is_rounded: np.ndarray | bool = self._rounds_rows
        if factors is not None:
            totals = totals * factors
            is_rounded = self.data.weights is not None or self._is_rounded(factors)
        limits = self._recipe.min_weight_fraction_leaf * totals.cumsum(axis=1)[:, -1]
        return np.where(is_rounded, limits * (1 + 2.0 ** (1 - SEARCH_BITS)), limits)

    def _is_rounded(self, weights: np.ndarray) -> np.ndarray:
        """Whether the search may change any weight along the last axis."""
        rule = self._recipe.bagging.rule
        repeats = rule is not None and (rule.replace or self._pool is not None)
        exponents = np.frexp(weights.max(axis=-1, keepdims=True))[1]
        steps = np.ldexp(weights, SEARCH_BITS - DRAW_BITS * repeats - exponents)
        return np.asarray((steps != np.rint(steps)).any(axis=-1))


def draw_subspaces(keys: np.ndarray, size: int | None, n_features: int) -> np.ndarray | None:
    """Each tree's columns, in rising order; None if that is all of them."""
    if size is None or size >= n_features:
        return None
    column_keys = stream_keys(keys, Stream.SUBSPACE).astype(np.uint32)
    columns = draw_features(column_keys, np.arange(size, dtype=np.uint32)[:, None], n_features)
    return np.sort(columns.T.astype(np.int32, order="C"), axis=1)


def _first_rows(data: TrainingSet, n_rows: int) -> TrainingSet:
    table = replace(data.table, codes=data.table.codes[:n_rows])
    weights = None if data.weights is None else data.weights[:n_rows]
    return replace(data, table=table, y=data.y[:n_rows], weights=weights)


def _balancing_factors(totals: np.ndarray) -> np.ndarray:
    """What makes each class of a bag as heavy as the heaviest."""
    heaviest = totals.max(axis=1, keepdims=True)
    return np.asarray(np.minimum(heaviest / np.where(totals > 0, totals, heaviest), MAX_FACTOR))
