"""Where a call's time goes on a GPU, from CUDA events around each kernel and library step."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from benchmarks.jobs import Trial
from benchmarks.measure import wait_for_gpu
from gpuforest._backends import device as devices

_LIBRARY_STEPS = ("upload", "download", "zeros", "astype", "concatenate", "take", "cumsum")


@dataclass(frozen=True)
class Breakdown:
    """One call. Recording the events makes it a little slower than an unobserved one."""

    seconds: float
    kernels: dict[str, list[float]]  # the seconds of each launch, in order
    library_steps: dict[str, list[float]]

    def __str__(self) -> str:
        def line(label: str, spans: list[float]) -> str:
            calls, total = len(spans), sum(spans)
            return f"{label:32} {calls:5} {total * 1000:8.2f} ms {total / self.seconds:6.1%}"

        def ranked(steps: dict[str, list[float]], indent: str = "") -> list[str]:
            order = sorted(steps, key=lambda step: -sum(steps[step]))
            return [line(indent + step, steps[step]) for step in order]

        rest = line("host and library", [self.seconds - sum(map(sum, self.kernels.values()))])
        steps, total = ranked(self.library_steps, "  of which "), line("total", [self.seconds])
        return "\n".join([*ranked(self.kernels), rest, *steps, total])


def break_down(trial: Trial, device: str) -> Breakdown:
    import cupy

    runtime = devices.open_runtime(int(device.removeprefix("cuda:")))
    kernels: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    library_steps: dict[str, list[tuple[Any, Any]]] = defaultdict(list)

    def timed(step: Callable[..., Any], spans: list[tuple[Any, Any]]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record()
            result = step(*arguments, **options)
            end.record()
            spans.append((start, end))
            return result

        return call

    def read(steps: dict[str, list[tuple[Any, Any]]]) -> dict[str, list[float]]:
        return {
            name: [cupy.cuda.get_elapsed_time(*span) / 1000 for span in spans]
            for name, spans in steps.items()
            if spans
        }

    trial.run()  # compiles every module that the timed call uses
    with ExitStack() as patches:
        for module in runtime._modules.values():
            wrapped = {name: timed(step, kernels[name]) for name, step in module._kernels.items()}
            patches.enter_context(patch.dict(module._kernels, wrapped))
        for name in _LIBRARY_STEPS:
            step = timed(getattr(runtime, name), library_steps[name])
            patches.enter_context(patch.object(runtime, name, step))
        wait_for_gpu()
        start = time.perf_counter()
        trial.run()
        wait_for_gpu()
        seconds = time.perf_counter() - start
    return Breakdown(seconds, read(kernels), read(library_steps))
