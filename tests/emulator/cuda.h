// The CUDA language for g++: qualifiers, vectors, barriers, warp intrinsics and atomics.
// Like NVRTC it offers no standard header, which also keeps compiles short.
#pragma once
#include "interface.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_assume(condition) assert(condition)
#define assert(condition) ((condition) ? void() : emulator::trap("failed assertion: " #condition))
// Blocks run one at a time on one thread. This is the one storage class that may follow `extern`,
// is static inside a function, and gathers its variables where they can be poisoned.
#define __shared__ thread_local
// Otherwise g++ could move a load past a barrier, which is only a call to it.
#define __restrict__

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using dim3 = uint3;

#pragma GCC visibility push(default)
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" int printf(const char*, ...);
#pragma GCC visibility pop
constexpr int warpSize = 32;

#define EMULATOR_INLINE __attribute__((always_inline)) inline

#define EMULATOR_VECTORS(name, T)                                                      \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };      \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
struct int3 { int x, y, z; };
struct float3 { float x, y, z; };
inline int3 make_int3(int x, int y, int z) { return {x, y, z}; }
inline uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }

#include "cuda_math.h"

// Loads and stores with cache hints.
#define EMULATOR_LOAD(name) template <class T> inline T name(const T* p) { return *p; }
#define EMULATOR_STORE(name) \
    template <class T> inline void name(T* p, decltype(T()) value) { *p = value; }
EMULATOR_LOAD(__ldg) EMULATOR_LOAD(__ldca) EMULATOR_LOAD(__ldcg)
EMULATOR_LOAD(__ldcs) EMULATOR_LOAD(__ldlu) EMULATOR_LOAD(__ldcv)
EMULATOR_STORE(__stwb) EMULATOR_STORE(__stcg) EMULATOR_STORE(__stcs) EMULATOR_STORE(__stwt)
#define memcpy __builtin_memcpy
#define memset __builtin_memset

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
[[noreturn]] EMULATOR_INLINE void __trap() { emulator::trap("__trap()"); }

// Barriers and warp intrinsics. Threads must meet at the same line.
#define EMULATOR_LINE int line = __builtin_LINE()

EMULATOR_INLINE void __syncthreads(EMULATOR_LINE) { emulator::sync_block(false, line); }
EMULATOR_INLINE int __syncthreads_count(int vote, EMULATOR_LINE) {
    return emulator::sync_block(vote, line).n_true;
}
EMULATOR_INLINE int __syncthreads_or(int vote, EMULATOR_LINE) { return __syncthreads_count(vote, line) > 0; }
EMULATOR_INLINE int __syncthreads_and(int vote, EMULATOR_LINE) { return !__syncthreads_or(!vote, line); }
EMULATOR_INLINE void __syncwarp(unsigned mask = ~0u) { emulator::sync_warp(emulator::SYNC_WARP, mask, 0, 0, 0); }

namespace emulator {

EMULATOR_INLINE int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}

template <class T>
EMULATOR_INLINE u64 to_bits(T value) {
    if constexpr (sizeof(T) == 4) return __builtin_bit_cast(u32, value);
    else return __builtin_bit_cast(u64, value);
}

// `place` counts within the lane's group of `width`; outside it, a lane gets its own value.
template <class T>
EMULATOR_INLINE T shuffle(u32 mask, T value, u32 place, u32 width, int line) {
    if (width - 1 > 31 || width & (width - 1)) trap("a shuffle's width must be a power of two up to 32");
    const int source = place < width ? (lane() & -width) + place : lane();
    const u64 bits = sync_warp(SHUFFLE, mask, to_bits(value), source, line);
    if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, u32(bits));
    else return __builtin_bit_cast(T, bits);
}

}  // namespace emulator

// Overloads, not templates, so that narrow integers are promoted and structs refused, as in CUDA.
#define EMULATOR_SHUFFLES(T)                                                                        \
    EMULATOR_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32, EMULATOR_LINE) { \
        return emulator::shuffle(mask, value, source & (width - 1), width, line);                   \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned step, int width = 32, EMULATOR_LINE) { \
        return emulator::shuffle(mask, value, (emulator::lane() & (width - 1)) - step % 32, width, line); \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned step, int width = 32, EMULATOR_LINE) { \
        return emulator::shuffle(mask, value, (emulator::lane() & (width - 1)) + step % 32, width, line); \
    }                                                                                               \
    EMULATOR_INLINE T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, EMULATOR_LINE) { \
        const int lane = emulator::lane(), source = (lane ^ flip) & 31; /* earlier groups too */    \
        return emulator::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source, 32, line); \
    }                                                                                               \
    EMULATOR_INLINE unsigned __match_any_sync(unsigned mask, T value, EMULATOR_LINE) {              \
        return emulator::sync_warp(emulator::MATCH_ANY, mask, emulator::to_bits(value), 0, line);   \
    }                                                                                               \
    EMULATOR_INLINE unsigned __match_all_sync(unsigned mask, T value, int* all, EMULATOR_LINE) {    \
        return (*all = __match_any_sync(mask, value, line) == mask) ? mask : 0;                     \
    }
EMULATOR_SHUFFLES(int) EMULATOR_SHUFFLES(unsigned) EMULATOR_SHUFFLES(float) EMULATOR_SHUFFLES(double)
EMULATOR_SHUFFLES(long) EMULATOR_SHUFFLES(unsigned long)
EMULATOR_SHUFFLES(long long) EMULATOR_SHUFFLES(unsigned long long)

EMULATOR_INLINE unsigned __ballot_sync(unsigned mask, int vote, EMULATOR_LINE) {
    return emulator::sync_warp(emulator::BALLOT, mask, unsigned(vote != 0) << emulator::lane(), 0, line);
}
EMULATOR_INLINE int __any_sync(unsigned mask, int vote, EMULATOR_LINE) { return __ballot_sync(mask, vote, line) != 0; }
EMULATOR_INLINE int __all_sync(unsigned mask, int vote, EMULATOR_LINE) { return __ballot_sync(mask, vote, line) == mask; }
// The least that hardware promises.
inline unsigned __activemask() { return 1u << emulator::lane(); }

#if __CUDA_ARCH__ >= 800
#define EMULATOR_REDUCE(name, OPERATION, T)                                                  \
    EMULATOR_INLINE T __reduce_##name##_sync(unsigned mask, T value, EMULATOR_LINE) {        \
        return emulator::sync_warp(emulator::OPERATION, mask, (long long)value, 0, line);    \
    }
EMULATOR_REDUCE(add, REDUCE_ADD, int) EMULATOR_REDUCE(add, REDUCE_ADD, unsigned)
EMULATOR_REDUCE(min, REDUCE_MIN, int) EMULATOR_REDUCE(min, REDUCE_MIN, unsigned)
EMULATOR_REDUCE(max, REDUCE_MAX, int) EMULATOR_REDUCE(max, REDUCE_MAX, unsigned)
EMULATOR_REDUCE(and, REDUCE_AND, unsigned) EMULATOR_REDUCE(or, REDUCE_OR, unsigned)
EMULATOR_REDUCE(xor, REDUCE_XOR, unsigned)
#endif

// Atomics, for exactly the types that CUDA has.
#define EMULATOR_UNCHECKED __attribute__((noipa, no_sanitize("thread", "undefined"))) inline
#define EMULATOR_ATOMIC(name, T, result, ...)                                       \
    EMULATOR_UNCHECKED T name(T* address, __VA_ARGS__ T value) {                    \
        emulator::check_atomic(address, sizeof(T), __builtin_return_address(0));    \
        const T old = *address;                                                     \
        *address = result;                                                          \
        return old;                                                                 \
    }
#define EMULATOR_INTEGER_ATOMICS(T)                                                 \
    EMULATOR_ATOMIC(atomicMin, T, value < old ? value : old)                        \
    EMULATOR_ATOMIC(atomicMax, T, value > old ? value : old)                        \
    EMULATOR_ATOMIC(atomicAnd, T, old & value)                                      \
    EMULATOR_ATOMIC(atomicOr, T, old | value)                                       \
    EMULATOR_ATOMIC(atomicXor, T, old ^ value)
#define EMULATOR_WORD_ATOMICS(T)                                                    \
    EMULATOR_ATOMIC(atomicAdd, T, old + value)                                      \
    EMULATOR_ATOMIC(atomicExch, T, value)                                           \
    EMULATOR_ATOMIC(atomicCAS, T, old == expected ? value : old, T expected,)       \
    EMULATOR_INTEGER_ATOMICS(T)
EMULATOR_WORD_ATOMICS(int) EMULATOR_WORD_ATOMICS(unsigned) EMULATOR_WORD_ATOMICS(unsigned long long)
EMULATOR_INTEGER_ATOMICS(long long)
EMULATOR_ATOMIC(atomicSub, int, old - value)
EMULATOR_ATOMIC(atomicSub, unsigned, old - value)
EMULATOR_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
EMULATOR_ATOMIC(atomicAdd, float, old + value)
EMULATOR_ATOMIC(atomicAdd, double, old + value)
EMULATOR_ATOMIC(atomicExch, float, value)
EMULATOR_ATOMIC(atomicCAS, unsigned short, old == expected ? value : old, unsigned short expected,)

// What mutate.py puts in an atomic's place.
#define EMULATOR_PLAIN(name, result, ...)                               \
    template <class T>                                                  \
    inline T plain##name(T* address, __VA_ARGS__ decltype(T()) value) { \
        const T old = *address;                                         \
        *address = result;                                              \
        return old;                                                     \
    }
EMULATOR_PLAIN(Add, old + value) EMULATOR_PLAIN(Max, value > old ? value : old) EMULATOR_PLAIN(Or, old | value)
EMULATOR_PLAIN(CAS, old == expected ? value : old, decltype(T()) expected,)

// For the entry points that native.py appends to a source.
#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default"), no_sanitize("thread", "undefined")))
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];
thread_local char emulator_anchor;

// The library's own addresses, and those of the calling thread's static shared memory.
EMULATOR_EXPORT void emulator_locate(void** addresses) {
    addresses[0] = __ehdr_start, addresses[1] = _end, addresses[2] = &emulator_anchor;
}

namespace emulator {
constexpr int max_threads(int n_threads = 1024, int = 0, int = 0) { return n_threads; }
}
