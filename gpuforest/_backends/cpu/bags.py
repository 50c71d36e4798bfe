"""Draw the bags of a batch of trees."""

import numpy as np

from gpuforest._backends.constants import DROP_STEPS
from gpuforest._backends.cpu.random import below, draw_features, hash64
from gpuforest._backends.protocol import BagRule

BATCH_DRAWS = 2**14  # small bags are drawn together, to share the cost of NumPy's calls


def draw_bags(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    counts: np.ndarray = np.empty((len(keys), rule.n_units), np.uint8)
    size = max(BATCH_DRAWS // max(rule.n_draws, rule.n_units), 1)
    for first in range(0, len(keys), size):
        batch = counts[first : first + size]
        cells = _draw_cells(keys[first : first + size], rule)
        batch[:] = np.bincount(cells, minlength=batch.size).reshape(batch.shape)
    return counts if rule.groups is None else counts.take(rule.groups, axis=1)


def _draw_cells(keys: np.ndarray, rule: BagRule) -> np.ndarray:
    """For each draw, its tree's place in `keys` times `n_units`, plus its unit."""
    starts, survives = np.arange(len(keys))[:, None] * rule.n_units, None
    if rule.replace:
        draws = hash64(keys[:, None], np.arange(rule.n_draws, dtype=np.uint64))
        units = below(draws, rule.n_units).view(np.int64)
        if rule.drops is not None:
            survives = draws & (DROP_STEPS - 1) >= rule.drops[units]
            survives[:, 0] = True  # no bag is empty
    else:
        places = np.arange(rule.n_draws, dtype=np.uint32)[:, None]
        units = draw_features(keys.astype(np.uint32), places, rule.n_units).T
    cells = (units if len(keys) == 1 else units + starts).ravel()
    return cells if survives is None else cells.compress(survives.ravel())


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
