// Measure the columns of a table of `Value`, and turn its rows into points.
#include "neighbors/points.cuh"

constexpr u64 DOUBLE_SIGN = 1ull << 63;

// An integer that sorts as the value does. Neither it nor its complement is zero.
__device__ inline u64 sort_key(double value) {
    const u64 bits = __double_as_longlong(value);
    return bits & DOUBLE_SIGN ? ~bits : bits | DOUBLE_SIGN;
}

// Find each column's least and greatest value, and whether it holds NaN.
//
// Threads  At least n_strips * n_features. A thread owns every n_strips-th row of one column.
// Reads    X      (n_rows, n_features)
// Updates  found  (3, n_features), zero before: the complement of the least value's key, the
//                 greatest value's key, and 1 for NaN. A column of NaN alone gets no keys.
extern "C" __global__ void column_ranges(
    const Value* __restrict__ X, u64* found, i64 n_rows, int n_features, int n_strips) {
    const int column = thread_in_grid() % n_features, strip = thread_in_grid() / n_features;
    if (strip >= n_strips) return;
    u64 low = 0, high = 0;
    bool has_missing = false;
#pragma unroll 8
    for (i64 row = strip; row < n_rows; row += n_strips) {
        const double value = widen(X[row * n_features + column]);
        const bool is_missing = value != value;
        has_missing |= is_missing;
        low = max(low, is_missing ? 0 : ~sort_key(value));
        high = max(high, is_missing ? 0 : sort_key(value));
    }
    atomicMax(found + column, low);
    atomicMax(found + n_features + column, high);
    if (has_missing) atomicMax(found + 2 * n_features + column, 1ull);
}

// Sum each column's values and their squares in fixed point, leaving out NaN.
//
// Threads  As in column_ranges.
// Reads    X            (n_rows, n_features)
//          lows, steps  (n_features,)  a value counts as trunc((value - low) / step) < 2^32
// Updates  sums  (4, n_features), zero before: the count, the sum, and the sums of the upper and
//                the lower halves of the squares. Each stays below 2^32 * n_rows.
extern "C" __global__ void sum_columns(
    const Value* __restrict__ X, const double* lows, const double* steps, u64* sums,
    i64 n_rows, int n_features, int n_strips) {
    const int column = thread_in_grid() % n_features, strip = thread_in_grid() / n_features;
    if (strip >= n_strips) return;
    const double low = lows[column], step = steps[column];
    u64 totals[4] = {};
    for (i64 row = strip; row < n_rows; row += n_strips) {
        const double value = widen(X[row * n_features + column]);
        if (value != value) continue;
        const u64 units = (u64)((value - low) / step);
        totals[0] += 1;
        totals[1] += units;
        totals[2] += units * units >> 32;
        totals[3] += (u32)(units * units);
    }
    for (int i = 0; i < 4; ++i) atomicAdd(sums + i * n_features + column, totals[i]);
}

// Turn rows into points: (value - origin) / scale * gain, with a column's fill in place of NaN.
//
// Threads  A warp owns WARP rows of COLUMNS_PER_THREAD columns, which share memory sectors.
// Reads    X       (n_rows, n_features)
//          metric  (3, n_features)  fills, origins and scales
// Writes   points  laid out as point_start says; not the rows that pad the last WARP
extern "C" __global__ void place_points(
    const Value* __restrict__ X, const double* __restrict__ metric, double gain,
    double* __restrict__ points, i64 n_rows, int n_features) {
    const int n_parts = (n_features + COLUMNS_PER_THREAD - 1) / COLUMNS_PER_THREAD;
    const i64 row = (i64)(warp_in_grid() / n_parts) * WARP + lane_index();
    const int first = warp_in_grid() % n_parts * COLUMNS_PER_THREAD;
    if (row >= n_rows) return;
    const double *fills = metric, *origins = fills + n_features, *scales = origins + n_features;
    for (int column = first; column < min(first + COLUMNS_PER_THREAD, n_features); ++column) {
        double value = widen(X[row * n_features + column]);
        value = (value == value ? value : fills[column]) - origins[column];
        if (scales[column] != 1) value /= scales[column];
        points[point_start(row, n_features) + column * WARP] = value * gain;
    }
}
