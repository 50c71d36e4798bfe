"""Whether a table fits in a process, and how workers keep room while they hold shards."""

import ctypes
import math
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import dask.array
from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import Client, as_completed
from distributed.system import MEMORY_LIMIT
from scipy.sparse import issparse

from gpuforest._ensemble.fitted import Model
from gpuforest._model.trees import Trees
from gpuforest.distributed._dealing import Rows
from gpuforest.distributed._gathering import is_dask_frame

COPIES = 2  # of a table while it is put together: its parts, and the whole
SHARD_SHARE = 0.05  # of a worker's memory, is a shard with room for growing its trees
WATCH_SECONDS = 1.0

# Dask moves results to disk once their sizes fill 60% of a worker. That would leave no room to
# grow trees, so rows and trees count several times, and go to disk sooner.
ROOM = 4
sizeof.register(Rows, lambda rows: ROOM * sum(map(sizeof, rows)))
sizeof.register(Trees, lambda trees: ROOM * trees.nbytes)
sizeof.register(Model, lambda model: sizeof(model.host_trees()))


def refuse_large_table(client: Client, X: Any) -> None:
    """ValueError if `X` cannot be gathered. One worker joins its partitions, and sends it here."""
    if not (is_dask_frame(X) or isinstance(X, dask.array.Array)):
        return
    room, owner = min((MEMORY_LIMIT, "this host"), (_worker_memory(client), "a worker"))
    if COPIES * (n_bytes := _estimate_bytes(client, X, room / COPIES)) > room:
        raise ValueError(
            f"X takes about {format_bytes(n_bytes)}, and gathering it takes twice that, but "
            f"{owner} has {format_bytes(int(room))}. {_advise_shards(n_bytes, room)}, so that each "
            "tree grows on a random part of the rows, and no process holds them all."
        )


def refuse_large_shards(client: Client, n_bytes: int, n_shards: int) -> None:
    if COPIES * n_bytes / n_shards > (room := _worker_memory(client)):
        raise ValueError(
            f"With n_shards={n_shards}, a shard takes {format_bytes(n_bytes // n_shards)}, and "
            f"joining it takes twice that, but a worker has {format_bytes(int(room))}. "
            f"{_advise_shards(n_bytes, room)}."
        )


@contextmanager
def waking_paused_workers(client: Client) -> Iterator[None]:
    """Dask pauses a worker that is nearly full, and glibc may keep what that worker then frees."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(WATCH_SECONDS):
            workers = _list_workers(client).items()
            if paused := [address for address, worker in workers if worker["status"] == "paused"]:
                client.run(return_freed_memory, workers=paused, on_error="ignore")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _list_workers(client: Client) -> dict[str, Any]:
    return dict(client.scheduler_info(n_workers=-1)["workers"])


def _worker_memory(client: Client) -> float:
    """The least limit of any worker, in bytes."""
    limits = (worker["memory_limit"] or math.inf for worker in _list_workers(client).values())
    return min(limits, default=math.inf)


def _advise_shards(n_bytes: int, room: float) -> str:
    return f"Pass n_shards={math.ceil(n_bytes / (SHARD_SHARE * room))} or more"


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
