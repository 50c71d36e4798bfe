"""Compile the kernels for real GPUs with NVRTC, which needs none, and list what each one takes.

    python -m tools.resources ['grow/*'] [--arch 90] [--cubins FOLDER]

A cell holds registers / bytes of spills / of stack / of static shared memory, each the most of any
variant of the kernel. `cuobjdump -sass` shows the machine code in a saved cubin.
"""

import argparse
import re
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from gpuforest import AdaBoostClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest._backends import device
from gpuforest._backends.cuda import predict as prediction
from gpuforest._backends.cuda import shap
from gpuforest._backends.cuda.source import C_TYPES, COMPILER_OPTIONS
from gpuforest.inspection import oob_importance, shap_values
from gpuforest.quantile import RandomForestQuantileRegressor
from gpuforest.sampling import SMOTE
from tests.emulator import EmulatedRuntime
from tools.sanitized import featured_forests

ARCHITECTURES = [75, 80, 90, 120]
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
REPORT_OPTIONS = ("--no-cache", "--ptxas-options=-v")  # without the first, NVRTC looks for a driver

_ENTRY = re.compile(r"\.entry (\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param [^,]*?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?")
_REPORT = re.compile(
    r"Function properties for (?P<kernel>\w+)\s[^\n]*?"
    r"(?P<stack>\d+) bytes stack frame, (?P<spills>\d+) bytes spill stores[^\n]*\n[^\n]*?"
    r"Used (?P<registers>\d+) registers(?:[^\n]*? (?P<shared>\d+) bytes smem)?"
)


class Usage(NamedTuple):
    registers: int
    spills: int  # bytes, like the next two
    stack: int
    shared: int


@dataclass(frozen=True)
class Compiled:
    ptx: str
    log: str
    cubin: bytes

    def parameter_sizes(self):
        """In bytes, by kernel."""
        return {
            kernel: [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(text)]
            for kernel, text in _ENTRY.findall(self.ptx)
        }

    def usage(self):
        return {
            found["kernel"]: Usage(*(int(found[name] or 0) for name in Usage._fields))
            for found in _REPORT.finditer(self.log)
        }


def compile_for(source, architecture, *extra_options):
    """Compile as CuPy does, on to machine code. Raises RuntimeError with NVRTC's log."""
    from cuda.bindings import nvrtc

    def read(part):
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return bytes(buffer)

    options = [*COMPILER_OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}", *REPORT_OPTIONS]
    options = [option.encode() for option in (*options, *extra_options)]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = read("ProgramLog").decode().rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"{source.name}.cu {source.macros}: {status.name}\n{log}")
        return Compiled(read("PTX").decode(), log, read("CUBIN"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def use_every_feature():
    """Small calls that between them ask for every kernel file, and each pair of its options."""
    rows = np.arange(24)
    forests = [
        (RandomForestClassifier(), rows % 2),
        (RandomForestClassifier(), rows % 3),
        (RandomForestClassifier(criterion="entropy"), rows % 3),
        (RandomForestRegressor(), rows / 7),
    ]
    table = np.random.default_rng(0).uniform(0, 100, size=(len(rows), 3))
    AdaBoostClassifier(n_estimators=1, device="cuda", random_state=0).fit(table, rows < 8)
    for dtype in C_TYPES:
        SMOTE(device="cuda", random_state=0).fit_resample(table.astype(dtype), rows < 8)
    for forest, X, y, arguments in featured_forests(len(rows)):
        forest.set_params(n_estimators=1, device="cuda", random_state=0)
        forest.fit(X, y, **arguments).predict(X)
    RandomForestRegressor(20, oob_score=True, device="cuda", random_state=0).fit(table, rows)
    for depth in (shap.FLOAT32_DEPTH, 0):  # as for a very deep tree
        for forest, y in forests[:2]:
            forest.set_params(n_estimators=1, device="cuda", random_state=0).fit(table, y)
            with mock.patch.object(shap, "FLOAT32_DEPTH", depth):
                shap_values(forest, table, interactions=True)
    oob_importance(RandomForestRegressor(1, device="cuda").fit(table, table), table, table)
    RandomForestQuantileRegressor(1, device="cuda").fit(table, rows).predict(table)
    for X in (table.astype(np.float32), table):
        for forest, y in forests:
            forest.set_params(n_estimators=1, device="cuda", random_state=0).fit(X, y).predict(X)
        with mock.patch.object(prediction, "NARROW_ROUTE_BITS", 0):  # as for a huge tree
            forest.fit(X, y).predict(X)
        for kind in ({"categorical_features": [0]}, {"feature_combinations": 2}):
            for bits in (prediction.NARROW_ROUTE_BITS, 0):
                grown = RandomForestRegressor(1, device="cpu", **kind).fit(X.round(), rows)
                with mock.patch.object(prediction, "NARROW_ROUTE_BITS", bits):
                    grown.set_params(device="cuda").predict(X.round())
                    oob_importance(grown, X.round(), rows)
        oob_importance(RandomForestRegressor(1, device="cuda").fit(X, rows), X, rows)


def list_variants():
    """The source of each kernel file, under each set of macros that `use_every_feature` needs."""
    emulator = EmulatedRuntime()
    with mock.patch.object(device, "open_runtime", return_value=emulator):
        use_every_feature()
    return emulator.sources


def print_usage(sources, architectures, cubins=None):
    """A table with a row for each kernel. Cubins are saved if a folder is given."""
    found = defaultdict(lambda: defaultdict(list))
    for number, source in enumerate(sources):
        for architecture in architectures:
            compiled = compile_for(source, architecture)
            for kernel, usage in compiled.usage().items():
                found[source.name, kernel][architecture].append(usage)
            if cubins:
                path = cubins / f"{Path(source.name).name}-{number}-sm_{architecture}.cubin"
                path.write_bytes(compiled.cubin)
                print(f"{path}: {source.macros}")
    print(" " * 36, *(f"sm_{architecture}".rjust(18) for architecture in architectures))
    for (file, kernel), usages in sorted(found.items()):
        cells = ["/".join(map(str, np.max(variants, axis=0))) for variants in usages.values()]
        print(f"{file}: {kernel}".ljust(36), *(cell.rjust(18) for cell in cells))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="*", help="of files in kernels/, without .cu")
    parser.add_argument("--arch", type=int, nargs="+", default=ARCHITECTURES)
    parser.add_argument("--cubins", type=Path, help="an existing folder")
    options = parser.parse_args()
    sources = [source for source in list_variants() if fnmatchcase(source.name, options.pattern)]
    if not sources:
        parser.error("No file in kernels/ matches.")
    print_usage(sources, options.arch, options.cubins)


if __name__ == "__main__":
    main()
