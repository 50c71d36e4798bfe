"""Each tree's rows and their weights."""

import numpy as np

from gpuforest._backends.cpu.random import below, hash64

_WEIGHT_BITS = 32


def draw_bag(tree_key: np.uint64, n_rows: int) -> np.ndarray:
    """How often each row comes up in `n_rows` draws."""
    draws = hash64(tree_key, np.arange(n_rows, dtype=np.uint64))
    return np.bincount(below(draws, n_rows).view(np.int64), minlength=n_rows)


def list_rows(
    y: np.ndarray, tree_keys: np.ndarray, bootstrap: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The trees' row lists, end to end, and the length of each.

    An entry packs a row and its weight. Each list is in order of target and partitions are stable,
    so a node's ends hold its least and greatest target, and each of its classes is one run.
    """
    rows = np.argsort(y, kind="stable")
    lists = []
    for key in tree_keys:
        weights = draw_bag(key, len(y))[rows] if bootstrap else np.ones_like(rows)
        lists.append((rows << _WEIGHT_BITS | weights).compress(weights > 0))
    return np.concatenate(lists), np.array([len(entries) for entries in lists])


def rows_of(entries: np.ndarray) -> np.ndarray:
    return entries >> _WEIGHT_BITS


def weights_of(entries: np.ndarray) -> np.ndarray:
    return entries & (2**_WEIGHT_BITS - 1)
