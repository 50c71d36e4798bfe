"""NVRTC compiles every kernel variant for real GPUs, which it can do without one."""

import pytest

from gpuforest._backends.cuda.source import Source
from tests.emulator.reach import kernel_files
from tools.resources import ARCHITECTURES, compile_for, list_variants, print_usage

pytest.importorskip("cuda.bindings.nvrtc")

FILES = kernel_files()
REVERSE = """
    extern "C" __global__ void reverse(volatile float* values) {
        __shared__ volatile float last[5];
        float held[64];
        _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = values[i];
        _Pragma("unroll") for (int i = 0; i < 64; i++) values[i] = held[63 - i];
        last[threadIdx.x] = held[0];
    }
"""


@pytest.fixture(scope="module")
def sources():
    return list_variants()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_every_variant_compiles_without_spills_to_its_parsed_signature(sources, file, architecture):
    variants = [source for source in sources if source.name == file]
    assert variants, f"use_every_feature does not reach {file}.cu"
    for source in variants:
        compiled = compile_for(source, architecture)
        spills = {kernel: usage.spills for kernel, usage in compiled.usage().items()}
        assert spills == dict.fromkeys(source.kernels, 0), source.macros
        assert compiled.parameter_sizes() == {
            kernel: [parameter.stored_dtype.itemsize for parameter in parameters]
            for kernel, parameters in source.kernels.items()
        }


def test_a_register_spill_is_seen(write_kernels):
    write_kernels(REVERSE)
    source = Source("example", {})
    free, tight = compile_for(source, 90), compile_for(source, 90, "--maxrregcount=32")
    assert free.parameter_sizes() == {"reverse": [8]}
    assert free.usage()["reverse"].spills == 0 < tight.usage()["reverse"].spills


def test_the_table_gives_each_kernels_usage(write_kernels, tmp_path, capsys):
    write_kernels(REVERSE)
    print_usage([Source("example", {})], [90], tmp_path)
    *_, header, row = capsys.readouterr().out.splitlines()
    registers, *others = map(int, row.removeprefix("example: reverse").split("/"))
    assert (header.strip(), others) == ("sm_90", [0, 0, 20])
    assert registers >= 64
    assert (tmp_path / "example-0-sm_90.cubin").read_bytes().startswith(b"\x7fELF")
