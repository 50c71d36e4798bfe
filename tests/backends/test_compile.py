"""NVRTC compiles every kernel variant for real GPUs, which it can do without one."""

import re
from unittest import mock

import numpy as np
import pytest

from benchmarks.sanitized import featured_forests
from gpuforest import AdaBoostClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest._backends import device
from gpuforest._backends.cuda import prediction
from gpuforest._backends.cuda.source import C_TYPES, COMPILER_OPTIONS, KERNEL_FOLDER, Source
from gpuforest.inspection import oob_importance
from gpuforest.sampling import SMOTE
from tests.emulator import EmulatedRuntime

ARCHITECTURES = [75, 80, 90, 120]
FILES = sorted(path.stem for path in KERNEL_FOLDER.glob("*.cu"))
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
# Without --no-cache, NVRTC looks for a driver.
CHECK_OPTIONS = ("--no-cache", "--ptxas-options=-warn-spills", "--ptxas-options=-Werror")

_ENTRY = re.compile(r"\.entry (\w+)\(([^)]*)\)")
_PARAMETER = re.compile(r"\.param [^,]*?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?")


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
    AdaBoostClassifier(1, device="cuda", random_state=0).fit(table, rows < 8)
    for dtype in C_TYPES:
        SMOTE(device="cuda", random_state=0).fit_resample(table.astype(dtype), rows < 8)
    for forest, X, y, arguments in featured_forests(len(rows)):
        forest.set_params(n_estimators=1, device="cuda", random_state=0)
        forest.fit(X, y, **arguments).predict(X)
    RandomForestRegressor(20, oob_score=True, device="cuda", random_state=0).fit(table, rows)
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


@pytest.fixture(scope="module")
def sources():
    emulator = EmulatedRuntime()
    with mock.patch.object(device, "open_runtime", return_value=emulator):
        use_every_feature()
    return emulator.sources


def compile_to_ptx(source, architecture, *extra_options):
    """Compile as CuPy does, on to machine code. Raises RuntimeError with NVRTC's log."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

    def read(get_size, get_text):
        buffer = bytearray(get_size(program)[1])
        get_text(program, buffer)
        return buffer.decode().rstrip("\0")

    options = [*COMPILER_OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}", *CHECK_OPTIONS]
    options = [option.encode() for option in (*options, *extra_options)]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"{source.name}.cu {source.macros}: {status.name}\n{log}")
        return read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def parameter_sizes(ptx):
    """In bytes, by kernel."""
    return {
        kernel: [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(parameters)]
        for kernel, parameters in _ENTRY.findall(ptx)
    }


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_every_variant_compiles_without_spills_to_its_parsed_signature(sources, file, architecture):
    variants = [source for source in sources if source.name == file]
    assert variants, f"use_every_feature does not reach {file}.cu"
    for source in variants:
        assert parameter_sizes(compile_to_ptx(source, architecture)) == {
            kernel: [parameter.stored_dtype.itemsize for parameter in parameters]
            for kernel, parameters in source.kernels.items()
        }


def test_a_register_spill_fails_the_check(write_kernels):
    write_kernels("""
        extern "C" __global__ void reverse(volatile float* values) {
            float held[64];
            _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = values[i];
            _Pragma("unroll") for (int i = 0; i < 64; i++) values[i] = held[63 - i];
        }
    """)
    source = Source("example", {})
    assert parameter_sizes(compile_to_ptx(source, 90)) == {"reverse": [8]}
    with pytest.raises(RuntimeError, match="spill"):
        compile_to_ptx(source, 90, "--maxrregcount=32")
