// The extremes of a node's targets and weights, which tell whether it is pure and how to rescale.
#include "grow/nodes.cuh"
#include "grow/weights.cuh"

// A TargetKey is an unsigned integer that sorts as the target does: u64 for regression, else u32.
#if REGRESSION
__device__ inline TargetKey target_key(const Batch& batch, Row row) {
    return ordered_bits(__ldg(batch.targets + row.index));
}
#else
__device__ inline TargetKey target_key(const Batch&, Row row) { return row.target; }
#endif

// Each field is a maximum, so zeros stand for no rows.
struct Extremes {
    TargetKey inverted_low;
    TargetKey high;
    u32 heaviest;
};

__device__ inline TargetKey low_of(const Extremes& extremes) { return ~extremes.inverted_low; }
__device__ inline bool is_pure(const Extremes& extremes) { return low_of(extremes) == extremes.high; }

__device__ inline void widen(Extremes& extremes, TargetKey key, u32 weight) {
    extremes = {max(extremes.inverted_low, ~key), max(extremes.high, key), max(extremes.heaviest, weight)};
}

__device__ inline void widen_atomically(Extremes& shared, Extremes part) {
    atomicMax(&shared.inverted_low, part.inverted_low);
    atomicMax(&shared.high, part.high);
    if (part.heaviest) atomicMax(&shared.heaviest, part.heaviest);
}

#if REGRESSION
// The targets span less than 2 to this power.
__device__ inline int range_exponent(const Extremes& extremes) {
    return max(exponent_of(from_ordered_bits(extremes.high) - from_ordered_bits(low_of(extremes))), MIN_EXPONENT);
}

// How far a target lies above the least, from 0 up to 2^bits.
__device__ inline double rescaled(const Extremes& extremes, TargetKey key, int bits) {
    return (from_ordered_bits(key) - from_ordered_bits(low_of(extremes))) * power_of_two(bits - range_exponent(extremes));
}

// The way back, for 0 bits.
__device__ inline double unscaled(const Extremes& extremes, double share) {
    return from_ordered_bits(low_of(extremes)) + share * power_of_two(range_exponent(extremes));
}
#endif
