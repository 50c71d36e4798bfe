// A row's real weight in a tree, and the 16-bit float that the split search carries in its place.
#include "grow/batch.cuh"

__device__ inline bool is_weighted(const Batch& batch) { return batch.weights || batch.class_factors; }

__device__ inline u32 draws_of_row(const Batch& batch, int tree, u32 row) {
    return batch.counts ? batch.counts[(i64)tree * batch.n_table_rows + row] : 1;
}

__device__ inline double real_weight(const Batch& batch, int tree, Row row) {
    double weight = draws_of_row(batch, tree, row.index);
    if (batch.weights) weight *= batch.weights[row.index];
    if (batch.class_factors) weight *= batch.class_factors[(i64)tree * batch.n_classes + row.target];
    return weight;
}

// Six bits of exponent, from 2^0 up, and ten of fraction. Packed weights sort as the weights do.
constexpr int FRACTION_BITS = 10;

__device__ inline u16 pack_weight(double weight) {
    const i64 bits = __double_as_longlong(fmin(fmax(weight, 1.0), 0x1p63)) - (1023ll << 52);
    return (bits + (1ll << (51 - FRACTION_BITS))) >> (52 - FRACTION_BITS);
}

// The weight in whole units of 2^unit_exponent, and at least 1.
__device__ inline u32 unpack_weight(u32 packed, int unit_exponent) {
    const float units = __uint_as_float((packed << (23 - FRACTION_BITS)) + ((127 - unit_exponent) << 23));
    return max((u32)(units + 0.5f), 1u);
}

__device__ inline double power_of_two(int exponent) {
    return __longlong_as_double((i64)(exponent + 1023) << 52);
}

// As `frexp` gives it, for a normal number.
__device__ inline int exponent_of(double x) { return (int)(__double_as_longlong(x) >> 52) - 1022; }
