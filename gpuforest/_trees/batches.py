"""Grow a forest batch by batch, on any back end."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed

from gpuforest._backends.cpu.random import hash64, mix64
from gpuforest._backends.protocol import Backend
from gpuforest._trees.nodes import Array, Trees, join_trees
from gpuforest._trees.plans import Planner, Recipe


def tree_keys(seed: int, n_trees: int) -> np.ndarray:
    """Each tree's uint64 key. A key does not depend on the number of trees."""
    return hash64(mix64(np.array([seed], np.uint64)), np.arange(n_trees, dtype=np.uint64))


def grow_forest(
    backend: Backend,
    table: Array,
    y: np.ndarray,
    recipe: Recipe,
    keys: np.ndarray,
    on_batch: Callable[[int], object],
) -> Trees:
    """One tree for each key: on the back end's device if it has room, else on the host.

    `table` is uncoded and `y` is on the host. Both hold only the rows that the recipe keeps.
    `on_batch` is told how many trees each finished batch holds.
    """
    planner = Planner(backend, table, y, recipe)
    data, settings = planner.data, recipe.settings

    def grow_batch(batch: np.ndarray) -> Trees:
        plans = planner.plan(batch)
        columns = replace(planner.columns, level_ranks=plans.level_ranks)
        return replace(backend.grow_trees(data, settings, plans), columns=columns)

    n_threads = min(backend.n_threads, len(keys))
    batches = _split_keys(keys, lambda: backend.trees_per_batch(data, settings), n_threads)
    grown = Parallel(n_threads, require="sharedmem", return_as="generator", batch_size=1)(
        map(delayed(grow_batch), batches)
    )
    parts: list[Trees] = []
    n_bytes, on_host = 0, False
    for part in grown:
        n_bytes += part.nbytes
        if not on_host and not backend.has_room_for(n_bytes):
            on_host = True
            parts = [earlier.moved(backend.to_host) for earlier in parts]
        parts.append(part.moved(backend.to_host) if on_host else part)
        on_batch(len(part))
    return join_trees(parts, np.concatenate if on_host else backend.concatenate)


def _split_keys(
    keys: np.ndarray, largest_batch: Callable[[], int], n_threads: int
) -> Iterator[np.ndarray]:
    """Even batches, as many for each thread. Free memory changes, so it is asked each time."""
    n_done = 0
    while len(keys):
        n_left = math.ceil(len(keys) / largest_batch())
        n_left += -(n_done + n_left) % n_threads
        size = math.ceil(len(keys) / n_left)
        yield keys[:size]
        keys, n_done = keys[size:], n_done + 1
