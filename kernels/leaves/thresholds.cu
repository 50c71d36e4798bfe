// Turns cuts between codes into thresholds in the columns' own units.
#include "neighbors/points.cuh"

__device__ inline double float_midpoint(double left, double right) {
    double middle = (left + right) * 0.5;
    if (isinf(middle)) middle = left * 0.5 + right * 0.5;
    return middle < right ? middle : left;
}

__device__ inline double float_between(double left, double right, double fraction) {
    double point = left * (1 - fraction) + right * fraction;
    return left < point && point < right ? point : left;
}

// The greatest float64 whose nearest float32 is at most `limit`. Keys count float32 values without
// flushing denormals, and a tie rounds to the even one.
__device__ inline double before_rounding(double limit) {
    const Format single = {'f', 32};
    auto value_of = [&](u32 key) { return widen_float(bits_of(key, single), single); };
    u32 key = key_of(__float_as_uint(narrow(limit)), single);
    if (value_of(key) > limit) --key;
    const double middle = (value_of(key) + value_of(key + 1)) * 0.5;
    if (key % 2 == 0) return middle;
    return __longlong_as_double(__double_as_longlong(middle) + (middle < 0 ? 1 : -1));
}

// An integer of any width, extended to 64 bits.
__device__ inline u64 widen_integer(u64 bits, Format format) {
    return format.kind == 'i' ? key_of(bits, format) - sign_bit<u64>(format) : bits;
}

// A widened integer as `upper + lower`, both exact in float64.
struct Halves {
    double upper, lower;

    __device__ Halves(u64 value, Format format) {
        upper = (format.kind == 'i' ? (i64)value >> 32 : (i64)(value >> 32)) * 0x1p32;
        lower = (u32)value;
    }
};

// A thread owns a split. `lows` and `highs` are (n_features, n_codes) values, unless `starts` says
// where each column's begin. A threshold lies midway across its gap if `fractions` is null, and
// else at its fraction, which is below 1. Where the gap's ends differ in float32, it then moves to
// a boundary between two float32 values.
extern "C" __global__ void place_thresholds(
    const u8* lows, const u8* highs, int n_codes, const i64* starts, Format format, i64 n_splits,
    const int* feature, const u16* left_code, const u16* right_code, const double* fractions,
    double* threshold, float* threshold_rest) {
    i64 split = thread_in_grid();
    if (split >= n_splits) return;
    bool is_apart = false;
    auto divide = [&](double left, double right) {
        const double low = widen(narrow(left)), high = widen(narrow(right));
        is_apart = low < high && !isinf(high - low);
        if (is_apart) left = low, right = high;
        const double point = fractions ? float_between(left, right, fractions[split])
                                       : float_midpoint(left, right);
        return is_apart ? before_rounding(point) : point;
    };
    double point = __longlong_as_double(0x7ff0000000000000), rest = 0;
    if (right_code[split] != MISSING_CODE) {
        i64 first = starts ? starts[feature[split]] : (i64)feature[split] * n_codes;
        u64 left = load_bits<u64>(highs, first + left_code[split], format);
        u64 right = load_bits<u64>(lows, first + right_code[split], format);
        if (format.kind == 'f') {
            point = divide(widen_float(left, format), widen_float(right, format));
        } else {
            left = widen_integer(left, format), right = widen_integer(right, format);
            Halves a(left, format), b(right, format);
            point = divide(a.upper + a.lower, b.upper + b.lower);
            const bool is_wide = a.upper < -0x1p53 || b.upper - 0x1p53 > -b.lower;
            // A wide integer may lie above its float64.
            if (is_wide && (!is_apart || point == a.upper + a.lower)) {
                if (fractions) {  // narrow the gap to the two integers around that point
                    left += (u64)((double)(right - left) * fractions[split]);
                    a = Halves(left, format), b = Halves(left + 1, format);
                }
                // Beyond 2^53. Only the sum of the halves rounds, and its error is kept.
                double upper = (a.upper + b.upper) * 0.5, lower = (a.lower + b.lower) * 0.5;
                point = upper + lower;
                rest = lower - (point - upper);
            }
        }
    }
    threshold[split] = point;
    threshold_rest[split] = rest;
}
