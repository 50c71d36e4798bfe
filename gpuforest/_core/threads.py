"""Worker threads that stop when their caller does.

Ctrl-C reaches only the main thread, and Python cannot end another from outside. So a long job
calls `stop_if_abandoned` between its steps.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from joblib import cpu_count, effective_n_jobs

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_JOBS_PER_THREAD = 2  # handed out at once, so that one slow job leaves no thread idle
_WAIT_SECONDS = 0.05
_worker = threading.local()


def count_threads(n_jobs: int | None) -> int:
    """As in scikit-learn. joblib's own count is of processes, which a daemon may not start."""
    if n_jobs is None:
        return effective_n_jobs(None)  # 1, unless `parallel_config` sets another
    return int(n_jobs) if n_jobs > 0 else max(cpu_count() + 1 + int(n_jobs), 1)


def map_threads(
    job: Callable[[_Item], _Result], items: Iterable[_Item], n_threads: int
) -> Iterator[_Result]:
    """`map` on threads. Once it raises or is closed, none of them is left running."""
    if n_threads == 1:
        yield from map(job, items)
        return
    abandoned = threading.Event()
    threads: list[threading.Thread] = []  # the pool forgets one that Ctrl-C meets as it starts

    def enlist() -> None:
        _worker.abandoned = abandoned
        threads.append(threading.current_thread())

    pool = ThreadPoolExecutor(n_threads, "gpuforest", enlist)
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(job, item))
            if len(pending) == _JOBS_PER_THREAD * n_threads:
                yield _wait_for(pending.popleft())
        while pending:
            yield _wait_for(pending.popleft())
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        for thread in threads:
            thread.join()


def _wait_for(future: Future[_Result]) -> _Result:
    """Wait in short spells: Ctrl-C does not end a wait that begins just after it."""
    while not future.done():
        wait([future], _WAIT_SECONDS)
    return future.result()


def stop_if_abandoned() -> None:
    """End this job if it runs under a `map_threads` whose results nobody waits for."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError
