"""Time the host's own share of a GPU operation, without a GPU.

    python -m tools.host_time ['fit*'] [--rows 10000] [--trees 10] [--profile]

The emulator runs the operation once and counts its work. It is then timed on a runtime that does
nothing but repeat those downloads, so the time leaves out CuPy, the driver and the GPU.
"""

import argparse
import cProfile
import pstats
import time
import timeit
import warnings
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from unittest.mock import patch

import numpy as np

from gpuforest._backends import device
from gpuforest._backends.cuda.runtime import Runtime
from tests.emulator import DeviceArray, EmulatedRuntime
from tests.emulator.operations import FITS, OPERATIONS, Size

H100 = {"n_multiprocessors": 132, "max_shared_bytes": 227 << 10, "total_bytes": 80 << 30}


class Recorder(EmulatedRuntime):
    def __init__(self, **limits):
        super().__init__(cpu_seconds=600, **limits)
        self.downloads = []

    def download(self, array, out=None):
        result = super().download(array, out)
        self.downloads.append(result.copy())
        return result


class IdleRuntime(Runtime):
    """Its arrays hold nothing, and each download is the next of `downloads`."""

    name = "cuda:0"
    n_multiprocessors, max_shared_bytes = H100["n_multiprocessors"], H100["max_shared_bytes"]

    def __init__(self):
        super().__init__()
        self.downloads = iter(())
        self._untouched = np.empty(1 << 31, np.uint8)

    def activate(self):
        return nullcontext()

    def free_bytes(self):
        return H100["total_bytes"]

    def synchronize(self):
        pass

    def empty(self, shape, dtype):
        return DeviceArray(np.ndarray(shape, dtype, self._untouched), self)

    zeros = empty

    def upload(self, array):
        return self.empty(array.shape, array.dtype)

    def download(self, array, out=None):
        recorded = next(self.downloads)
        if (recorded.shape, recorded.dtype) != (array.shape, array.dtype):
            raise RuntimeError(f"The replay has left the recording, at a download of {array}.")
        out = np.empty_like(recorded) if out is None else out
        out[...] = recorded
        return out

    def adopt(self, array):
        return array

    def astype(self, array, dtype):
        return self.empty(array.shape, dtype)

    def concatenate(self, arrays):
        return self.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)

    def take(self, array, indices):
        return self.empty((*indices.shape, *array.shape[1:]), array.dtype)

    def cumsum(self, array):
        return self.empty(array.shape, array.dtype)

    def sort(self, array):
        pass

    def address(self, array):
        return 0

    def compile(self, source):
        return dict.fromkeys(source.kernels, lambda *launch: None)


def opening(runtime):
    return patch.object(device, "open_runtime", lambda index: runtime)


def least_seconds(prepare, repeats, profile):
    """Of the calls that `prepare` returns."""
    seconds = min(
        timeit.timeit(prepare(), timer=time.process_time, number=1) for _ in range(repeats)
    )
    if profile:
        profiler = cProfile.Profile()
        for _ in range(repeats):
            profiler.runcall(prepare())
        pstats.Stats(profiler).strip_dirs().sort_stats("cumtime").print_stats(40)
    return seconds


def replay(name, size, repeats, profile=False):
    """An operation's time on the host, and its costs."""
    with opening(recorder := Recorder(**H100)):
        run = OPERATIONS[name](size)
        recorder.reset_counters()
        run()

    def prepare():
        idle.downloads = iter(recorder.downloads)
        return OPERATIONS[name](size)

    with opening(idle := IdleRuntime()):
        return least_seconds(prepare, repeats, profile), recorder.costs()


def time_until_first_wait(name, size, repeats, profile=False):
    """A fit's time on the host before it needs a result. No emulator runs, so any size will do."""
    run = FITS[name](size)

    def start():
        with suppress(StopIteration):
            run()

    with opening(IdleRuntime()):
        return least_seconds(lambda: start, repeats, profile), {}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="*", help=f"of {', '.join(OPERATIONS)}")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--until-first-wait", action="store_true", help="for fits of any size")
    options = parser.parse_args(arguments)
    measure, known = (
        (time_until_first_wait, FITS) if options.until_first_wait else (replay, OPERATIONS)
    )
    names = [name for name in known if fnmatchcase(name, options.pattern)]
    if not names:
        parser.error(f"No operation matches. They are {', '.join(known)}.")
    for name in names:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of too few trees
            size = Size(options.rows, options.trees)
            seconds, costs = measure(name, size, options.repeats, options.profile)
        counts = "".join(f", {count:,} {what}" for what, count in costs.items())
        print(f"{name}: {1000 * seconds:.3f} ms{counts}", flush=True)


if __name__ == "__main__":
    main()
