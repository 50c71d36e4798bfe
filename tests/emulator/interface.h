// What a compiled kernel file and the emulator's core know of each other.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace emulator {

using u32 = unsigned;
using u64 = unsigned long long;

enum Operation {
    SYNC_WARP, SHUFFLE, BALLOT, MATCH_ANY,
    REDUCE_ADD, REDUCE_MIN, REDUCE_MAX, REDUCE_AND, REDUCE_OR, REDUCE_XOR,
};

struct Votes { int n_true, n_threads; };

#pragma GCC visibility push(default)
// Each of these two suspends the calling thread until the others arrive from the same line.
u64 sync_warp(Operation operation, u32 mask, u64 value, int source_lane, int line);
Votes sync_block(bool vote, int line);

void check_atomic(const void* address, u64 size, const void* caller);
[[noreturn]] void trap(const char* reason);
#pragma GCC visibility pop

}  // namespace emulator
