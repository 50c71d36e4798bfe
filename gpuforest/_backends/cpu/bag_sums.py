"""Integer sums over each tree's bag, by class and by level."""

import numpy as np

from gpuforest._backends.protocol import LevelTargets
from gpuforest._core.constants import MISSING_CODE, TARGET_BITS
from gpuforest._core.random import mix64

HASH_CELLS = 2**16  # hashed at a time, so that they stay in the cache
_TOP = 2**TARGET_BITS - 1


def sum_classes(
    y: np.ndarray,
    weights: np.ndarray | None,
    n_classes: int,
    counts: np.ndarray | None,
    weight_scale: float,
) -> np.ndarray:
    n_rows = len(y)
    labels = y.astype(np.intp) if n_classes else np.zeros(n_rows, np.intp)
    weights = _whole_weights(weights, weight_scale, n_rows)
    bags = np.ones((1, n_rows), np.uint8) if counts is None else counts
    sums = np.zeros((len(bags), max(n_classes, 1)), np.int64)
    for totals, draws in zip(sums, bags, strict=True):
        np.add.at(totals, labels, draws * weights)
    return sums


def sum_levels(
    levels: np.ndarray,
    starts: np.ndarray,
    targets: LevelTargets,
    counts: np.ndarray | None,
    weights: np.ndarray | None,
    weight_scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    n_columns, n_rows = levels.shape
    row_weights = _whole_weights(weights, weight_scale, n_rows)
    sums = np.zeros((2, len(targets), starts[-1] + 1), np.int64)  # the last cell takes NaN
    squares = np.zeros((len(targets), n_columns), np.int64)
    for tree in range(len(targets)):
        rows = np.arange(n_rows) if counts is None else np.flatnonzero(counts[tree] > 0)
        values = _whole_targets(targets, tree, rows)
        bag_weights, value_squares = row_weights.take(rows), values * values
        terms = (bag_weights, bag_weights * values)
        squares[tree] = value_squares.sum()
        for column in range(n_columns):
            cells = levels[column].take(rows).astype(np.intp)
            missing = np.flatnonzero(cells == MISSING_CODE)
            cells[missing] = -1
            squares[tree, column] -= value_squares.take(missing).sum()
            for totals, term in zip(sums[:, tree, starts[column] :], terms, strict=True):
                np.add.at(totals, cells, term)
    return sums[..., :-1], squares


def mark_distinct_rows(table: np.ndarray, factors: np.ndarray, y: np.ndarray | None) -> np.ndarray:
    hashes = np.zeros(len(table), np.uint64) if y is None else mix64(_bits(y))
    step = max(HASH_CELLS // len(table), 1)
    for first in range(0, len(factors), step):
        columns = slice(first, first + step)
        hashes += np.einsum("j,ji->i", factors[columns], _bits(table.T[columns]))
    marks = np.zeros(len(table), np.uint8)
    marks[np.unique(hashes, return_index=True)[1]] = 1
    return marks


def gather_levels(
    table: np.ndarray, columns: np.ndarray, is_counted: np.ndarray | None
) -> np.ndarray:
    levels = np.asarray(np.nan_to_num(table.T[columns], nan=MISSING_CODE), np.uint16)
    return levels if is_counted is None else np.where(is_counted, levels, MISSING_CODE)


def sample_bags(counts: np.ndarray, strip_rows: int) -> np.ndarray:
    n_trees, n_rows = counts.shape
    in_bag = np.pad(counts > 0, ((0, 0), (0, -n_rows % strip_rows)))
    strips = in_bag.reshape(n_trees, -1, strip_rows)
    rows = strips.argmax(axis=2) + np.arange(0, n_rows, strip_rows)
    return np.where(strips.any(axis=2), rows, -1).astype(np.int32)


def _bits(values: np.ndarray) -> np.ndarray:
    """As uint64. Both zeros are 0, and every NaN is 1."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 1, (values + 0).view(f"u{values.itemsize}"))
    return values.astype(np.uint64)


def _whole_weights(weights: np.ndarray | None, scale: float, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows, np.int64)
    return np.asarray(np.ceil(weights * scale), np.int64)


def _whole_targets(targets: LevelTargets, tree: int, rows: np.ndarray) -> np.ndarray:
    y = targets.y.take(rows)
    if targets.classes is not None:
        return np.asarray(targets.classes[tree].astype(np.int64).take(y))
    assert targets.centres is not None and targets.scales is not None
    with np.errstate(over="ignore"):
        values = (y - targets.centres[tree]) * targets.scales[tree] + 2 ** (TARGET_BITS - 1)
    return np.asarray(np.clip(values, 0, _TOP), np.int64)
