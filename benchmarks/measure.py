"""Time one library on one row, in this process or in a new one that can be stopped."""

import math
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.jobs import OURS, Fit, Job, Setup, Smote, Trial
from benchmarks.rows import Row

ENOUGH_SECONDS = 10.0  # no further repeat starts after this much time
BRIEF_SECONDS = 0.2  # quick calls are repeated for at least this long, up to
MOST_REPEATS = 100


@dataclass(frozen=True)
class Measurement:
    seconds: float | None = None  # the median of `runs`, or the first call's time if there are none
    first_seconds: float | None = None  # the warm-up
    runs: list[float] = field(default_factory=list)
    score: float | None = None
    peak_bytes: int | None = None  # above the input: CuPy's pool on a GPU, resident on the CPU
    note: str = ""  # why it was not measured


def measure_row(row: Row, library: str, setup: Setup, repeats: int, budget: float) -> Measurement:
    """Peers get `budget` seconds. What does not finish is not measured."""
    if not setup.on_gpu and (row.kernel_cache or library == "cuml"):
        return Measurement(note="needs a GPU")
    if find_spec(library) is None:
        return Measurement(note="not installed")
    if library != OURS:
        return measure_apart(row.job, library, setup, repeats, budget)
    if row.kernel_cache:
        return _measure_first_call(row, setup)
    if setup.on_gpu:
        return measure_on_gpu(row.job, setup, repeats)
    return measure_apart(row.job, OURS, setup, repeats)  # a new process shows the true peak memory


def measure_on_gpu(job: Job, setup: Setup, repeats: int) -> Measurement:
    import cupy

    trial = job.prepare(OURS, setup)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    *_, last = time_trial(trial, repeats, wait_for_gpu, lambda: pool.total_bytes() - before)
    pool.free_all_blocks()  # leaves the GPU to the peers' processes
    return last


def wait_for_gpu() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def time_trial(
    trial: Trial, repeats: int, wait: Callable[[], None], peak_bytes: Callable[[], int | None]
) -> Iterator[Measurement]:
    """Ever fuller measurements: after the warm-up, after its score, and after each repeat."""

    def call() -> tuple[float, Any]:
        start = time.perf_counter()
        result = trial.run()
        wait()
        return time.perf_counter() - start, result

    first, result = call()
    found = Measurement(seconds=first, first_seconds=first, peak_bytes=peak_bytes())
    yield found
    if trial.score:
        found = replace(found, score=float(trial.score(result)))
        yield found
    del result
    runs: list[float] = []
    while sum(runs) < ENOUGH_SECONDS and (
        len(runs) < repeats or (sum(runs) < BRIEF_SECONDS and len(runs) < MOST_REPEATS)
    ):
        runs = [*runs, call()[0]]
        yield replace(found, seconds=statistics.median(runs), runs=runs)


def measure_apart(
    job: Job,
    library: str,
    setup: Setup,
    repeats: int,
    budget: float = math.inf,
    environment: dict[str, str] | None = None,
) -> Measurement:
    """The fullest measurement that a new process reaches within `budget` seconds of its start."""
    for data in job.inputs:
        setup.scaled(data).generate(setup.folder)
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(sender, job, library, setup, repeats, environment))
    worker.start()
    sender.close()
    found = Measurement(note=f"over {budget:g} s")
    try:
        receiver.recv()  # the imports are done
        deadline = time.monotonic() + budget
        while receiver.poll(None if budget == math.inf else max(deadline - time.monotonic(), 0)):
            found = receiver.recv()
            scored = found.score is not None
            if scored and time.monotonic() + (found.seconds or 0) > deadline:
                break  # another call would not finish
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
    environment: dict[str, str] | None,
) -> None:
    os.environ.update(environment or {})
    __import__(library)
    sender.send(None)
    on_gpu = setup.on_gpu and library not in ("sklearn", "imblearn")
    trial = job.prepare(library, setup if on_gpu else replace(setup, device="cpu"))
    before = _resident_bytes("VmRSS")

    def peak_bytes() -> int | None:
        peak = _resident_bytes("VmHWM")
        fresh = isinstance(job, Fit | Smote)  # others' set-up has already raised the peak
        return peak - before if peak and before and fresh and not on_gpu else None

    for found in time_trial(trial, repeats, wait_for_gpu if on_gpu else lambda: None, peak_bytes):
        sender.send(found)


def _resident_bytes(key: str) -> int | None:
    status = Path("/proc/self/status")
    found = re.search(rf"{key}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None


def _measure_first_call(row: Row, setup: Setup) -> Measurement:
    """What importing CuPy, starting CUDA and compiling or loading kernels add to a first call."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {}
        if row.kernel_cache == "cold":
            environment = {"CUPY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        else:
            measure_on_gpu(row.job, setup, 1)  # fills the cache on disk
        found = measure_apart(row.job, OURS, setup, 1, environment=environment)
    if found.first_seconds is None or found.seconds is None:
        return found
    return replace(found, seconds=found.first_seconds - found.seconds)
