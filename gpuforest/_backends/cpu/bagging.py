"""Draw bags, add up their rows by class and by level, and reweigh rows for boosting."""

import numpy as np

from gpuforest._backends.protocol import BagRule, LevelTargets
from gpuforest._core.constants import DROP_STEPS, MISSING_CODE, TARGET_BITS
from gpuforest._core.random import STEP_64, below, draw_features, hash64, mix64

BATCH_DRAWS = 2**14  # small bags are drawn together, to share the cost of NumPy's calls
LEAST_TRIES = 16  # of each tree's keys at a time, in the search for a start

HASH_CELLS = 2**16  # hashed at a time, so that they stay in the cache
_TOP = 2**TARGET_BITS - 1


def draw_bags(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    counts: np.ndarray = np.empty((len(keys), rule.n_units), np.uint8)
    size = max(BATCH_DRAWS // max(rule.n_draws, rule.n_units), 1)
    for first in range(0, len(keys), size):
        batch = counts[first : first + size]
        cells = draw_cells(keys[first : first + size], rule)
        batch[:] = np.bincount(cells, minlength=batch.size).reshape(batch.shape)
    return counts if rule.groups is None else _spread_groups(keys, counts, rule)


def seek_starts(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    """Each key, moved along its stream to the first place at which draw 0 deserves to stay.

    `draw_bags` keeps that draw in any case, so that no bag is empty. This runs on the host.
    """
    keys, waiting, n_tries = keys.copy(), np.arange(len(keys)), LEAST_TRIES
    while len(waiting):
        tries = keys[waiting, None] + np.arange(n_tries + 1, dtype=np.uint64) * STEP_64
        stays = _draw_units(tries.ravel(), 1, rule)[1]
        assert stays is not None
        stays = stays.reshape(tries.shape)
        is_found = stays.any(axis=1)
        keys[waiting] = tries[np.arange(len(tries)), np.where(is_found, stays.argmax(axis=1), -1)]
        waiting = waiting[~is_found]
        n_tries = max(min(4 * n_tries, BATCH_DRAWS // max(len(waiting), 1)), LEAST_TRIES)
    return keys


def draw_cells(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    """For each draw that stays, its tree's place in `keys` times `n_units`, plus its unit."""
    units, stays = _draw_units(keys, rule.n_draws, rule)
    starts = np.arange(len(keys))[:, None] * rule.n_units
    cells = (units if len(keys) == 1 else units + starts).ravel()
    if stays is None:
        return cells
    stays[:, 0] = True
    return cells.compress(stays.ravel())


def _draw_units(
    keys: np.ndarray, n_draws: int, rule: BagRule
) -> tuple[np.ndarray, np.ndarray | None]:
    """The unit of each tree's first draws and, if the rule has drops, whether each stays."""
    if rule.replace or rule.drops is not None:
        hashes = hash64(keys[:, None], np.arange(n_draws, dtype=np.uint64))
    if rule.replace:
        units = below(hashes, rule.n_units).view(np.int64)
    else:
        places = np.arange(n_draws, dtype=np.uint32)[:, None]
        units = draw_features(keys.astype(np.uint32), places, rule.n_units).T
    if rule.drops is None:
        return units, None
    bits, fine_steps = hashes.astype(np.uint16), DROP_STEPS // 256
    tickets = (bits & 255) * fine_steps + (bits >> 8 & fine_steps - 1)
    return units, tickets >= rule.drops.take(units)


def _spread_groups(keys: np.ndarray, group_counts: np.ndarray, rule: BagRule) -> np.ndarray:
    assert rule.groups is not None
    counts: np.ndarray = group_counts.take(rule.groups, axis=1)
    if rule.row_drops is not None:
        rates = (DROP_STEPS - rule.row_drops) * np.uint64(2**32 // DROP_STEPS)
        for key, bag in zip(keys, counts, strict=True):
            rows = np.flatnonzero(bag > 0)
            bag[rows] = _round_at_random(
                bag.take(rows) * rates.take(rows), key, rows + rule.n_draws
            )
    return counts


def thin_bags(
    keys: np.ndarray, counts: np.ndarray | None, labels: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    thinned = np.zeros((len(keys), len(labels)), np.uint8)
    for tree, bag in enumerate(np.ones_like(thinned) if counts is None else counts):
        rows = np.flatnonzero(bag > 0)
        means = bag.take(rows) * rates[tree].take(labels.take(rows))
        thinned[tree, rows] = _round_at_random(means, keys[tree], rows)
    return thinned


def extend_bags(
    keys: np.ndarray, counts: np.ndarray, labels: np.ndarray, parents: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    extended = np.pad(counts, ((0, 0), (0, parents.shape[1])))
    for tree, bag in enumerate(counts):
        rows = counts.shape[1] + np.flatnonzero(np.logical_and(*bag.take(parents)))
        extended[tree, rows] = _round_at_random(rates[tree].take(labels[rows]), keys[tree], rows)
    return extended


def _round_at_random(means: np.ndarray, key: np.uint64, rows: np.ndarray) -> np.ndarray:
    """From fixed point with 32 bits of fraction."""
    return np.asarray((means + (hash64(key, rows.view(np.uint64)) >> 32)) >> 32)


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


def weigh_votes(
    votes: np.ndarray, labels: np.ndarray, weights: np.ndarray, scale: float
) -> tuple[int, int]:
    whole = (weights * scale).astype(np.int64)
    wrong = int((whole * (votes != labels)).sum())
    return int(whole.sum()) - wrong, wrong


def reweigh_rows(
    votes: np.ndarray, labels: np.ndarray, weights: np.ndarray, factors: tuple[float, float]
) -> None:
    weights *= np.take(factors, votes != labels)
    np.maximum(weights, 1, out=weights)


def draw_by_weight(weights: np.ndarray, key: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    ends = weights.astype(np.uint64).cumsum()
    points = hash64(key, np.arange(len(ends), dtype=np.uint64)) % ends[-1]
    points.sort()  # a search in order stays in the cache
    draws = np.diff(points.searchsorted(ends), prepend=0)
    return (draws > 0).view(np.uint8)[None], np.maximum(draws, 1.0)
