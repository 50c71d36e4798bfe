// Checks every load and store. Kernels are compiled with -fsanitize=thread, which calls the hooks
// at the end of this file; the sanitizer's own library is not linked.
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "core.h"

// Far longer than any launch may ask for, so that an overrun is named as one.
__attribute__((visibility("default"))) alignas(16) thread_local char dynamic_shared[512 << 10];

namespace emulator {

bool overwrite_is_pending;

namespace {

enum Kind : unsigned char { READ, WRITE, ATOMIC, VOLATILE };
const char* const KIND_NAMES[] = {"read", "write", "atomic", "volatile access"};

Range dynamic;

// Two accesses to a byte race unless a barrier that both threads passed lies between them, so those
// of two blocks always do. The clock ticks at each barrier. Shuffles and votes do not order memory.
struct Access {
    u64 time : 48, thread : 14, kind : 2;
    const void* site;
};
struct History { Access write, reads[2]; };

std::vector<History> histories;  // for each static byte, then each dynamic one
u64 now, block_start, block_time, warp_time[MAX_THREADS / WARP], pair_time[MAX_THREADS][WARP];

// A page of global memory has histories from the launch's first write to it on, so a read before
// that is caught only in the orders where it comes later. A launch watches MAX_PAGES at most.
constexpr u64 PAGE_BYTES = 256, MAX_PAGES = 16384;
struct Allocation {
    Range range;
    std::vector<History*> pages;  // empty until the launch writes to the array
};

std::map<u64, Allocation> allocations;  // by address
Allocation constants, nowhere;
Allocation* last_allocation[1024];  // by call site
std::vector<std::unique_ptr<History[]>> page_pool;
u64 n_pages, launch_start;

// Threads may store the same value without a barrier. A hook runs before its store, so the
// comparison waits for the thread's next call.
struct {
    const void *address, *site;
    u64 size;
    Access earlier;
    char before[16];
} overwrite;

// The histories of shared memory end with their block, and those of global memory with their launch.
bool is_global;

inline bool is_of_other_block(Access earlier) {
    return is_global && earlier.time > launch_start && earlier.time < block_start;
}

inline bool is_ordered(Access earlier) {
    if (is_of_other_block(earlier)) return false;
    const int thread = earlier.thread;
    if (earlier.time < block_time || thread == running) return true;
    return thread / WARP == running / WARP &&
           (earlier.time < warp_time[running / WARP] || earlier.time < pair_time[running][thread % WARP]);
}

[[noreturn]] void fail_race(Access earlier, Kind kind, const void* site) {
    launch->fault_sites[1] = earlier.site;
    if (is_of_other_block(earlier))
        fail(site, "race in global memory between this %s and another block's %s", KIND_NAMES[kind], KIND_NAMES[earlier.kind]);
    fail(site, "race in %s memory: no %s between this %s and thread %d's %s", is_global ? "global" : "shared",
         earlier.thread / WARP == running / WARP ? "__syncwarp" : "__syncthreads", KIND_NAMES[kind],
         int(earlier.thread), KIND_NAMES[earlier.kind]);
}

void check_races(History* history, const void* address, u64 size, Kind kind, const void* site) {
    if (kind == VOLATILE) return;
    const Access access{now, u64(running), kind, site};
    for (History* byte = history; byte < history + size; byte++) {
        if (!is_ordered(byte->write) && !(kind == ATOMIC && byte->write.kind == ATOMIC)) {
            if (kind != WRITE || byte->write.kind != WRITE || size > sizeof overwrite.before)
                fail_race(byte->write, kind, site);
            overwrite = {address, site, size, byte->write};
            memcpy(overwrite.before, address, size);
            overwrite_is_pending = true;
        }
        if (kind == READ) {
            // Of the earlier readers, keep one that a later writer could still race with.
            Access& latest = byte->reads[0];
            if (is_of_other_block(latest) ||
                (int(latest.thread) != running && latest.time >= block_time && !is_of_other_block(byte->reads[1]) &&
                 (int(latest.thread) / WARP != running / WARP || is_ordered(byte->reads[1]))))
                byte->reads[1] = latest;
            latest = access;
        } else {
            for (Access read : byte->reads)
                if (!is_ordered(read)) fail_race(read, kind, site);
            byte->write = access;
        }
    }
}

void check_global(Allocation& array, const void* pointer, u64 size, Kind kind, const void* site) {
    if (array.pages.empty()) array.pages.resize(array.range.size / PAGE_BYTES + 1);
    const u64 offset = u64(pointer) - array.range.begin;
    History*& page = array.pages[offset / PAGE_BYTES];
    if (!page && kind != READ && n_pages < MAX_PAGES) {
        if (n_pages == page_pool.size()) page_pool.push_back(std::make_unique<History[]>(PAGE_BYTES));
        page = page_pool[n_pages++].get();
    }
    const u64 within = std::min(size, PAGE_BYTES - offset % PAGE_BYTES);
    if (page) check_races(page + offset % PAGE_BYTES, pointer, within, kind, site);
    if (within < size) check_global(array, (const char*)pointer + within, size - within, kind, site);
}

Allocation* find_allocation(u64 address, u64 size, Kind kind, const void* site) {
    if (constants.range.holds(address, size)) return &constants;
    if (address - dynamic.begin + 256 < sizeof dynamic_shared)
        fail(site, "out-of-bounds %s at byte %lld of %llu bytes of dynamic shared memory",
             KIND_NAMES[kind], (long long)(address - dynamic.begin), dynamic.size);
    auto after = allocations.upper_bound(address + 128);  // within the padding before an array
    if (after != allocations.begin()) {
        const Range nearest = std::prev(after)->second.range;
        if (nearest.holds(address, size)) return &std::prev(after)->second;
        if (address + 128 - nearest.begin < 2 * nearest.size + 4096)
            fail(site, "out-of-bounds %s of %llu bytes at byte %lld of an array of %llu bytes",
                 KIND_NAMES[kind], size, (long long)(address - nearest.begin), nearest.size);
    }
    fail(site, "out-of-bounds %s at %#llx, which is in no live array", KIND_NAMES[kind], address);
}

__attribute__((always_inline)) inline void check(const void* pointer, u64 size, Kind kind, const void* site) {
    const u64 address = u64(pointer);
    if (overwrite_is_pending) check_overwrite();
    if (running_stack.holds(address, size)) return;
    const Range fixed = launch->static_shared;
    is_global = false;
    if (fixed.holds(address, size)) return check_races(&histories[address - fixed.begin], pointer, size, kind, site);
    if (dynamic.holds(address, size))
        return check_races(&histories[fixed.size + address - dynamic.begin], pointer, size, kind, site);
    is_global = true;
    Allocation*& cached = last_allocation[u64(site) / 4 % std::size(last_allocation)];
    if (!cached->range.holds(address, size)) cached = find_allocation(address, size, kind, site);
    if (kind != READ || !cached->pages.empty()) check_global(*cached, pointer, size, kind, site);
}

}  // namespace

void check_overwrite() {
    overwrite_is_pending = false;
    if (memcmp(overwrite.before, overwrite.address, overwrite.size))
        fail_race(overwrite.earlier, WRITE, overwrite.site);
}

void check_atomic(const void* address, u64 size, const void* caller) {
    if (u64(address) % size) fail(caller, "misaligned atomic");
    if (running_stack.holds(u64(address), size)) fail(caller, "atomic on a local variable");
    check(address, size, ATOMIC, caller);
}

void reset_memory_checks() {
    std::fill(std::begin(last_allocation), std::end(last_allocation), &nowhere);
    for (auto& [address, array] : allocations) array.pages.clear();
    constants = {launch->constants};
    n_pages = 0, launch_start = now;
    overwrite_is_pending = false;
    dynamic = {u64(dynamic_shared), launch->dynamic_shared_bytes};
    const u64 n_bytes = launch->static_shared.size + dynamic.size;
    if (histories.size() < n_bytes) histories.resize(n_bytes);
}

void begin_block() {
    for (Range range : {launch->static_shared, dynamic}) memset((void*)range.begin, POISON, range.size);
    order_block();
    block_start = now;
}

void order_block() { block_time = ++now; }

void order_lanes(int warp, u32 mask) {
    now++;
    if (mask == ~0u) {
        warp_time[warp] = now;
        return;
    }
    for (int a = 0; a < WARP; a++)
        for (int b = 0; b < WARP; b++)
            if (mask >> a & mask >> b & 1) pair_time[warp * WARP + a][b] = now;
}

EXPORT void add_allocation(u64 address, u64 size) { allocations[address] = {{address, size}}; }
EXPORT void remove_allocation(u64 address) { allocations.erase(address); }

#define HOOK(name, size, kind) EXPORT void __tsan_##name##size(void* p) { check(p, size, kind, CALLER); }
#define HOOKS(name, kind) \
    HOOK(name, 1, kind) HOOK(name, 2, kind) HOOK(name, 4, kind) HOOK(name, 8, kind) HOOK(name, 16, kind)
HOOKS(read, READ)
HOOKS(write, WRITE)
HOOKS(volatile_read, VOLATILE)
HOOKS(volatile_write, VOLATILE)
EXPORT void __tsan_read_range(void* p, u64 size) { check(p, size, READ, CALLER); }
EXPORT void __tsan_write_range(void* p, u64 size) { check(p, size, WRITE, CALLER); }
EXPORT void __tsan_init() {}

}  // namespace emulator
