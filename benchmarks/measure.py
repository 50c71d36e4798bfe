"""Time one library on one row, in this process or in a new one that can be stopped."""

import atexit
import ctypes
import gc
import math
import multiprocessing
import os
import platform
import re
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from benchmarks.jobs import OURS, Job, Setup, Trial
from benchmarks.results import NEEDS_GPU, NOT_INSTALLED, Measurement
from benchmarks.rows import Row

ENOUGH_SECONDS = 5.0  # no repeat starts once the calls have taken this long
BRIEF_SECONDS = 0.2  # quick calls are repeated for at least this long, up to
MOST_REPEATS = 100

Gauge = Callable[[], int]  # reads the most bytes that have been in use


def measure_row(row: Row, library: str, setup: Setup, repeats: int, budget: float) -> Measurement:
    """Peers get `budget` seconds. What does not finish is not measured."""
    if not setup.on_gpu and (row.kernel_cache or library == "cuml"):
        return Measurement(note=NEEDS_GPU)
    if find_spec(library) is None:
        return Measurement(note=NOT_INSTALLED)
    if library != OURS:
        theirs = replace(setup, device="cpu") if library in ("sklearn", "imblearn") else setup
        return measure_apart(row.job, library, theirs, repeats, budget)
    if row.kernel_cache:
        return _measure_first_call(row, setup)
    if setup.on_gpu:
        return measure_on_gpu(row.job, setup, repeats)
    return measure_apart(row.job, OURS, setup, repeats)


def measure_on_gpu(job: Job, setup: Setup, repeats: int) -> Measurement:
    import cupy

    trial = job.prepare(OURS, setup)
    *_, last = time_trial(trial, repeats, reset_pool_peak(), on_gpu=True)
    cupy.get_default_memory_pool().free_all_blocks()  # leaves the GPU to the peers' processes
    return last


def wait_for_gpu() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def time_trial(
    trial: Trial, repeats: int, peak: Gauge | None, on_gpu: bool
) -> Iterator[Measurement]:
    """Ever fuller measurements: after the first call, after its score, and after each repeat.

    A long first call on the CPU is not repeated. On a GPU it may have compiled kernels, so it is.
    """

    def call() -> tuple[float, object]:
        start = time.perf_counter()
        result = trial.run()
        if on_gpu:
            wait_for_gpu()
        return time.perf_counter() - start, result

    before = peak() if peak else 0
    first, result = call()
    found = Measurement(first, first, n_repeats=0, peak_bytes=peak() - before if peak else None)
    yield found
    if trial.score:
        found = replace(found, score=float(trial.score(result)))
        yield found
    del result
    runs: list[float] = []
    while sum(runs) + (0 if on_gpu else first) < ENOUGH_SECONDS and (
        len(runs) < repeats or (sum(runs) < BRIEF_SECONDS and len(runs) < MOST_REPEATS)
    ):
        runs.append(call()[0])
        median, spread = statistics.median(runs), max(runs) / min(runs)
        yield replace(found, seconds=median, n_repeats=len(runs), spread=spread)


def measure_apart(
    job: Job,
    library: str,
    setup: Setup,
    repeats: int,
    budget: float = math.inf,
    first_use: dict[str, str] | None = None,
) -> Measurement:
    """The fullest measurement that a new process reaches within `budget` seconds of its start.

    With `first_use`, which is added to the environment, nothing is rehearsed before the first call.
    """
    for data in job.inputs:
        setup.scaled(data).generate(setup.folder)
    # Each process is a copy of one that has only imported the jobs, which saves seconds a row.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sklearn.ensemble"])
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(sender, job, library, setup, repeats, first_use))
    worker.start()
    sender.close()
    found = Measurement(note=f"over {budget:g} s")
    try:
        receiver.recv()  # the imports are done
        deadline = time.monotonic() + budget
        while receiver.poll(None if budget == math.inf else max(deadline - time.monotonic(), 0)):
            found = receiver.recv()
    except EOFError:
        worker.join()
        if worker.exitcode:
            return Measurement(note="failed")
    finally:
        worker.kill()
        worker.join()
        receiver.close()
    return found


def _work(
    sender: Connection,
    job: Job,
    library: str,
    setup: Setup,
    repeats: int,
    first_use: dict[str, str] | None,
) -> None:
    os.environ.update(first_use or {})
    __import__(library)
    sender.send(None)
    if setup.on_gpu and library != OURS:
        import cupy

        cupy.cuda.runtime.setDevice(int(setup.device.removeprefix("cuda:")))
    if first_use is None:  # run on a few rows, so that what loads on first use counts as nothing
        with warnings.catch_warnings(action="ignore"):  # of too few trees
            job.prepare(library, replace(setup, small=True)).run()
    trial = job.prepare(library, setup)
    with (
        threadpool_limits(setup.n_jobs if setup.n_jobs > 0 else None),  # BLAS and OpenMP
        # This stands for a user's own process, in which a fit may start workers.
        patch.object(multiprocessing, "parent_process", lambda: None),
    ):
        peak = None if setup.on_gpu else reset_resident_peak()
        for found in time_trial(trial, repeats, peak, setup.on_gpu):
            sender.send(found)
    if multiprocessing.active_children():
        get_reusable_executor(reuse=True).terminate()  # or the exit would wait while they idle
        atexit._run_exitfuncs()  # a child skips these, and joblib's remove its folders


def _measure_first_call(row: Row, setup: Setup) -> Measurement:
    """What importing CuPy, starting CUDA and compiling or loading kernels add to a first call."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {}
        if row.kernel_cache == "cold":
            environment = {"CUPY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        else:
            measure_on_gpu(row.job, setup, 1)  # fills the cache on disk
        found = measure_apart(row.job, OURS, setup, 1, first_use=environment)
    if found.first_seconds is None or found.seconds is None:
        return found
    return replace(found, seconds=found.first_seconds - found.seconds)


def reset_pool_peak() -> Gauge:
    """Of CuPy's pool, which keeps every block that it has lent."""
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    return pool.total_bytes


def reset_resident_peak() -> Gauge | None:
    """Of the resident memory of this process and its workers. Only Linux with glibc can tell."""

    def peak() -> int:
        processes = ["self", *(child.pid for child in multiprocessing.active_children())]
        statuses = "".join(Path(f"/proc/{process}/status").read_text() for process in processes)
        return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses)))

    if platform.libc_ver()[0] != "glibc":
        return None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse, unseen, what its set-up has freed
    Path("/proc/self/clear_refs").write_text("5")  # lowers the peak to the present size
    return peak
