"""Faulty kernels raise an error that names the kernel, the fault and the line."""

import numpy as np
import pytest

from tests.emulator import CompileError, EmulatedRuntime, KernelError

PROLOGUE = """#include "common.cuh"
__device__ __noinline__ int recurse(volatile int* p) { int x = *p; return recurse(&x) + x; }
"""
LOCALS = "__shared__ int tile[64]; int* pool = (int*)dynamic_shared; const int t = threadIdx.x;"

# Each body runs in one block of 64 threads, with 64 zeros in `data` and 64 ints in `pool`.
FAULTS = {
    "read_too_soon": ("tile[t] = t; data[t] = tile[63 - t];", "race in shared"),
    "write_too_soon": (
        "pool[t] = t; __syncthreads(); data[t] = pool[63 - t]; pool[t] = 0;",
        "no __syncthreads between",
    ),
    "warp_barrier_across_warps": (
        "tile[t] = t; __syncwarp(); data[t] = tile[t ^ 32];",
        "no __syncthreads between",
    ),
    "shuffle_as_barrier": (
        "tile[t] = t; warp_sum(t); data[t] = tile[t ^ 1];",
        "no __syncwarp between",
    ),
    "half_warp_barrier": (
        "tile[t] = t; __syncwarp(0xffffu << (t & 16)); data[t] = tile[t ^ 16];",
        "no __syncwarp between",
    ),
    "sum_without_atomic": ("pool[0] += 1;", "race in shared"),
    "read_during_atomics": ("atomicAdd(pool, 1); data[t] = pool[0];", "race in shared"),
    "store_different_values": ("pool[0] = t;", "race in shared"),
    "global_sum_without_atomic": ("if (t % 32 == 0) data[0] += 1;", "race in global"),
    "global_read_too_soon": (
        "data[t] = t; warp_sum(t); pool[t] = data[t ^ 1];",
        "global memory: no __syncwarp between",
    ),
    "write_past_end": ("data[t + 1] = 1;", "write of 4 bytes at byte 256 of an array of 256"),
    "read_before_start": ("pool[t] = data[t - 1];", "read of 4 bytes at byte -4 of an array"),
    "atomic_past_end": ("atomicAdd(data + 64, 1);", "out-of-bounds atomic"),
    "wild_pointer": ("((int*)(u64)(data[0] + 64))[0] = 1;", "in no live array"),
    "dynamic_overrun": ("pool[t + 1] = 1;", "byte 256 of 256 bytes of dynamic shared"),
    "static_overrun": ("tile[t + 1] = 1;", "out-of-bounds index 64"),
    "local_overrun": ("int few[4] = {}; few[t % 5] = 1; data[t] = few[0];", "index 4"),
    "misaligned_vector": ("data[t] = ((const uint4*)(data + 2))->x;", "misaligned"),
    "split_barrier": ("if (t < 32) __syncthreads();\nelse __syncthreads();", "divergent barrier"),
    "exited_lane": ("if (t == 5) return; warp_sum(t);", "names lane 5, which has exited"),
    "lane_outside_mask": ("__ballot_sync(0xffff, 1);", "leaves out the calling lane"),
    "different_intrinsics": (
        "if (t % 2) __any_sync(ALL_LANES, t); else __shfl_sync(ALL_LANES, t, 0);",
        "different warp intrinsic",
    ),
    "lane_at_barrier": ("if (t) __syncwarp(); __syncthreads();", "lane 0, which waits at __sync"),
    "wide_shift": ("data[t] = 1u << t;", "shift by"),
    "cast_of_nan": ("data[t] = (int)(0.0f / data[t]);", "cast of NaN"),
    "divide_by_zero": ("data[t] = t / data[t];", "division by zero"),
    "endless_loop": ("while (!((volatile int*)data)[0]) {}", "still running"),
    "stack_overflow": ("data[t] = recurse(data);", "segmentation fault"),
    "failed_assertion": ("assert(t < 63);", "failed assertion: t < 63"),
}
SOUND = {
    "reverse": "tile[t] = t; __syncthreads(); data[t] = tile[63 - t];",
    "store_same_value": "pool[0] = 7; __syncthreads(); data[t] = pool[0];",
    "half_warps": "tile[t] = t; __syncwarp(0xffffu << (t & 16)); data[t] = tile[t ^ 1];",
    "warp_leaves": "if (t >= 32) return; tile[t] = t; __syncthreads(); data[t] = tile[31 - t];",
    "global_atomics": "atomicAdd(data, 1); data[1] = 7;",
    "one_block_counts": "if (t == 0) data[0] += 1; __syncthreads(); pool[t] = data[0];",
    "read_unset": "data[t] = tile[t] & pool[t]; tile[t] = pool[t] = 0;",
}
TEXT = PROLOGUE + "".join(
    f'extern "C" __global__ void __launch_bounds__(2 * WARP) {name}(int* data) {{ {LOCALS}\n'
    f"{body}\n}}\n"
    for name, body in ({name: body for name, (body, _) in FAULTS.items()} | SOUND).items()
)


@pytest.fixture
def run(write_kernels, emulator):
    write_kernels(TEXT)
    emulator.cpu_seconds = 0.2

    def launch(kernel, grid=1, block=64, shared_bytes=256):
        data = emulator.zeros(64, np.int32)
        emulator.module("example").launch(kernel, grid, block, data, shared_bytes=shared_bytes)
        return emulator.download(data).tolist()

    return launch


@pytest.mark.parametrize("kernel", FAULTS)
def test_a_fault_is_named_and_the_next_launch_works(run, kernel):
    with pytest.raises(KernelError, match=f"^{kernel}, .*{FAULTS[kernel][1]}"):
        run(kernel)
    assert run("reverse") == list(range(63, -1, -1))


def test_a_fault_gives_its_line(run):
    line = TEXT.splitlines().index(FAULTS["exited_lane"][0]) + 1
    with pytest.raises(KernelError, match=rf"at common.cuh:\d+, .*example.cu:{line}\b"):
        run("exited_lane")


def test_sound_uses_of_shared_memory_pass(run):
    assert run("store_same_value") == [7] * 64
    assert run("half_warps") == [t ^ 1 for t in range(64)]
    assert run("warp_leaves") == [*range(31, -1, -1), *[0] * 32]


def test_only_atomics_and_equal_stores_may_meet_across_blocks(run):
    assert run("global_atomics", grid=3)[:2] == [3 * 64, 7]
    assert run("one_block_counts")[0] == 1
    with pytest.raises(KernelError, match="this read and another block's write"):
        run("one_block_counts", grid=2)


def test_shared_memory_is_poisoned_for_every_block(run):
    assert np.int32(run("read_unset", grid=3)).tobytes() == b"\xcd" * 256


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"block": 96}, "allows 64 threads"),
        ({"block": 0}, "block is"),
        ({"grid": -1}, "grid is"),
        ({"grid": (1, 65_536)}, "grid is"),
        ({"shared_bytes": 65_536 - 255}, "256 static and 65281 dynamic"),
    ],
)
def test_a_launch_beyond_the_limits_is_refused(run, settings, message):
    with pytest.raises(KernelError, match=message):
        run("reverse", **settings)


def test_an_array_that_was_freed_cannot_be_used(write_kernels, emulator):
    write_kernels('extern "C" __global__ void poke(u64 address) { *(int*)address = 1; }', "a.cuh")
    write_kernels('#include "common.cuh"\n#include "a.cuh"')
    module = emulator.module("example")
    address = emulator.address(emulator.zeros(4, np.int32))
    with pytest.raises(KernelError, match="out-of-bounds write"):
        module.launch("poke", 1, 1, address)


def test_an_intrinsic_that_the_architecture_lacks_does_not_compile(write_kernels):
    write_kernels('extern "C" __global__ void add(int* x) { *x = __reduce_add_sync(1, *x); }')
    with pytest.raises(CompileError, match=r"(?s)example.cu:1.*__reduce_add_sync"):
        EmulatedRuntime(arch=750).module("example")
