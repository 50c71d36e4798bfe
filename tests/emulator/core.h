// State shared by the parts of the core. Python holds its global lock around every call into it.
#pragma once
#include "interface.h"

namespace emulator {

constexpr int WARP = 32, MAX_THREADS = 1024;
constexpr u64 STACK_BYTES = 256 << 10;
constexpr unsigned char POISON = 0xCD;

struct Range {
    u64 begin, size;
    bool holds(u64 address, u64 n) const { return address - begin < size && address + n - begin <= size; }
};

// Mirrored by native.py.
struct Launch {
    void (*entry)(void**);
    void** arguments;
    uint3 grid, block;
    Range constants, static_shared;
    u64 dynamic_shared_bytes, seed;
    double cpu_seconds;
    const void* fault_sites[2];
    char fault[512];
};

// scheduler.cpp
extern Launch* launch;
extern int running;  // the thread's number in its block
extern Range running_stack;
void run_grid();

// memory.cpp
void reset_memory_checks();
void begin_block();
void order_block();
void order_lanes(int warp, u32 mask);
void check_overwrite();
extern bool overwrite_is_pending;

// faults.cpp: abandon the launch. `site` is the return address of the kernel's call.
[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(const void* site, const char* format, ...);

}  // namespace emulator

#define EXPORT extern "C" __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
