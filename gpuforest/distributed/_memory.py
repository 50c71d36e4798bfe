"""Whether a table fits in a process, and how workers keep room while they hold shards."""

import ctypes
import math
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import dask.array
from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import Client, KilledWorker, as_completed
from distributed.system import MEMORY_LIMIT
from scipy.sparse import issparse

from gpuforest._ensemble.fitted import Model
from gpuforest._model.trees import Trees
from gpuforest.distributed._dealing import Rows
from gpuforest.distributed._gathering import is_dask_frame

COPIES = 2  # of a table while it is put together: its parts, and the whole
SHARD_SHARE = 0.05  # of a worker's memory, is a shard with room for growing its trees
PROCESS_BYTES = 200 * 2**20  # that an idle worker takes, with the libraries that it has imported
ROW_BYTES = 24  # beside its cells: its target, and a share of what a growing tree keeps of it
WATCH_SECONDS = 1.0
STALL_SECONDS = 30.0

# Dask moves results to disk once their sizes fill 60% of a worker. That would leave no room to
# grow trees, so rows and trees count several times, and go to disk sooner. Dask also refuses
# a task whose inputs, so counted, pass a worker's limit.
ROOM = 4
sizeof.register(Rows, lambda rows: ROOM * sum(map(sizeof, rows)))
sizeof.register(Trees, lambda trees: ROOM * trees.nbytes)
sizeof.register(Model, lambda model: sizeof(model.host_trees()))


def refuse_large_table(client: Client, X: Any) -> None:
    """ValueError if `X` cannot be gathered. One worker joins its partitions, and sends it here."""
    if not (is_dask_frame(X) or isinstance(X, dask.array.Array)):
        return
    limit, owner = min((MEMORY_LIMIT, "this host"), (_worker_memory(client), "a worker"))
    if COPIES * (n_bytes := _estimate_bytes(client, X, _room(limit) / COPIES)) > _room(limit):
        raise ValueError(
            f"X takes about {format_bytes(n_bytes)}, and gathering it takes twice that, but "
            f"{owner} has {_describe_room(limit)}. {_advise_shards(client, n_bytes, limit)}, so "
            "that each tree grows on a random part of the rows, and no process holds them all."
        )


def refuse_large_shards(client: Client, n_bytes: int, n_rows: int, n_shards: int) -> None:
    n_bytes, workers = n_bytes + ROW_BYTES * n_rows, _list_workers(client).values()
    for worker in workers:
        n_at_once = min(worker["nthreads"], math.ceil(n_shards / len(workers)))
        needed = max(ROOM, COPIES * n_at_once) * n_bytes // n_shards
        if needed > _room(limit := worker["memory_limit"] or math.inf):
            shards = "a shard" if n_at_once == 1 else f"{n_at_once} shards at once"
            raise ValueError(
                f"With n_shards={n_shards}, growing trees on {shards} takes about "
                f"{format_bytes(needed)}, but a worker has {_describe_room(limit)}. "
                f"{_advise_shards(client, n_bytes, _worker_memory(client))}."
            )


def refuse_large_forest(client: Client, n_bytes: int) -> None:
    """To score rows out of bag, every worker joins all the trees."""
    if ROOM * n_bytes > (limit := _worker_memory(client)):
        raise ValueError(
            f"The forest will take about {format_bytes(n_bytes)}, and oob_score needs {ROOM} times "
            f"that on each worker, but one has {format_bytes(int(limit))}. Set oob_score=False, or "
            "make the forest smaller with more shards or a greater min_samples_leaf."
        )


@contextmanager
def watching_memory(client: Client, futures: list[Any], advice: str) -> Iterator[None]:
    """While `futures` run, a worker's lack of memory is a MemoryError that gives this advice.

    Dask pauses a worker that is nearly full, and waits for it for ever. glibc may keep what that
    worker has freed, so it is asked to return that. If all then stands still, the futures end.
    """
    is_over, is_stalled = threading.Event(), threading.Event()

    def watch() -> None:
        last_counts, since = None, time.monotonic()
        while not is_over.wait(WATCH_SECONDS):
            workers = _list_workers(client)
            if paused := [name for name, worker in workers.items() if worker["status"] == "paused"]:
                client.run(return_freed_memory, workers=paused, on_error="ignore")
            counts = [worker["metrics"]["task_counts"] for worker in workers.values()]
            is_busy = any(own.get(state) for own in counts for state in ("executing", "flight"))
            if not paused or is_busy or counts != last_counts:
                last_counts, since = counts, time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS and not all(f.done() for f in futures):
                is_stalled.set()
                for future in futures:
                    future.release()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KilledWorker as error:
        problem = "Workers died again and again on one task, most likely for lack of memory."
        raise MemoryError(f"{problem} {advice}") from error
    except MemoryError as error:
        if "worth of input dependencies" not in str(error):  # Dask's refusal, in sizes times ROOM
            raise
        raise MemoryError(f"A worker has too little memory for a task. {advice}") from None
    finally:
        is_over.set()
        if is_stalled.is_set():
            problem = "Dask paused a worker that is nearly full, and the fit stood still."
            raise MemoryError(f"{problem} {advice}") from None


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _list_workers(client: Client) -> dict[str, Any]:
    return dict(client.scheduler_info(n_workers=-1)["workers"])


def _worker_memory(client: Client) -> float:
    """The least limit of any worker, in bytes."""
    limits = (worker["memory_limit"] or math.inf for worker in _list_workers(client).values())
    return min(limits, default=math.inf)


def _room(limit: float) -> float:
    """Dask pauses a worker with less than a fifth of its memory free."""
    return max(limit - PROCESS_BYTES, limit / 5)


def _describe_room(limit: float) -> str:
    return f"room for {format_bytes(int(_room(limit)))} of its {format_bytes(int(limit))}"


def _advise_shards(client: Client, n_bytes: int, limit: float) -> str:
    n_threads = max((worker["nthreads"] for worker in _list_workers(client).values()), default=1)
    share = SHARD_SHARE / max(COPIES * n_threads / ROOM, 1)
    return f"Pass n_shards={math.ceil(n_bytes / (share * limit))} or more"


def _estimate_bytes(client: Client, X: Any, enough: float) -> int:
    """From all partitions, unless the first ones to be measured already hold `enough`."""
    is_dense = not is_dask_frame(X) and not issparse(X._meta)
    if is_dense and X.dtype != object and not math.isnan(X.nbytes):
        return int(X.nbytes)
    parts = X.to_delayed() if is_dask_frame(X) else X.to_delayed().ravel()
    futures, sizes = client.compute(list(map(dask.delayed(sizeof, name="sizeof"), parts))), []
    try:
        for future in as_completed(futures, loop=client.loop):
            sizes.append(future.result())
            if sum(sizes) > enough:
                break
    finally:
        for future in futures:
            future.release()
    return int(sum(sizes) * len(futures) // len(sizes))
