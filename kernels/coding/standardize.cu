// Centre and scale a table's columns, as oblique splits read them.
// See docs/internals/specification.md.
#include "common.cuh"
#include "values.cuh"

constexpr double LEAST_NORMAL = 0x1p-126;  // smaller float32 values count as zero

// Threads  One per cell.
// Reads    X         (n_rows, n_features) of any format
//          scaling   (2, n_features)  centres and factors
// Writes   result    (n_rows, n_features)
// Updates  infinite  raised to n_features - column for each column that holds infinity
extern "C" __global__ void standardize(
    const u8* __restrict__ X, Format format, const double* __restrict__ scaling,
    float* __restrict__ result, int* infinite, i64 n_cells, int n_features) {
    const i64 cell = thread_in_grid();
    if (cell >= n_cells) return;
    const int column = cell % n_features, n_unused = 64 - format.n_bits;
    const u64 bits = load_bits<u64>(X, cell, format);
    double value;
    if (format.kind == 'f') {
        const u64 magnitude = bits & ~sign_bit<u64>(format), infinity = infinity_bits<u64>(format);
        if (magnitude == infinity) atomicMax(infinite, n_features - column);
        value = magnitude < infinity ? widen_float(bits, format) : __longlong_as_double(-1ll);
    } else {
        value = format.kind == 'i' ? (double)((i64)(bits << n_unused) >> n_unused) : (double)bits;
    }
    value = (value - scaling[column]) * scaling[n_features + column];
    if (value > MAX_STANDARD_VALUE) value = MAX_STANDARD_VALUE;
    if (value < -MAX_STANDARD_VALUE) value = -MAX_STANDARD_VALUE;
    result[cell] = fabs(value) < LEAST_NORMAL ? 0.0f : (float)value;
}
