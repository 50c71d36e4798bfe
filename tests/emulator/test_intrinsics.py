"""Intrinsics give CUDA's results. On a GPU, the same tests check the expected values themselves."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator import EmulatedRuntime

t = np.arange(64)
lane, first = t % 32, t // 32 * 32
TINY = 2.0**-140  # a float32 denormal

# Expressions of the thread `t` in a block of 64. `one` is 1, but the compiler cannot know.
EXPECTED = {
    "__shfl_sync(ALL_LANES, t, 35)": first + 3,
    "__shfl_sync(ALL_LANES, t + 0.5f, 9, 8)": t // 8 * 8 + 1.5,
    "__shfl_up_sync(ALL_LANES, (u64)t << 40, 3, 16)": np.where(t % 16 < 3, t, t - 3) << 40,
    "__shfl_down_sync(ALL_LANES, -0.1 * t, 2)": -0.1 * np.where(lane < 30, t + 2, t),
    "__shfl_xor_sync(ALL_LANES, (u16)t, 5)": t ^ 5,
    "__shfl_xor_sync(ALL_LANES, t, 8, 8)": t & ~8,
    "__ballot_sync(ALL_LANES, t % 32 == t / 32)": 1 << t // 32,
    "__ballot_sync(0x55555555u << t % 2, 1)": 0x55555555 << t % 2,
    "__any_sync(ALL_LANES, t == 40)": t >= 32,
    "__all_sync(ALL_LANES, t < 40)": t < 32,
    "__match_any_sync(ALL_LANES, (u64)(t / 4) << 32)": 15 << lane // 4 * 4,
    "warp_sum((u32)t)": first * 32 + 496,
    "warp_min(0u - t)": np.where(t < 32, 0, 2**32 - 63),
    "warp_max(0u - t)": 2**32 - np.maximum(first, 1),
    "warp_running_sum(one)": lane + 1,
    "__syncthreads_count(t % 3 == 0)": 22,
    "__syncthreads_or(t == 63) + 2 * __syncthreads_and(t)": 1,
    "__clz(t)": [32 - int(n).bit_length() for n in t],
    "__ffsll((i64)t << 40)": [(int(n & -n) << 40).bit_length() for n in t],
    "__popcll(~0ull << t)": 64 - t,
    "__fns(0b10110, 2, t % 3 + 1)": np.array([2, 4, 2**32 - 1])[t % 3],
    "__brev(6 * one)": 0x60000000,
    "__byte_perm(0x33221100 * one, 0x77665544, 0x0714)": 0x00771144,
    "__funnelshift_l(0xf0000000, one, 36)": 0x1F,
    "__funnelshift_r(0x10, one, 4)": 0x10000001,
    "__umul64hi(~0ull, t + 1)": t,
    "min(-one, 5u)": 5,
    "max(__int_as_float(0x7fc00000 * one), 2.0f)": 2,
    "__double2float_rd(0.1 * one)": np.nextafter(np.float32(0.1), np.float32(0)),
    "__double2float_ru(1e-9 + one)": 1 + 2.0**-23,
    "__ll2double_rd(-(1ll << 53) - one)": -(2.0**53) - 2,
    "__ull2double_rd(0ull - one)": 2.0**64 - 2048,
    "__double2ll_rd(-1.5 * one)": -2,
    "__double2int_rn(t + 0.5)": np.rint(t + 0.5),
    "__float2uint_rz(-5.0f * one)": 0,
    "__double2int_rz(1e30 * one)": 2**31 - 1,
    "__dadd_ru(one, 1e-30)": 1 + 2.0**-52,
    "fmaf(4097.0f * one, 4097.0f, -16785408.0f)": 1,
    "(4097.0f * one) * 4097.0f - 16785408.0f": 0,
    # Float32 denormals count as zero, and float64 ones do not.
    "__int_as_float(512 * one)": 0,
    "__int_as_float(512 * one) > 0.0f": 0,
    "__float_as_int(0x1p-100f * __int_as_float(87 * one << 23))": 0,
    "__float_as_int(fmaf(0x1p-100f, __int_as_float(87 * one << 23), 0.0f))": 0,
    "__float_as_int((float)ldexp(1.0, -140 * one))": 0,
    "__longlong_as_double(one) * 3": 1.5e-323,
    "__longlong_as_double(one) > 0.0": 1,
    "fma(__longlong_as_double(one), 2.0, 0.0)": 1e-323,
    "ldexp(1.0, -1074 * one)": 5e-324,
}
EVALUATE = "\n".join(
    f"results[{i} * 64 + t] = {expression};" for i, expression in enumerate(EXPECTED)
)
TEXT = f"""#include "common.cuh"
extern "C" __global__ void evaluate(double* results, int one) {{
    const int t = threadIdx.x;
    {EVALUATE}
}}

extern "C" __global__ void take_tickets(int* tickets, int* next) {{
    const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    tickets[block * blockDim.x * blockDim.y * blockDim.z + thread] = atomicAdd(next, 1);
}}
"""


@pytest.fixture(autouse=True)
def kernels(write_kernels):
    write_kernels(TEXT)


def check_expressions(runtime):
    results = runtime.empty((len(EXPECTED), 64), np.float64)
    runtime.module("example").launch("evaluate", 1, 64, results, 1)
    for expression, row in zip(EXPECTED, runtime.download(results), strict=True):
        assert_array_equal(row, EXPECTED[expression], err_msg=expression)


def take_tickets(runtime):
    tickets = runtime.empty((24, 30), np.int32)
    module = runtime.module("example")
    module.launch("take_tickets", (2, 3, 4), (5, 3, 2), tickets, runtime.zeros(1, np.int32))
    return runtime.download(tickets)


def test_expressions_have_their_cuda_values(runtime):
    check_expressions(runtime)


def test_the_oldest_architecture_gives_the_same_values():
    check_expressions(EmulatedRuntime(arch=750))


def test_the_host_keeps_its_denormals_after_a_launch(emulator):
    check_expressions(emulator)
    assert float(np.float32(TINY) * np.float32(2)) == 2 * TINY


def test_every_thread_of_a_three_dimensional_launch_runs_once(runtime):
    assert_array_equal(np.sort(take_tickets(runtime), axis=None), np.arange(720))


def test_blocks_and_threads_run_in_an_order_that_the_seed_picks():
    tickets, again, other = (take_tickets(EmulatedRuntime(seed=seed)) for seed in (1, 1, 2))
    assert_array_equal(tickets, again)
    assert (tickets != other).any()
    assert (np.diff(tickets[0]) < 0).any()
    assert (np.diff(tickets[:, 0]) < 0).any()


def test_python_threads_may_launch_at_once(emulator):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_expressions, [emulator] * 8))
    assert emulator.launches == {"evaluate": 8}
