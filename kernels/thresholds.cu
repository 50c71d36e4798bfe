// Turns cuts between codes into thresholds in the columns' own units.
#include "common.cuh"
#include "values.cuh"

__device__ inline double float_midpoint(double left, double right) {
    double middle = (left + right) * 0.5;
    if (isinf(middle)) middle = left * 0.5 + right * 0.5;
    return middle < right ? middle : left;
}

// An integer as `upper + lower`, both exact in float64.
struct Halves {
    double upper, lower;

    __device__ Halves(u64 bits, Format format) {
        u64 value = format.kind == 'i' ? key_of(bits, format) - sign_bit<u64>(format) : bits;
        upper = (format.kind == 'i' ? (i64)value >> 32 : (i64)(value >> 32)) * 0x1p32;
        lower = (u32)value;
    }
};

// A thread owns a split. `lows` and `highs` are (n_features, n_codes) values.
extern "C" __global__ void place_thresholds(
    const u8* lows, const u8* highs, int n_codes, Format format, i64 n_splits, const int* feature,
    const u16* left_code, const u16* right_code, double* threshold, float* threshold_rest) {
    i64 split = thread_in_grid();
    if (split >= n_splits) return;
    double middle = __longlong_as_double(0x7ff0000000000000), rest = 0;
    if (right_code[split] != MISSING_CODE) {
        i64 first = (i64)feature[split] * n_codes;
        u64 left = load_bits<u64>(highs, first + left_code[split], format);
        u64 right = load_bits<u64>(lows, first + right_code[split], format);
        if (format.kind == 'f') {
            middle = float_midpoint(widen_float(left, format), widen_float(right, format));
        } else {
            Halves a(left, format), b(right, format);
            if (a.upper < -0x1p53 || b.upper - 0x1p53 > -b.lower) {
                // Beyond 2^53. Only the sum of the halves rounds, and its error is kept.
                double upper = (a.upper + b.upper) * 0.5, lower = (a.lower + b.lower) * 0.5;
                middle = upper + lower;
                rest = lower - (middle - upper);
            } else {
                middle = float_midpoint(a.upper + a.lower, b.upper + b.lower);
            }
        }
    }
    threshold[split] = middle;
    threshold_rest[split] = rest;
}
