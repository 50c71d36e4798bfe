"""The rounds of SAMME boosting, on any back end. See docs/internals/specification.md."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal, localcontext

import numpy as np

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._core.random import Stream, stream_keys
from gpuforest._core.settings import GrowthSettings
from gpuforest._fit.category_order import WEIGHT_SUM_BITS, LevelRanker
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.weights import fixed_point
from gpuforest._model.leaves import with_hard_votes
from gpuforest._model.trees import Columns, Trees

TOTAL_BITS = 49  # the rows' weights together, before each is raised to 1
SUM_SCALE = 2.0 ** (61 - TOTAL_BITS)
MAX_ATTEMPTS = 20  # in a round of resampling, where a tree may be no better than chance by bad luck
# Decimal logarithms and powers are rounded correctly, so they are the same on every machine.
_ARITHMETIC = Context(prec=34, rounding="ROUND_HALF_EVEN", Emin=-999, Emax=999, traps=[])


@dataclass(frozen=True, eq=False)
class Round:
    tree: Trees  # on the back end's device
    alpha: float  # the weight of its vote
    error: float


def boost(
    backend: Backend,
    dataset: Dataset,
    settings: GrowthSettings,
    keys: np.ndarray,
    learning_rate: float,
    resample: bool,
    cut_back: Callable[[Trees], Trees],
) -> Iterator[Round]:
    """A round for each key, until a tree is perfect or no better than chance.

    The rows' weights stay on the device.
    """
    table = dataset.placed(backend, is_read_again=False).table
    y, level_starts = dataset.targets, dataset.columns.level_starts
    if isinstance(table, np.ndarray):
        table = backend.asarray(table)  # each round reads it
    first = np.ones(len(y)) if dataset.weights.rows is None else dataset.weights.rows
    weights = backend.asarray(np.maximum(first * fixed_point(first, TOTAL_BITS), 1))
    coded, _ = replace(dataset, table=table, codes=None).coded(backend, is_oblique=False)
    data = TrainingSet(coded, backend.asarray(y), weights, level_starts)
    ranker = None if level_starts is None else LevelRanker(backend, data, y, settings.n_classes)
    level_scale = 1.0 if resample else 2.0 ** (WEIGHT_SUM_BITS - TOTAL_BITS - 1)
    n_classes = int(np.count_nonzero(np.bincount(y)))

    def grow(key: np.ndarray) -> Trees:
        counts, tree_data = None, data
        if resample:
            counts, draws = backend.draw_by_weight(weights, key[0])
            tree_data = replace(data, weights=draws)
        ranks = None if ranker is None else ranker.rank(key, counts, tree_data.weights, level_scale)
        tree = backend.grow_trees(tree_data, settings, TreePlans(key, counts, level_ranks=ranks))
        return cut_back(replace(tree, columns=Columns(level_starts, ranks)))

    for key in keys[:, None]:
        for _ in range(MAX_ATTEMPTS if resample else 1):
            tree = grow(key)
            votes = backend.asarray(backend.predictor(tree).predict(table, "classes"))
            right, wrong = backend.weigh_votes(votes, data.y, weights, SUM_SCALE)
            if not wrong or wrong < right * (n_classes - 1):
                break
            key = stream_keys(key, Stream.REDRAW)
        else:
            return
        if not wrong:
            yield Round(tree, 1.0, 0.0)
            return
        alpha, factors = _step(right, wrong, n_classes, learning_rate)
        backend.reweigh_rows(votes, data.y, weights, factors)
        yield Round(tree, alpha, wrong / (right + wrong))


def with_weighted_votes(trees: Trees, alphas: np.ndarray) -> Trees:
    """Host trees whose leaves hold their tree's alpha for their class, and 0 for the others."""
    starts = trees.split_starts + np.arange(len(trees) + 1)
    leaves, sizes = np.arange(starts[-1]), np.diff(starts)
    shares = np.zeros((len(leaves), trees.n_classes))
    shares[leaves, with_hard_votes(trees).leaf_class] = alphas.repeat(sizes)
    rows = (leaves - starts[:-1].repeat(sizes)).astype(np.int32)
    return replace(trees, leaf_class=~rows, shares=shares, share_starts=starts)


def _step(
    right: int, wrong: int, n_classes: int, learning_rate: float
) -> tuple[float, tuple[float, float]]:
    """Alpha, and the factors for right and wrong rows: `exp(alpha)` apart, keeping the total."""
    with localcontext(_ARITHMETIC):
        alpha = Decimal(learning_rate) * (Decimal(right * (n_classes - 1)) / wrong).ln()
        shrink = (-alpha).exp()
        factor = Decimal(SUM_SCALE * 2**TOTAL_BITS) / (shrink * right + wrong)
        return float(alpha), (float(shrink * factor), float(factor))
