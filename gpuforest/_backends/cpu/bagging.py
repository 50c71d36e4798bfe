"""Draw the bags of a batch of trees."""

import numpy as np

from gpuforest._backends.protocol import BagRule
from gpuforest._core.constants import DROP_STEPS
from gpuforest._core.random import _STEP_64, below, draw_features, hash64

BATCH_DRAWS = 2**14  # small bags are drawn together, to share the cost of NumPy's calls
LEAST_TRIES = 16  # of each tree's keys at a time, in the search for a start


def draw_bags(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    counts: np.ndarray = np.empty((len(keys), rule.n_units), np.uint8)
    size = max(BATCH_DRAWS // max(rule.n_draws, rule.n_units), 1)
    for first in range(0, len(keys), size):
        batch = counts[first : first + size]
        cells = _draw_cells(keys[first : first + size], rule)
        batch[:] = np.bincount(cells, minlength=batch.size).reshape(batch.shape)
    return counts if rule.groups is None else _spread_groups(keys, counts, rule)


def seek_starts(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    """Each key, moved along its stream to the first place at which draw 0 deserves to stay.

    `draw_bags` keeps that draw in any case, so that no bag is empty. This runs on the host.
    """
    keys, waiting, n_tries = keys.copy(), np.arange(len(keys)), LEAST_TRIES
    while len(waiting):
        tries = keys[waiting, None] + np.arange(n_tries + 1, dtype=np.uint64) * _STEP_64
        stays = _draw_units(tries.ravel(), 1, rule)[1]
        assert stays is not None
        stays = stays.reshape(tries.shape)
        is_found = stays.any(axis=1)
        keys[waiting] = tries[np.arange(len(tries)), np.where(is_found, stays.argmax(axis=1), -1)]
        waiting = waiting[~is_found]
        n_tries = max(min(4 * n_tries, BATCH_DRAWS // max(len(waiting), 1)), LEAST_TRIES)
    return keys


def _draw_cells(keys: np.ndarray, rule: BagRule) -> np.ndarray:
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
