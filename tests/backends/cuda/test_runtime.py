"""The checks on every launch, and the array operations that the emulator and CuPy both offer."""

from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest._backends.cuda import source
from gpuforest._backends.cuda.runtime import Runtime

TEXT = """#include "common.cuh"
struct Line { u8 is_negated; double slope; const int* offsets; };
struct Point { u16 x; double y; };

extern "C" __global__ void fill(int* values, u8 value, float scale) {
    if (values) values[blockIdx.x] = value * scale;
}

extern "C" __global__ void trace(Line line, Point* points) {
    const u16 x = threadIdx.x;
    points[x] = {x, (line.is_negated ? -x : x) * line.slope + line.offsets[x]};
}
"""


@pytest.fixture
def module(write_kernels, runtime):
    write_kernels(TEXT)
    return runtime.module("example")


def test_scalars_are_cast_and_slices_start_where_they_should(runtime, module):
    values = runtime.zeros(4, np.int32)
    module.launch("fill", 2, 1, values[1:], np.int64(3), 2)
    assert runtime.download(values).tolist() == [0, 6, 6, 0]


def test_an_empty_grid_and_a_null_pointer_write_nothing(runtime, module):
    values = runtime.zeros(1, np.int32)
    module.launch("fill", (1, 0), 1, values, 1, 1.0)
    module.launch("fill", 1, 1, None, 1, 1.0)
    assert runtime.download(values).tolist() == [0]


def test_structs_pass_by_value_and_keep_their_arrays_alive(runtime, module):
    line = module.struct(
        "Line", is_negated=True, slope=0.5, offsets=runtime.upload(np.int32([7, 9]))
    )
    points = module.empty("Point", 2)
    module.launch("trace", 1, 2, line, points)
    assert runtime.download(points).view(module.dtype("Point")).ravel().tolist() == [
        (0, 7),
        (1, 8.5),
    ]


def test_wrong_arguments_are_refused(runtime, module):
    values = runtime.zeros(4, np.int32)
    for arguments, error, message in [
        ((values, 1), TypeError, "takes 3 arguments, not 2"),
        ((values.view(np.uint32), 1, 1.0), TypeError, "values points to int, not uint32"),
        ((np.zeros(1, np.int32), 1, 1.0), TypeError, "needs a device array"),
        ((values[::2], 1, 1.0), TypeError, "C-contiguous"),
        ((values, 1.5, 1.0), TypeError, "integer"),
        ((values, 256, 1.0), OverflowError, "256"),
        ((values, np.int64(-1), 1.0), OverflowError, "-1"),
    ]:
        with pytest.raises(error, match=message):
            module.launch("fill", 1, 1, *arguments)


def test_wrong_structs_are_refused(runtime, module):
    line = module.struct("Line", is_negated=0, slope=1, offsets=None)
    with pytest.raises(TypeError, match="Point has the fields"):
        module.struct("Point", x=1)
    with pytest.raises(TypeError, match="line must be a Line"):
        module.launch("trace", 1, 1, module.struct("Point", x=1, y=2), module.empty("Point", 1))
    with pytest.raises(TypeError, match="points points to Point"):
        module.launch("trace", 1, 1, line, module.empty("Line", 1))


def test_a_struct_passes_between_modules_that_each_made_its_layout(write_kernels, emulator):
    write_kernels(TEXT)
    offsets = emulator.upload(np.int32([7]))
    line = emulator.module("example").struct("Line", is_negated=0, slope=1, offsets=offsets)
    source._struct_dtype.cache_clear()  # as when two threads miss the cache at once
    other = emulator.module("example", TILE=2)
    points = other.empty("Point", 1)
    other.launch("trace", 1, 1, line, points)
    assert emulator.download(points).view(other.dtype("Point")).item() == (0, 7)


def test_a_file_is_compiled_once_for_each_set_of_macros(write_kernels, emulator):
    write_kernels(TEXT)
    assert emulator.module("example") is emulator.module("example")
    assert emulator.module("example") is not emulator.module("example", TILE=2)
    assert len(emulator.sources) == 2


def test_uploads_take_any_strides_and_byte_order(runtime):
    table = np.arange(20, dtype=">i4").reshape(4, 5).T[::-1]
    chunks = [runtime.download(chunk) for chunk in runtime.upload_chunks(table, 2)]
    assert [len(chunk) for chunk in chunks] == [2, 2, 1]
    assert_array_equal(np.concatenate(chunks), table)
    assert_array_equal(runtime.download(runtime.upload(table)), table.astype(np.int32), strict=True)


def test_array_operations_match_numpy(runtime):
    values = runtime.concatenate([runtime.upload(np.uint8(part)) for part in ([3, 100], [200])])
    assert runtime.download(values).tolist() == [3, 100, 200]
    assert runtime.download(runtime.cumsum(values)).tolist() == [3, 103, 47]
    taken = runtime.take(values, runtime.upload(np.int32([2, 0, 2])))
    assert runtime.download(taken).tolist() == [200, 3, 200]


def test_astype_flushes_float32_denormals(runtime):
    values = runtime.upload(np.float32([1e-40, 1.5]))
    assert runtime.astype(values, np.float32) is values
    assert runtime.download(runtime.astype(values, np.float64)).tolist() == [0, 1.5]


def test_a_users_array_is_adopted_through_dlpack(runtime):
    strided = runtime.upload(np.arange(6))[::2]

    class Tensor:
        __dlpack__ = strided.__dlpack__
        __dlpack_device__ = strided.__dlpack_device__

    assert Tensor().__dlpack_device__() == (2, 0)
    adopted = runtime.adopt(Tensor())
    assert runtime.address(adopted) != 0
    assert runtime.download(adopted).tolist() == [0, 2, 4]
    assert np.from_dlpack(adopted, device="cpu").tolist() == [0, 2, 4]


def test_a_runtime_takes_exactly_the_arguments_of_the_interface(runtime):
    """Otherwise a launcher could come to rely on something that only the emulator accepts."""
    for name in Runtime.__abstractmethods__:
        declared, actual = (signature(getattr(cls, name)) for cls in (Runtime, type(runtime)))
        assert list(actual.parameters) == list(declared.parameters), name


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3001,), (700, 9), (5, 1000)], ids=str)
def test_copies_in_pieces_arrive_whole(gpu, monkeypatch, shape):
    monkeypatch.setattr("gpuforest._backends.cuda.cupy_runtime.PIECE_BYTES", 256)
    gpu = type(gpu)(gpu.index)  # its pinned buffers take the patched size
    table = np.random.default_rng(0).integers(2**30, size=shape).astype(">i4", order="F")[::-1]
    assert_array_equal(gpu.download(gpu.upload(table)), table)
    out = np.zeros(shape, np.int32)
    for start, chunk in zip(range(0, 3001, 100), gpu.upload_chunks(table, 100), strict=False):
        gpu.download(chunk, out=out[start : start + 100])
    assert_array_equal(out, table)
