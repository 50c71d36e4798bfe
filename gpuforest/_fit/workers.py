"""Grow batches of trees side by side, on threads or in processes.

Worker processes import this module, so it must not import scikit-learn.
"""

import multiprocessing
import pickle
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._core.malloc import reuse_freed_memory
from gpuforest._core.settings import GrowthSettings
from gpuforest._core.threads import map_threads
from gpuforest._model.trees import Columns, Trees

# The CPU's grower holds the interpreter's lock for 30 to 45% of its time, so further threads would
# only wait, with smaller batches.
MOST_THREADS = 2
# Less work takes about as long as processes take to start, and is slower on threads.
SHARED_WORK = 16 * 10**7
# From here on two processes beat two threads, and their memory is a small part.
LONG_WORK = 10 * SHARED_WORK
_FULL_DEPTH = 16  # about as many splits as a row passes in a tree without a limit
_ROW_WORK = 5  # a row costs as much as this many of its candidates
_CHANNELS_PER_WORK = 8  # of several outputs cost as much as all the rest
_FILE_ERROR = re.compile(r"^(OS|Permission|FileNotFound|NotADirectory)Error: .*", re.MULTILINE)


class Workers(NamedTuple):
    number: int
    are_processes: bool


@dataclass(frozen=True, eq=False)
class Job:
    """What every batch of a fit shares."""

    backend: Backend
    data: TrainingSet
    settings: GrowthSettings
    columns: Columns

    def __call__(self, plans: TreePlans) -> Trees:
        trees = self.backend.grow_trees(self.data, self.settings, plans)
        return replace(trees, columns=replace(self.columns, level_ranks=plans.level_ranks))

    def choose_workers(self, n_trees: int) -> Workers:
        settings, n_rows = self.settings, len(self.data.table.codes)
        row_work = settings.n_candidates * settings.n_terms + _ROW_WORK
        row_work *= 1 + len(settings.channels) // _CHANNELS_PER_WORK
        work = n_trees * n_rows * min(settings.max_depth, _FULL_DEPTH) * row_work
        number = min(self.backend.n_threads, n_trees) if work >= SHARED_WORK else 1
        if number > (1 if work >= LONG_WORK else MOST_THREADS) and _may_start_processes():
            return Workers(number, are_processes=True)
        return Workers(min(number, MOST_THREADS), are_processes=False)

    def map(self, batches: Iterable[TreePlans], workers: Workers) -> Iterator[Trees]:
        """The batches' trees, in order."""
        if workers.are_processes:
            return self._map_processes(batches, workers.number)
        return map_threads(self, batches, workers.number)

    def _map_processes(self, batches: Iterable[TreePlans], n_processes: int) -> Iterator[Trees]:
        # joblib keeps each large array in a file to the end, which suits the table but not bags.
        calls = (delayed(self._call_pickled)(pickle.dumps(plans)) for plans in batches)
        try:
            yield from Parallel(n_processes, return_as="generator", batch_size=1)(calls)
        except pickle.PicklingError as error:  # joblib keeps only the text of the real error
            cause = _FILE_ERROR.search(str(error.__cause__))
            if cause is None:
                raise
            raise OSError(
                "The temporary folder, where worker processes share the coded table, is full or "
                f"cannot be written ({cause[0]}). Free some space in /dev/shm or TMPDIR, name "
                "another folder in JOBLIB_TEMP_FOLDER, or fit with n_jobs=1."
            ) from error

    def _call_pickled(self, plans: bytes) -> Trees:
        reuse_freed_memory()
        return self(pickle.loads(plans))


def _may_start_processes() -> bool:
    """Not for a caller that is a worker itself, or that has told joblib to do without."""
    return (
        threading.current_thread() is threading.main_thread()
        and multiprocessing.parent_process() is None
        and isinstance(get_active_backend()[0], LokyBackend)
    )
