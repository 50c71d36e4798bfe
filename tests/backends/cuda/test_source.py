"""Reading kernel files: headers, macros, signatures and struct layouts."""

import numpy as np
import pytest

from gpuforest._backends.cuda.source import Source
from gpuforest._core import constants


def test_a_header_is_inlined_once_and_lines_keep_their_numbers(write_kernels):
    write_kernels("int inner;", "inner.cuh")
    write_kernels('#include "inner.cuh"\nint outer;', "outer.cuh")
    write_kernels('#include "inner.cuh"\n#include "outer.cuh"\nint last;')

    text = Source("example", {}).text

    assert "#include" not in text
    assert text.count("int inner;") == 1
    assert '#line 2 "outer.cuh"\nint outer;' in text
    assert '#line 3 "example.cu"\nint last;' in text


def test_macros_and_shared_constants_are_defined(write_kernels, monkeypatch):
    monkeypatch.setattr(constants, "AN_EXAMPLE", -3, raising=False)
    write_kernels("")

    lines = Source("example", {"Value": "float", "IS_ON": True}).text.splitlines()

    assert {"#define AN_EXAMPLE (-3)", "#define Value float", "#define IS_ON (1)"} <= set(lines)


def test_signatures_are_read_through_comments_qualifiers_and_macros(write_kernels):
    write_kernels("""
        // extern "C" __global__ void retired(int n) {}
        extern "C" __global__ void __launch_bounds__(256, 2)
        scale(const Value* __restrict__ values,  // (n, 2), in place
              i64 n) {}
    """)

    kernels = Source("example", {"Value": "u16"}).kernels

    assert list(kernels) == ["scale"]
    assert [(p.name, p.dtype, p.is_pointer) for p in kernels["scale"]] == [
        ("values", np.uint16, True),
        ("n", np.int64, False),
    ]


def test_a_struct_is_padded_as_in_c(write_kernels):
    write_kernels("""
        struct Inner { u8 flag; float score; };
        struct Outer { u16 code; const int* rows; Inner inner; u8 side; };
    """)

    dtype = Source("example", {}).dtype("Outer")

    assert [dtype.fields[name][1] for name in dtype.names] == [0, 8, 16, 24]
    assert dtype.itemsize == 32


@pytest.mark.parametrize(
    ("parameter", "message"),
    [("long n", "unknown type long"), ("int** rows", "cannot read the declaration")],
)
def test_a_parameter_that_cannot_be_checked_is_refused(write_kernels, parameter, message):
    write_kernels(f'extern "C" __global__ void step({parameter}) {{}}')
    with pytest.raises(TypeError, match=message):
        Source("example", {}).kernels  # noqa: B018
