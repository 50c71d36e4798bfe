"""A whole run fails if a kernel is never launched."""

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


@pytest.mark.parametrize(
    ("options", "missed"), [(["-n", "1"], ["unused"]), (["test_one.py"], [])], ids=["all", "part"]
)
def test_only_a_whole_run_must_launch_every_kernel(write_kernels, tmp_path, options, missed):
    kernels = [f'extern "C" __global__ void {name}(int n) {{}}' for name in ("used", "unused")]
    write_kernels("\n".join(kernels))
    write_kernels(CONFTEST, "conftest.py")
    write_kernels(TEST, "test_one.py")
    assert reach.all_kernels() == {("example", "used"), ("example", "unused")}

    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        check=False,
    )

    reports = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert reports == [f"FAILED: no test launched {name} in example.cu" for name in missed]
    assert done.returncode == len(missed)
