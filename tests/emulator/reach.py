"""A pytest plug-in that fails a run of the whole suite if it left a kernel unlaunched."""

import re
from pathlib import Path

import pytest

from gpuforest._backends.cuda import source
from tests.emulator.native import obstacle
from tests.emulator.runtime import EmulatedRuntime

_TESTS = Path(__file__).resolve().parents[1]
_KERNEL = re.compile(r"^[^/\n]*__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)\(", re.M)
_NARROWING_OPTIONS = (
    "keyword", "deselect", "ignore", "ignore_glob", "lf", "stepwise",
    "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test",
)  # fmt: skip


def kernel_files():
    """Their names, as `Runtime.module` takes them."""
    folder = source.KERNEL_FOLDER
    return sorted(
        path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.cu")
    )


def all_kernels():
    """(file, kernel) for everything in kernels/."""
    return {
        (name, kernel)
        for name in kernel_files()
        for kernel in _KERNEL.findall((source.KERNEL_FOLDER / f"{name}.cu").read_text("utf-8"))
    }


def runs_whole_suite(config):
    paths = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    return (
        any(_TESTS.is_relative_to(path) for path in paths)
        and config.option.markexpr in ("", "not gpu", "not slow", "not gpu and not slow")
        and not any(config.getoption(option, None) for option in _NARROWING_OPTIONS)
        and not obstacle()
    )


class EveryKernelIsReached:
    def __init__(self):
        self._reached_by_workers = set()
        self._missed = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node):
        self._reached_by_workers.update(getattr(node, "workeroutput", {}).get("kernels", ()))

    def pytest_sessionfinish(self, session):
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["kernels"] = list(EmulatedRuntime.reached)
        elif session.exitstatus == pytest.ExitCode.OK and runs_whole_suite(session.config):
            self._missed = sorted(
                all_kernels() - EmulatedRuntime.reached - self._reached_by_workers
            )
            if self._missed:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        for file, kernel in self._missed:
            terminalreporter.line(f"FAILED: no test launched {kernel} in {file}.cu", red=True)
