// The arithmetic of oblique splits, which growth and prediction share.
// See docs/internals/specification.md.
#include "common.cuh"

// What a categorical column adds to a combination: its rank, spread with a variance of about 1.
__device__ inline float level_value(u32 rank, int n_levels) {
    return (rank + 0.5f) * (3.5f / n_levels) - 1.75f;
}

// A combination is NaN where its first column is. A later column adds nothing where it is NaN.
__device__ inline float add_term(float sum, int index, float weight, float value) {
    return index && isnan(value) ? sum : sum + weight * value;
}

// A combination's code is a sign and a 15-bit float, offset so that it is linear near zero.
constexpr float CODE_OFFSET = 0.0625f;
constexpr int ZERO_CODE = 32767, DROPPED_BITS = 12;

__device__ inline u32 combination_code(float v) {
    if (isnan(v)) return MISSING_CODE;
    const u32 bits = __float_as_uint(fabsf(v) + CODE_OFFSET) - __float_as_uint(CODE_OFFSET);
    const u32 size = min(bits >> DROPPED_BITS, (u32)ZERO_CODE);
    return v < 0 ? ZERO_CODE - size : ZERO_CODE + size;
}

// The value that a code other than MISSING_CODE stands for.
__device__ inline float combination_value(u32 code) {
    const u32 size = code < ZERO_CODE ? ZERO_CODE - code : code - ZERO_CODE;
    const float value = __uint_as_float(__float_as_uint(CODE_OFFSET) + (size << DROPPED_BITS)) - CODE_OFFSET;
    return code < ZERO_CODE ? -value : value;
}
