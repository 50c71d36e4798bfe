"""A whole run fails if a kernel is never launched, unless the emulator cannot be built."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.emulator import reach

ROOT = Path(__file__).resolve().parents[2]
CONFTEST = """
from pathlib import Path
from gpuforest._backends.cuda import source
from tests.emulator import reach

source.KERNEL_FOLDER = reach._TESTS = Path(__file__).parent

def pytest_configure(config):
    config.pluginmanager.register(reach.EveryKernelIsReached())
"""
TEST = """
from tests.emulator import EmulatedRuntime

def test_launch():
    EmulatedRuntime().module("example").launch("used", 1, 1, 0)
"""


@pytest.fixture
def run_suite(write_kernels, tmp_path):
    """Runs pytest on a project with two kernels, whose one test launches the first."""
    kernels = [f'extern "C" __global__ void {name}(int n) {{}}' for name in ("used", "unused")]
    write_kernels("\n".join(kernels))
    write_kernels(CONFTEST, "conftest.py")
    write_kernels(TEST, "test_one.py")
    return lambda *options, **variables: subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""} | variables,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    ("options", "missed"), [(["-n", "1"], ["unused"]), (["test_one.py"], [])], ids=["all", "part"]
)
def test_only_a_whole_run_must_launch_every_kernel(emulator, run_suite, options, missed):
    assert reach.all_kernels() == {("example", "used"), ("example", "unused")}
    done = run_suite(*options)
    reports = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert reports == [f"FAILED: no test launched {name} in example.cu" for name in missed]
    assert done.returncode == len(missed)


@pytest.mark.parametrize(("ci", "outcome", "status"), [("", "1 skipped", 0), ("1", "1 failed", 1)])
def test_without_a_compiler_cases_are_skipped_but_fail_in_ci(run_suite, ci, outcome, status):
    done = run_suite("-ra", PATH="", CI=ci)
    assert "The emulator needs" in done.stdout
    assert outcome in done.stdout
    assert done.returncode == status
