"""Grow planned batches side by side, on threads or in processes.

Worker processes import this module, so it must not import scikit-learn.
"""

import multiprocessing
import pickle
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from joblib import Parallel, delayed
from joblib.parallel import LokyBackend, get_active_backend

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._backends.threads import map_threads
from gpuforest._trees.nodes import Columns, Trees
from gpuforest._trees.settings import GrowthSettings

# The CPU's grower holds the interpreter's lock for about 40% of its time, so further threads would
# only wait, with smaller batches.
MOST_THREADS = 2
# Less work takes about as long as processes take to start, and is slower on threads.
SHARED_WORK = 16 * 10**7
_FULL_DEPTH = 16  # about as many levels as a row passes in a tree without a limit
_ROW_WORK = 5  # a row costs as much as this many of its candidates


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

    def count_workers(self, n_trees: int) -> int:
        """More than `MOST_THREADS` are processes."""
        settings, n_rows = self.settings, len(self.data.table.codes)
        row_work = settings.n_draws * settings.n_terms + _ROW_WORK
        if n_trees * n_rows * min(settings.max_depth, _FULL_DEPTH) * row_work < SHARED_WORK:
            return 1
        n_workers = min(self.backend.n_threads, n_trees)
        return n_workers if _may_start_processes() else min(n_workers, MOST_THREADS)

    def map(self, batches: Iterable[TreePlans], n_workers: int) -> Iterator[Trees]:
        """The batches' trees, in order."""
        if n_workers <= MOST_THREADS:
            return map_threads(self, batches, n_workers)
        # joblib keeps each large array in a file to the end, which suits the table but not bags.
        calls = (delayed(self._call_pickled)(pickle.dumps(plans)) for plans in batches)
        return Parallel(n_workers, return_as="generator", batch_size=1)(calls)

    def _call_pickled(self, plans: bytes) -> Trees:
        return self(pickle.loads(plans))


def _may_start_processes() -> bool:
    """Not for a caller that is a worker itself, or that has told joblib to do without."""
    return (
        threading.current_thread() is threading.main_thread()
        and multiprocessing.parent_process() is None
        and isinstance(get_active_backend()[0], LokyBackend)
    )
