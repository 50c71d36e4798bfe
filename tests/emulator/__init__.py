"""Runs the CUDA kernels on a CPU, more strictly than a GPU does.

See docs/internals/contributing.md.
"""

from tests.emulator.arrays import DeviceArray
from tests.emulator.native import CompileError, KernelError
from tests.emulator.runtime import EmulatedRuntime

__all__ = ["CompileError", "DeviceArray", "EmulatedRuntime", "KernelError"]
