// The range of a node's targets, which tells whether it is pure and how to rescale them.
#include "nodes.cuh"

// A TargetKey is an unsigned integer that sorts as the target does: u64 for regression, else u32.
#if REGRESSION
__device__ inline TargetKey target_key(const Batch& batch, Row row) {
    const i64 bits = __double_as_longlong(__ldg(batch.targets + row.index));
    return bits ^ ((bits >> 63) | (1ull << 63));
}

__device__ inline double target_value(TargetKey key) {
    return __longlong_as_double(key ^ (((i64)~key >> 63) | (1ull << 63)));
}
#else
__device__ inline TargetKey target_key(const Batch&, Row row) { return row.target; }
#endif

struct TargetRange {
    TargetKey low = ~(TargetKey)0, high = 0;

    __device__ void add(TargetKey key) { low = min(low, key), high = max(high, key); }
    __device__ TargetRange across_warp() const { return {warp_min(low), warp_max(high)}; }
    __device__ bool is_pure() const { return low == high; }
};

// A range that several warps add to. It starts as zeros, hence the inverted low.
struct SharedRange {
    TargetKey inverted_low;
    TargetKey high;
};

__device__ inline void widen(SharedRange& shared, TargetRange range) {
    atomicMax(&shared.inverted_low, ~range.low);
    atomicMax(&shared.high, range.high);
}

__device__ inline TargetRange range_of(SharedRange shared) {
    return {~shared.inverted_low, shared.high};
}

__device__ inline TargetRange measure_targets(const Batch& batch, const Span& span) {
    constexpr int STEPS = 4;
    TargetRange range;
    for (int first = 0; first < span.n_rows; first += STEPS * WARP) {
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const int i = min(first + step * WARP + lane_index(), span.n_rows - 1);
            range.add(target_key(batch, span.rows[i]));
        }
        if (!REGRESSION) {
            range = range.across_warp();
            if (range.high - range.low == batch.n_classes - 1) break;  // it cannot widen
        }
    }
    return REGRESSION ? range.across_warp() : range;
}

#if REGRESSION
__device__ inline double power_of_two(int exponent) {
    return __longlong_as_double((i64)(exponent + 1023) << 52);
}

// Maps a range of targets to integers below 2^bits.
struct FixedPoint {
    double low;
    int step_exponent;

    __device__ FixedPoint(TargetRange range, int bits) : low(target_value(range.low)) {
        const double width = target_value(range.high) - low;
        step_exponent = max((int)(__double_as_longlong(width) >> 52) - 1022, MIN_EXPONENT) - bits;
    }
    __device__ double step() const { return power_of_two(step_exponent); }
    __device__ u64 steps(TargetKey key) const {
        return (u64)((target_value(key) - low) * power_of_two(-step_exponent));
    }
};
#endif

// Give the span's rows the targets that the node's search will use.
__device__ inline void rescale_targets(const Batch& batch, const Span& span, TargetRange range) {
#if REGRESSION
    const FixedPoint scale(range, TARGET_BITS);
#pragma unroll 4
    for (int i = lane_index(); i < span.n_rows; i += WARP)
        span.rows[i].target = scale.steps(target_key(batch, span.rows[i]));
    __syncwarp();
#endif
}
