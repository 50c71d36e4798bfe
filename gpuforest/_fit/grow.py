"""Grow a forest batch by batch, on any back end."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from gpuforest._backends.protocol import Backend, TreePlans
from gpuforest._core.random import hash64, mix64
from gpuforest._core.settings import GrowthSettings
from gpuforest._fit.dataset import Dataset
from gpuforest._fit.tree_inputs import FitSettings, TreeInputs
from gpuforest._fit.workers import Job
from gpuforest._model.trees import Trees, join_trees


def tree_keys(seed: int, n_trees: int, first: int = 0) -> np.ndarray:
    """Each tree's uint64 key. A key does not depend on the number of trees."""
    numbers = np.arange(first, first + n_trees, dtype=np.uint64)
    return hash64(mix64(np.array([seed], np.uint64)), numbers)


def grow_forest(
    backend: Backend,
    data: Dataset,
    settings: FitSettings,
    keys: np.ndarray,
    on_batch: Callable[[int], object],
) -> Trees:
    """One tree for each key: on the back end's device if it has room, else on the host.

    `on_batch` is told how many trees each finished batch holds. A GPU that runs out of memory
    gives up its finished trees, and goes on with smaller batches.
    """
    grower = _Grower(backend, TreeInputs(backend, data, settings), settings.growth)
    finished = _Finished(backend)
    while finished.n_trees < len(keys):
        first_on_bare_device = finished.n_trees if finished.on_host else None
        try:
            grower.grow(keys[finished.n_trees :], finished, on_batch)
            break
        except MemoryError:  # `trees_per_batch` is an estimate
            had_all_memory = finished.n_trees == first_on_bare_device
            if backend.name == "cpu" or (grower.latest_size == 1 and had_all_memory):
                raise
        # Past the handler, the traceback no longer holds the failed batch's arrays.
        finished.move_to_host()
        grower.most_trees = max(grower.latest_size // 2, 1)
    return finished.join()


class _Grower:
    """Grows batches of at most `most_trees`."""

    def __init__(self, backend: Backend, inputs: TreeInputs, growth: GrowthSettings) -> None:
        self._inputs = inputs
        self._job = Job(backend, inputs.data, growth, inputs.columns)
        self.most_trees = sys.maxsize
        self.latest_size = 1

    def grow(
        self, keys: np.ndarray, finished: "_Finished", on_batch: Callable[[int], object]
    ) -> None:
        workers = self._job.choose_workers(len(keys))
        batches = map(self._prepare, _split_keys(keys, self._largest_batch, workers.number))
        for part in self._job.map(batches, workers):
            finished.add(part)
            on_batch(len(part))

    def _largest_batch(self) -> int:
        job = self._job
        return min(job.backend.trees_per_batch(job.data, job.settings), self.most_trees)

    def _prepare(self, keys: np.ndarray) -> TreePlans:
        self.latest_size = len(keys)
        return self._inputs.of_batch(keys)


class _Finished:
    """The trees grown so far: on the device while it has room, and from then on on the host."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._parts: list[Trees] = []
        self._n_bytes = self.n_trees = 0
        self.on_host = False

    def add(self, part: Trees) -> None:
        self._n_bytes += part.nbytes
        if not self.on_host and not self._backend.has_room_for(self._n_bytes):
            self.move_to_host()
        self._parts.append(part.moved(self._backend.to_host) if self.on_host else part)
        self.n_trees += len(part)

    def move_to_host(self) -> None:
        self._parts = [part.moved(self._backend.to_host) for part in self._parts]
        self.on_host = True

    def join(self) -> Trees:
        """All of them, once the device has finished, so that a failure is the fit's own."""
        if not self.on_host:
            with suppress(MemoryError):
                trees = join_trees(self._parts, self._backend.concatenate)
                self._backend.synchronize()
                return trees
            self.move_to_host()
        return join_trees(self._parts, np.concatenate)


def _split_keys(
    keys: np.ndarray, largest_batch: Callable[[], int], n_workers: int
) -> Iterator[np.ndarray]:
    """Even batches, as many for each worker. Free memory changes, so it is asked each time."""
    n_done = 0
    while len(keys):
        n_left = math.ceil(len(keys) / largest_batch())
        n_left += -(n_done + n_left) % n_workers
        size = math.ceil(len(keys) / n_left)
        yield keys[:size]
        keys, n_done = keys[size:], n_done + 1
