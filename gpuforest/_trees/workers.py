"""Grow planned batches side by side, on threads or in processes.

Worker processes import this module, so it must not import scikit-learn.
"""

import multiprocessing
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from joblib import Parallel, delayed

from gpuforest._backends.protocol import Backend, TrainingSet, TreePlans
from gpuforest._backends.threads import map_threads
from gpuforest._trees.nodes import Columns, Trees
from gpuforest._trees.settings import GrowthSettings

# The CPU's grower holds the interpreter's lock for about 40% of its time, so further threads would
# only wait, with smaller batches.
MOST_THREADS = 2
SHARED_WORK = 10**7  # less takes about as long as processes take to start, and is slower on threads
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
        """More than `MOST_THREADS` are processes, which a caller that is a worker does not get."""
        n_reads = self.settings.n_draws * self.settings.n_terms
        if n_trees * len(self.data.table.codes) * (n_reads + _ROW_WORK) < SHARED_WORK:
            return 1
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and multiprocessing.parent_process() is None:
            return min(self.backend.n_threads, n_trees)
        return min(self.backend.n_threads, n_trees, MOST_THREADS)

    def map(self, batches: Iterable[TreePlans], n_workers: int) -> Iterator[Trees]:
        """The batches' trees, in order."""
        if n_workers <= MOST_THREADS:
            return map_threads(self, batches, n_workers)
        pool = Parallel(n_workers, "loky", return_as="generator", batch_size=1)
        return pool(map(delayed(self), batches))
