// Runs one block at a time, each thread on its own stack. A warp runs until it needs the rest of
// the block, so warps drift as far apart as the barriers allow.
#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "core.h"

EXPORT uint3 threadIdx, blockIdx, blockDim, gridDim;
uint3 threadIdx, blockIdx, blockDim, gridDim;

extern "C" void switch_stack(void** save, void* resume);
asm(R"(
    .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace emulator {

Launch* launch;
int running;
Range running_stack;

namespace {

struct Thread {
    void* stack_pointer;
    uint3 index;
    // Where it waits, and with what.
    Operation operation;
    u32 mask;
    int source_lane, line;
    const void* site;
    u64 value, result;
};

struct Warp { u32 alive, waiting; };

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
int ready[MAX_THREADS], n_ready;  // the last runs next
int at_barrier[MAX_THREADS], n_at_barrier, n_true, n_alive;
Votes votes;
void* scheduler_stack;
char* stacks;
u64 random_state;

u32 random_below(u32 bound) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return (random_state >> 32) * bound >> 32;
}

template <class T>
void shuffle(T* items, u32 count) {
    for (u32 i = count; i > 1; i--) std::swap(items[i - 1], items[random_below(i)]);
}

uint3 unravel(u64 number, uint3 shape) {
    return {u32(number % shape.x), u32(number / shape.x % shape.y), u32(number / shape.x / shape.y)};
}

#define FOR_LANES(lane, mask) \
    for (u32 rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

inline void run_next(void** save) {
    if (n_ready == 0) return switch_stack(save, scheduler_stack);
    int next = ready[--n_ready];
    running = next;
    running_stack.begin = u64(stacks + next * STACK_BYTES);
    threadIdx = threads[next].index;
    if (save != &threads[next].stack_pointer) switch_stack(save, threads[next].stack_pointer);
}

void release_barrier_if_full() {
    if (n_at_barrier == 0 || n_at_barrier < n_alive) return;
    votes = {n_true, n_at_barrier};
    std::copy_n(at_barrier, n_at_barrier, ready);
    shuffle(ready, n_ready = n_at_barrier);
    n_at_barrier = n_true = 0;
    order_block();
}

void run_thread() {
    launch->entry(launch->arguments);
    if (overwrite_is_pending) check_overwrite();
    warps[running / WARP].alive &= ~(1u << running % WARP);
    n_alive--;
    release_barrier_if_full();
    run_next(&threads[running].stack_pointer);
}

u64 combine(Operation operation, long long a, long long b) {
    switch (operation) {
        case REDUCE_ADD: return a + b;
        case REDUCE_MIN: return std::min(a, b);
        case REDUCE_MAX: return std::max(a, b);
        case REDUCE_AND: return a & b;
        case REDUCE_XOR: return a ^ b;
        default: return a | b;
    }
}

void exchange(Operation operation, Thread* lanes, u32 mask) {
    if (operation == SYNC_WARP) {
        order_lanes(running / WARP, mask);
    } else if (operation == SHUFFLE) {
        FOR_LANES(lane, mask) {
            int source = lanes[lane].source_lane;
            lanes[lane].result = mask >> source & 1 ? lanes[source].value : ~0ull / 255 * POISON;
        }
    } else if (operation == MATCH_ANY) {
        FOR_LANES(lane, mask) {
            u32 equal = 0;
            for (int other = 0; other < WARP; other++)
                equal |= u32(lanes[other].value == lanes[lane].value) << other;
            lanes[lane].result = equal & mask;
        }
    } else {
        u64 total = lanes[__builtin_ctz(mask)].value;
        FOR_LANES(lane, mask & (mask - 1)) total = combine(operation, total, lanes[lane].value);
        FOR_LANES(lane, mask) lanes[lane].result = total;
    }
}

void release_lanes_if_agreed(const Thread& last) {
    const int first = running / WARP * WARP;
    Thread* lanes = threads + first;
    FOR_LANES(lane, last.mask) {
        const Thread& other = lanes[lane];
        if (other.mask != last.mask) return;  // it may yet come here from a smaller group
        if (other.operation != last.operation || other.line != last.line) {
            launch->fault_sites[1] = other.site;
            fail(last.site, "lane %u is at a different warp intrinsic", lane);
        }
    }
    exchange(last.operation, lanes, last.mask);
    warps[running / WARP].waiting &= ~last.mask;
    const u32 draw = random_below(WARP * WARP), stride = draw / WARP | 1;
    for (u32 i = 0; i < WARP; i++) {
        u32 lane = (draw + i * stride) % WARP;
        if (last.mask >> lane & 1) ready[n_ready++] = first + lane;
    }
}

[[noreturn]] void explain_deadlock() {
    const Warp* warp = std::find_if(warps, std::end(warps), [](Warp w) { return w.waiting; });
    const int first = (warp - warps) * WARP;
    const Thread& stuck = threads[first + __builtin_ctz(warp->waiting)];
    threadIdx = stuck.index;
    FOR_LANES(lane, stuck.mask) {
        const bool is_waiting = warp->waiting >> lane & 1;
        if (is_waiting && threads[first + lane].mask == stuck.mask) continue;
        if (!(warp->alive >> lane & 1))
            fail(stuck.site, "the mask %#x names lane %u, which has exited", stuck.mask, lane);
        launch->fault_sites[1] = threads[first + lane].site;
        fail(stuck.site, "the mask %#x names lane %u, which waits %s", stuck.mask, lane,
             is_waiting ? "with another mask" : "at __syncthreads");
    }
    fail(stuck.site, "deadlock");
}

void run_block(int n_threads) {
    std::fill(warps, std::end(warps), Warp{});
    for (int thread = 0; thread < n_threads; thread++) {
        // Staggered, or every stack's top would fall in the same cache set.
        auto top = (void**)(stacks + (thread + 1) * STACK_BYTES - thread % 61 * 320);
        top[-1] = nullptr;
        top[-2] = (void*)run_thread;
        threads[thread].stack_pointer = top - 8;
        warps[thread / WARP].alive |= 1u << thread % WARP;
        ready[thread] = thread;
    }
    shuffle(ready, n_ready = n_alive = n_threads);
    n_at_barrier = n_true = 0;
    begin_block();
    run_next(&scheduler_stack);
    if (n_alive) explain_deadlock();
}

}  // namespace

u64 sync_warp(Operation operation, u32 mask, u64 value, int source_lane, int line) {
    if (overwrite_is_pending) check_overwrite();
    Thread& self = threads[running];
    const u32 lane = running % WARP;
    if (!(mask >> lane & 1)) fail(CALLER, "the mask %#x leaves out the calling lane %u", mask, lane);
    self.operation = operation, self.mask = mask, self.source_lane = source_lane;
    self.line = line, self.site = CALLER, self.value = value;
    u32& waiting = warps[running / WARP].waiting;
    waiting |= 1u << lane;
    if ((waiting & mask) == mask) release_lanes_if_agreed(self);
    run_next(&self.stack_pointer);
    return self.result;
}

Votes sync_block(bool vote, int line) {
    if (overwrite_is_pending) check_overwrite();
    Thread& self = threads[running];
    self.line = line, self.site = CALLER;
    if (n_at_barrier && threads[at_barrier[0]].line != line) {
        launch->fault_sites[1] = threads[at_barrier[0]].site;
        fail(CALLER, "divergent barrier: thread %d is at a different __syncthreads", at_barrier[0]);
    }
    at_barrier[n_at_barrier++] = running;
    n_true += vote;
    release_barrier_if_full();
    run_next(&self.stack_pointer);
    return votes;
}

void run_grid() {
    if (!stacks) {
        stacks = (char*)mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        for (int thread = 0; thread < MAX_THREADS; thread++)
            mprotect(stacks + thread * STACK_BYTES, 4096, PROT_NONE);
        running_stack.size = STACK_BYTES;
    }
    gridDim = launch->grid, blockDim = launch->block, random_state = launch->seed;
    const int n_threads = blockDim.x * blockDim.y * blockDim.z;
    for (int thread = 0; thread < n_threads; thread++) threads[thread].index = unravel(thread, blockDim);

    static std::vector<u32> blocks;  // static, since a fault leaves without unwinding
    blocks.resize(u64(gridDim.x) * gridDim.y * gridDim.z);
    std::iota(blocks.begin(), blocks.end(), 0);
    shuffle(blocks.data(), blocks.size());
    for (u32 block : blocks) {
        blockIdx = unravel(block, gridDim);
        run_block(n_threads);
    }
}

}  // namespace emulator
