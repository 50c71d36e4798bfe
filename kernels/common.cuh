// Types and warp-wide helpers. Every lane of a full warp calls a warp_* function together.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef long long i64;

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// Dynamic shared memory, aligned to 16 bytes. A kernel casts it to what it needs.
extern __shared__ uint4 dynamic_shared[];

// These four are for one-dimensional launches.
__device__ inline int lane_index() { return threadIdx.x % WARP; }
__device__ inline int warp_in_block() { return threadIdx.x / WARP; }
__device__ inline i64 thread_in_grid() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline int warp_in_grid() { return blockIdx.x * (blockDim.x / WARP) + warp_in_block(); }

// How many of the lanes in `lanes` come before this one.
__device__ inline int lanes_before(u32 lanes) { return __popc(lanes & ((1u << lane_index()) - 1)); }

template <class T, class Combine>
__device__ inline T warp_reduce(T value, Combine combine) {
    for (int step = WARP / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

template <class T>
__device__ inline T warp_min(T value) {
    return warp_reduce(value, [](T a, T b) { return b < a ? b : a; });
}

template <class T>
__device__ inline T warp_max(T value) {
    return warp_reduce(value, [](T a, T b) { return b > a ? b : a; });
}

template <class T>
__device__ inline T warp_sum(T value) {
    return warp_reduce(value, [](T a, T b) { return a + b; });
}

#if __CUDA_ARCH__ >= 800
__device__ inline u32 warp_min(u32 value) { return __reduce_min_sync(ALL_LANES, value); }
__device__ inline u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
__device__ inline u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
#endif

__device__ inline u64 warp_max(u64 value) {
    const u32 high = warp_max((u32)(value >> 32));
    return (u64)high << 32 | warp_max(value >> 32 == high ? (u32)value : 0u);
}

__device__ inline u64 warp_min(u64 value) { return ~warp_max(~value); }

// An unsigned integer that sorts as a double does, and the way back.
__device__ inline u64 ordered_bits(double value) {
    const i64 bits = __double_as_longlong(value);
    return bits ^ ((bits >> 63) | (1ull << 63));
}

__device__ inline double from_ordered_bits(u64 key) {
    return __longlong_as_double(key ^ (((i64)~key >> 63) | (1ull << 63)));
}

// The sum of the values in this lane and those before it.
template <class T>
__device__ inline T warp_running_sum(T value) {
    for (int step = 1; step < WARP; step *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_index() >= step) value += earlier;
    }
    return value;
}
