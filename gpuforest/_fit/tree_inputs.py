"""From a dataset, a fit's settings and each tree's key to what the grower takes."""

from dataclasses import dataclass, replace

import numpy as np

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._core.random import Stream, draw_features, stream_keys
from gpuforest._core.settings import GrowthSettings
from gpuforest._fit.bagging import Bagging, Bags
from gpuforest._fit.balance import Balance
from gpuforest._fit.category_order import WEIGHT_SUM_BITS, BlendRanker, LevelRanker
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.weights import fixed_point
from gpuforest._model.trees import Array

MAX_FACTOR = 2.0**31  # between two classes of a bag
TOTAL_BITS = 54  # the rows' weights together; times a byte of draws, they fit in int64
SEARCH_BITS = 11  # the significant bits of a weight that the split search keeps
DRAW_BITS = 5  # of those, the ones that a row's draws may take up
SURE_SHARE = 1 - 2.0**-10  # pruning decides on gains nearer their limit, by the leaves' weights


@dataclass(frozen=True, eq=False)
class FitSettings:
    """All that decides a forest besides its dataset and its trees' keys. On the host."""

    growth: GrowthSettings
    bagging: Bagging
    weights: np.ndarray | None = None  # float64 (n_rows,) that a draw carries; None if equal
    balance_bags: bool = False  # each bag evens out its own classes
    min_weight_fraction_leaf: float = 0.0
    n_tree_features: int | None = None  # the size of each tree's subspace; None for all columns
    synthetic: Balance | None = None  # an over-sampler's rows, which follow the real ones
    min_impurity_decrease: float = 0.0  # growth stops where pruning to this would cut back


class TreeInputs:
    """Codes a dataset once, and then draws what sets each tree apart. Threads may share it."""

    def __init__(self, backend: Backend, data: Dataset, settings: FitSettings) -> None:
        self._backend, self._settings = backend, settings
        self._n_features = data.schema.n_features
        coded, self.columns = data.coded(backend, is_oblique=settings.growth.n_terms > 1)

        y, row_weights, level_starts = data.targets, settings.weights, data.columns.level_starts
        self.data = TrainingSet(coded, backend.asarray(y), self._upload(row_weights), level_starts)

        self._bags, self._synthetic = Bags(backend, settings.bagging), settings.synthetic
        if self._synthetic is not None:
            parents = self._upload(self._synthetic.parents)
            self._synthetic = replace(self._synthetic, labels=self.data.y, parents=parents)
            y = y[: self._synthetic.sizes.sum()]
        self._ranker: LevelRanker | BlendRanker | None = None
        if level_starts is not None:
            self._real = _first_rows(self.data, len(y))  # synthetic rows are no new evidence
            if y.ndim == 1:
                self._ranker = LevelRanker(backend, self._real, y, settings.growth.n_classes)
            else:
                self._ranker = BlendRanker(backend, self._real, y, settings.growth.output_classes)
            self._level_scale = fixed_point(row_weights, WEIGHT_SUM_BITS)
        self._weight_scale, self._rounds_rows = 1.0, False
        self._has_limits = bool(settings.min_weight_fraction_leaf or settings.min_impurity_decrease)
        if row_weights is not None and (self._has_limits or settings.balance_bags):
            self._weight_scale = fixed_point(row_weights, TOTAL_BITS)
            self._rounds_rows = bool(self._is_rounded(row_weights))

    def of_batch(self, keys: np.ndarray) -> TreePlans:
        settings = self._settings
        counts = self._bags.draw(keys)
        ranks = None
        if self._ranker is not None:
            ranks = self._ranker.rank(keys, counts, self._real.weights, self._level_scale)
        if self._synthetic is not None and counts is not None:
            counts = self._synthetic.extend(self._backend, keys, counts)
        factors = min_leaf_weights = min_gains = None
        balances = settings.balance_bags and counts is not None
        if balances or self._has_limits:
            totals = self._class_totals(counts, len(keys))
            if balances:
                factors = _balancing_factors(totals)
            if settings.min_weight_fraction_leaf > 0:
                min_leaf_weights = self._min_leaf_weights(totals, factors)
            if settings.min_impurity_decrease > 0:
                weights = (totals if factors is None else totals * factors).cumsum(axis=1)[:, -1]
                min_gains = settings.min_impurity_decrease * SURE_SHARE * weights
        subspaces = draw_subspaces(keys, settings.n_tree_features, self._n_features)
        return TreePlans(keys, counts, factors, min_leaf_weights, subspaces, ranks, min_gains)

    def _upload(self, array: np.ndarray | None) -> Array:
        return None if array is None else self._backend.asarray(array)

    def _class_totals(self, counts: Array | None, n_trees: int) -> np.ndarray:
        """Each bag's draws times row weights, (n_trees, n_classes); regression has one class."""
        data, n_classes = self.data, self._settings.growth.n_classes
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
        limits = self._settings.min_weight_fraction_leaf * totals.cumsum(axis=1)[:, -1]
        return np.where(is_rounded, limits * (1 + 2.0 ** (1 - SEARCH_BITS)), limits)

    def _is_rounded(self, weights: np.ndarray) -> np.ndarray:
        """Whether the search may change any weight along the last axis."""
        rule = self._settings.bagging.rule
        repeats = rule is not None and (rule.replace or self._synthetic is not None)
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
