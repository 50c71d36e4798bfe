"""Each tree's order of each categorical column's levels. See docs/internals/specification.md."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest._backends.protocol import Backend, LevelTargets, TrainingSet
from gpuforest._core.constants import MIN_EXPONENT, TARGET_BITS
from gpuforest._core.random import Stream, hash64, stream_keys
from gpuforest._model.trees import Array

PRIOR_ROWS = 10  # a level's mean is shrunk as if up to this many more rows lay at the overall mean
MIN_LEVEL_ROWS = 3  # levels with fewer rows in the bag may be pooled
GATE_DEVIATIONS = 3  # how far above chance the spread between levels must lie
N_SAMPLES = 512  # rows of a bag that set the range of its regression targets
REACH = 4  # that range's half width, in units of the 95th percentile of the deviations
GROUP_CELLS = 2**16  # (tree, level) cells ranked at a time, so that they stay in the cache
WEIGHT_SUM_BITS = 62 - TARGET_BITS  # the rows' weights together
LEVEL_BITS = 16
N_BLENDS = 8  # of several outputs, among which a tree chooses
TOP_TARGET = 2**TARGET_BITS - 1

# A class's *repeats* are its rows per distinct row.
FEW_REPEATS = 1.05
MANY_REPEATS = 2
NUMBERS_SHARE = 0.9  # if the numeric columns tell this share of rows apart, none repeats by chance
FEW_LEVELS = 16
THIN_ROWS = 10  # per level


class LevelRanker:
    """Ranks levels by the targets in a tree's bag, never by those outside it."""

    def __init__(self, backend: Backend, data: TrainingSet, y: np.ndarray, n_classes: int) -> None:
        assert data.level_starts is not None
        self._backend, self._data, self._y, self._n_classes = backend, data, y, n_classes
        n_levels = np.diff(data.level_starts)
        columns = np.flatnonzero(n_levels).astype(np.int32)
        is_counted, self._n_enlarged = find_copies(backend, data, y, n_classes, n_levels == 0)
        self._levels = backend.gather_levels(data.table.codes, columns, is_counted)
        self._starts = np.append(data.level_starts[columns], data.level_starts[-1])

    def for_targets(self, y: np.ndarray) -> "LevelRanker":
        """A ranker of the same rows by other regression targets."""
        other = copy(self)
        other._data, other._y = replace(self._data, y=self._backend.asarray(y)), y
        return other

    def rank(
        self, keys: np.ndarray, counts: Array | None, weights: Array | None, scale: float
    ) -> np.ndarray:
        """`TreePlans.level_ranks`. `scale` keeps the weights' total within WEIGHT_SUM_BITS."""
        ranks = np.empty((len(keys), self._starts[-1]), np.uint16)
        step = max(GROUP_CELLS // max(ranks.shape[1], self._n_classes, N_SAMPLES), 1)
        for first in range(0, len(keys) if ranks.size else 0, step):
            trees = slice(first, first + step)
            bags = None if counts is None else counts[trees]
            self._rank_group(keys[trees], bags, weights, scale, ranks[trees])
        return ranks

    def _rank_group(
        self,
        keys: np.ndarray,
        counts: Array | None,
        weights: Array | None,
        scale: float,
        ranks: np.ndarray,
    ) -> None:
        common = self._levels, self._starts, self._targets(keys, counts), counts
        sums, squares = self._backend.sum_levels(*common, None, 1.0)
        weighted = None
        if weights is not None:
            weighted, _ = self._backend.sum_levels(*common, weights, scale)
        level_keys = stream_keys(keys, Stream.LEVELS)[:, None]
        sizes = np.diff(self._starts)
        for size in np.unique(sizes):  # columns of one size go together
            columns = np.flatnonzero(sizes == size)
            cells = self._starts[columns, None] + np.arange(size)
            scores, is_informative = score_levels(
                own := sums.take(cells, axis=2),
                squares[:, columns],
                None if weighted is None else weighted.take(cells, axis=2),
            )
            # Levels outside the bag tie. In one order, all trees would send the same ones astray.
            tree, column, level = absent = np.nonzero(own[0] == 0)
            hashes = hash64(level_keys[tree, 0], cells[column, level].astype(np.uint64))
            scores[absent] += (hashes >> 54) - np.uint64(2**9)
            tree, column = np.nonzero(~is_informative)
            hashes = hash64(level_keys[tree], cells.astype(np.uint64)[column])
            scores[tree, column] = hashes >> LEVEL_BITS
            ranks[:, cells] = _ranks(scores)
            if is_spread_thin(self._n_enlarged, size):  # in any order, cuts would fit the copies
                ranks[tree[:, None], cells[column]] = 0

    def _targets(self, keys: np.ndarray, counts: Array | None) -> LevelTargets:
        if self._n_classes > 2:
            sizes = self._backend.sum_classes(self._data.y, None, self._n_classes, counts, 1.0)
            return LevelTargets(self._data.y, classes=_class_values(keys, sizes))
        if self._n_classes:  # of two classes, either order tells all
            values = np.array([0, TOP_TARGET], np.uint16)
            return LevelTargets(self._data.y, classes=np.tile(values, (len(keys), 1)))
        strip_rows = -(-len(self._y) // N_SAMPLES)
        if counts is None:
            rows = np.tile(np.arange(0, len(self._y), strip_rows), (len(keys), 1))
        else:
            rows = self._backend.sample_bags(counts, strip_rows)
        centres, scales = _target_ranges(np.where(rows < 0, np.nan, self._y[rows]))
        return LevelTargets(self._data.y, centres=centres, scales=scales)


class BlendRanker:
    """For several outputs. Each tree ranks levels by one blend of them, as by a target."""

    def __init__(
        self, backend: Backend, data: TrainingSet, y: np.ndarray, output_classes: tuple[int, ...]
    ) -> None:
        first, *others = (_blend(y, output_classes, number) for number in range(N_BLENDS))
        ranker = LevelRanker(backend, replace(data, y=backend.asarray(first)), first, 0)
        self._backend, self._rankers = backend, [ranker, *map(ranker.for_targets, others)]

    def rank(
        self, keys: np.ndarray, counts: Array | None, weights: Array | None, scale: float
    ) -> np.ndarray:
        """As `LevelRanker.rank`."""
        backend, parts = self._backend, []
        blends = stream_keys(keys, Stream.CLASS) % N_BLENDS
        for number in np.unique(blends):
            (trees,) = (blends == number).nonzero()
            bags = None if counts is None else backend.take(counts, backend.asarray(trees))
            parts.append(self._rankers[number].rank(keys[trees], bags, weights, scale))
        return np.concatenate(parts)[blends.argsort(kind="stable").argsort()]


def _blend(y: np.ndarray, output_classes: tuple[int, ...], number: int) -> np.ndarray:
    """Each row's sum of its outputs times factors from -1 to 1, or of its classes' factors."""
    total, keys = np.zeros(len(y)), hash64(np.uint64(number), np.arange(y.shape[1], dtype="u8"))
    for output, column in enumerate(y.T):
        places = np.arange(output_classes[output] if output_classes else 1, dtype=np.uint64)
        factors = (hash64(keys[output], places).view(np.int64) >> 11) * 2.0**-52
        total += factors.take(column) if output_classes else (column - column[0]) * factors
    return total


def score_levels(
    sums: np.ndarray, squares: np.ndarray, weighted: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Scores that order the levels, uint64 below 2**48, and whether each column passes the gate.

    sums : int64 (2, ..., n_levels), each level's rows and the sum of their targets
    squares : int64 (...), the sum of the squared targets
    weighted : as `sums`, with weights in place of rows
    """
    # Where levels decide the target, even one row says more of its level than the pool would.
    _, prior = _compare_levels(sums, squares, sums[0] == 0)
    is_pooled = sums[0] < np.clip(prior, 1, MIN_LEVEL_ROWS)[..., None]
    is_informative, prior = _compare_levels(sums, squares, is_pooled)

    is_thin = sums[0] < MIN_LEVEL_ROWS
    pooled = np.where(is_pooled, _pool(sums, is_thin), sums)
    n_rows, total = sums.sum(axis=-1)
    means = pooled[1] / np.maximum(pooled[0], 1)
    if weighted is not None:
        weights, weighted_sums = np.where(is_pooled, _pool(weighted, is_thin), weighted)
        means = weighted_sums / np.maximum(weights, 1)
        total = np.rint(sums[0] * means).astype(np.int64).sum(axis=-1)
    deviations = means - (total / np.maximum(n_rows, 1))[..., None]
    shrunk = deviations * (pooled[0] / np.maximum(pooled[0] + prior[..., None], 1))
    scores = (shrunk * 2.0 ** (46 - TARGET_BITS)).astype(np.int64) + 2**47
    return scores.view(np.uint64), is_informative


def _compare_levels(
    sums: np.ndarray, squares: np.ndarray, is_pooled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each column passes the gate, and the rows by which its levels are shrunk."""
    pooled = _pool(sums, is_pooled)
    n_rows, total = sums.sum(axis=-1)
    deviations = pooled[1] / np.maximum(pooled[0], 1) - (total / np.maximum(n_rows, 1))[..., None]

    # Terms are rounded, so that they add as integers.
    between = np.rint(sums[0] * deviations * deviations).astype(np.int64).sum(axis=-1)
    overall = np.maximum(squares - total * (total / np.maximum(n_rows, 1)), 0)
    n_groups = (~is_pooled).sum(axis=-1) + (is_pooled & (sums[0] > 0)).any(axis=-1)
    freedom = np.maximum(n_groups - 1, 1)
    gate = 1 + GATE_DEVIATIONS * np.sqrt(2 / freedom)
    is_informative = between / freedom > overall / np.maximum(n_rows - 1, 1) * gate
    # The variance within levels, over that of their true means.
    within = np.maximum(overall - between, 0) / np.maximum(n_rows - n_groups, 1)
    spread = np.maximum(between - freedom * within, 1) / np.maximum(n_rows, 1)
    return is_informative, np.minimum(within / spread, PRIOR_ROWS)


def _pool(sums: np.ndarray, is_pooled: np.ndarray) -> np.ndarray:
    """Give each pooled level the sums of the whole pool."""
    return np.where(is_pooled, (sums * is_pooled).sum(axis=-1, keepdims=True), sums)


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Along the last axis, ties going to the lower level. Sorting pairs beats a stable argsort."""
    levels = np.arange(scores.shape[-1], dtype=np.uint16)
    pairs = scores << LEVEL_BITS | levels
    pairs.sort(axis=-1)
    cells = (pairs.view(np.int64) & (2**LEVEL_BITS - 1)).reshape(-1, len(levels))
    cells += np.arange(0, scores.size, len(levels))[:, None]
    ranks = np.empty(scores.size, np.uint16)
    ranks[cells] = levels
    return ranks.reshape(scores.shape)


def _class_values(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`LevelTargets.classes`: evenly spaced, in the order of a signed draw over each class's size.

    So large classes tend to the middle. At the ends, cuts would peel them off one at a time.
    """
    classes = np.arange(sizes.shape[1], dtype=np.uint64)
    draws = hash64(stream_keys(keys, Stream.CLASS)[:, None], classes).view(np.int64) >> LEVEL_BITS
    places = _ranks((draws // np.maximum(sizes, 1) + 2**47).view(np.uint64))
    return places * np.uint16(TOP_TARGET // (len(classes) - 1))


def _target_ranges(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`LevelTargets.centres` and `scales`, from each tree's sample of targets, padded with NaN."""
    trees, n_samples = np.arange(len(samples)), (samples == samples).sum(axis=1)
    centres = np.sort(samples, axis=1)[trees, (n_samples - 1) // 2]
    deviations = np.sort(np.abs(samples - centres[:, None]), axis=1)
    # Leaving out zeros keeps the scale of a target that is mostly one value.
    spreads = deviations[trees, n_samples - 1 - (deviations > 0).sum(axis=1) // 20]
    return centres, 2.0 ** (TARGET_BITS - 1) / np.maximum(REACH * spreads, 2.0**MIN_EXPONENT)


class Copies(NamedTuple):
    is_original: Array | None = None  # uint8 (n_rows,) on the device; None if every row counts
    n_enlarged: float = np.inf  # distinct rows in the smallest class that is mostly copies


def find_copies(
    backend: Backend, data: TrainingSet, y: np.ndarray, n_classes: int, is_numeric: np.ndarray
) -> Copies:
    """`y` is on the host. Regression has one class."""

    def count(marks: Array | None) -> np.ndarray:
        bag = None if marks is None else marks.reshape(1, -1)
        return np.asarray(backend.sum_classes(data.y, None, n_classes, bag, 1.0)[0])

    factors = hash64(np.uint64(0), np.arange(len(is_numeric), dtype=np.uint64)) | 1
    is_first = backend.mark_distinct_rows(data.table.codes, factors, data.y)
    n_distinct = count(is_first)
    if n_distinct.sum() == len(y):
        return Copies()
    repeats = count(None) / np.maximum(n_distinct, 1)
    if repeats.max() < FEW_REPEATS:
        return Copies()
    usual = repeats[n_distinct.argmax()]
    n_enlarged = min(n_distinct[repeats >= MANY_REPEATS * usual], default=np.inf)
    if is_numeric.any():
        by_numbers = backend.mark_distinct_rows(data.table.codes, factors * is_numeric, None)
        if count(by_numbers).sum() >= NUMBERS_SHARE * n_distinct.sum():
            return Copies(is_first, n_enlarged)
    is_natural = repeats < FEW_REPEATS * usual
    if usual > MANY_REPEATS or is_natural.all():
        return Copies()
    return Copies(backend.asarray(backend.to_host(is_first) | is_natural.take(y)), n_enlarged)


def is_spread_thin(n_rows: float, n_levels: int) -> bool:
    """Whether so few rows hold some levels and lack others by chance, which copies magnify."""
    return bool(n_levels > FEW_LEVELS and n_rows < THIN_ROWS * n_levels)
