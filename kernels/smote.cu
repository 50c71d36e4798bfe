// Make new rows between pairs of rows of a table of `Value`.
#include "neighbors/points.cuh"

// Integers move by the nearest whole amount, found without floats.
template <class Integer>
__device__ inline Integer interpolate(Integer from, Integer to, u32 step) {
    const u64 span = from < to ? (u64)to - (u64)from : (u64)from - (u64)to;
    const u64 moved = (span >> 32) * step + (((span & 0xffffffffu) * step + 0x80000000u) >> 32);
    return (Integer)(from < to ? (u64)from + moved : (u64)from - moved);
}

// If either end is NaN, the nearer end is copied.
template <class Float>
__device__ inline bool copies_an_end(Float from, Float to) { return from != from || to != to; }

template <class T>
__device__ inline T nearer_end(T from, T to, u32 step) {
    return step >> 31 ? to : from;
}

__device__ inline double interpolate(double from, double to, u32 step) {
    if (copies_an_end(from, to)) return nearer_end(from, to, step);
    return from + (to - from) * (step * 0x1p-32);
}

__device__ inline float interpolate(float from, float to, u32 step) {
    if (copies_an_end(from, to)) return nearer_end(from, to, step);
    return narrow(interpolate(widen(from), widen(to), step));
}

// Put each new row steps / 2^32 of the way from row `firsts` to row `seconds`.
//
// Threads  One per cell of the result.
// Reads    X                       (n_rows, n_features)
//          firsts, seconds, steps  (n_new,)
//          is_categorical          (n_features,) or null; these columns copy the nearer end
// Writes   interpolated            (n_new, n_features)
// Holds    Every cell lies between its two ends, and equals them if they are equal.
extern "C" __global__ void interpolate_rows(
    const Value* __restrict__ X, const i64* firsts, const i64* seconds, const u32* steps,
    const u8* is_categorical, Value* __restrict__ interpolated, i64 n_new, int n_features) {
    const i64 cell = thread_in_grid(), row = cell / n_features, column = cell % n_features;
    if (row >= n_new) return;
    const Value from = X[firsts[row] * n_features + column];
    const Value to = X[seconds[row] * n_features + column];
    const bool is_level = is_categorical && is_categorical[column];
    interpolated[cell] = is_level ? nearer_end(from, to, steps[row]) : interpolate(from, to, steps[row]);
}

// Threads  One per cell of `cells`.
// Reads    cells    (n_new, n_columns)
// Updates  interpolated  (n_new, n_features), whose `columns` become `cells`
extern "C" __global__ void place_cells(
    const Value* __restrict__ cells, const i64* __restrict__ columns, Value* __restrict__ interpolated,
    i64 n_new, int n_features, int n_columns) {
    const i64 cell = thread_in_grid(), row = cell / n_columns;
    if (row < n_new) interpolated[row * n_features + columns[cell % n_columns]] = cells[cell];
}
