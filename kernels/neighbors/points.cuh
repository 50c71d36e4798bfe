// A table's values as float64, and the layout of points.
#include "common.cuh"
#include "values.cuh"

constexpr u32 FLOAT_SIGN = 0x80000000u, FLOAT_EXPONENT = 0x7f800000u;
constexpr double DENORMAL_STEP = 0x1p-149, LEAST_NORMAL = 0x1p-126;

template <class T>
__device__ inline double widen(T value) { return (double)value; }

// The GPU's own conversions flush float32 denormals, so those go through their bits.
__device__ inline double widen(float value) {
    const u32 bits = __float_as_uint(value);
    return bits & FLOAT_EXPONENT ? (double)value : widen_float(bits, {'f', 32});
}

__device__ inline float narrow(double value) {
    if (fabs(value) >= LEAST_NORMAL) return (float)value;
    const u32 sign = __double_as_longlong(value) < 0 ? FLOAT_SIGN : 0;
    return __uint_as_float(sign | (u32)rint(fabs(value) / DENORMAL_STEP));
}

// Points are float64 (ceil(n_rows / WARP), n_features, WARP), so that a warp reads one column of
// its rows at once. A row's first column lies here, and each later one WARP further on.
__device__ inline i64 point_start(i64 row, int n_features) {
    return row / WARP * WARP * n_features + row % WARP;
}
