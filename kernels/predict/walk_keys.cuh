// Values as keys: unsigned integers in the same order, which are what a walk compares.
//
// Macros   Word  as in walk.cuh

#include "common.cuh"

constexpr Word TOP_BIT = (Word)1 << (8 * sizeof(Word) - 1);
constexpr Word MISSING_KEY = ~(Word)0;
constexpr int FLOAT_INFINITY = 0x7f800000;
constexpr i64 DOUBLE_INFINITY = 0x7ff0000000000000;

// A float's signed distance from zero, counted in floats. Comparing these, and not the floats,
// keeps float32 denormals, which the GPU would flush to zero.
__device__ inline int ordinal(float value) {
    int bits = __float_as_int(value);
    return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

__device__ inline i64 ordinal(double value) {
    i64 bits = __double_as_longlong(value);
    return bits < 0 ? -(bits & 0x7fffffffffffffff) : bits;
}

template <class Ordinal>
__device__ inline Word float_key(Ordinal place, Ordinal infinity) {
    return place > infinity || place < -infinity ? MISSING_KEY : TOP_BIT + (Word)place;
}

// Keys are unsigned, and ordered as their values are. NaN comes last.
__device__ inline Word key_of(float value) { return float_key(ordinal(value), FLOAT_INFINITY); }
__device__ inline Word key_of(double value) { return float_key(ordinal(value), DOUBLE_INFINITY); }
__device__ inline Word key_of(i64 value) { return TOP_BIT + (Word)value; }
__device__ inline Word key_of(u64 value) { return (Word)value; }

__device__ inline bool is_infinite(float value) {
    return (__float_as_int(value) & 0x7fffffff) == FLOAT_INFINITY;
}
__device__ inline bool is_infinite(double value) {
    return (__double_as_longlong(value) & 0x7fffffffffffffff) == DOUBLE_INFINITY;
}
__device__ inline bool is_infinite(i64) { return false; }
__device__ inline bool is_infinite(u64) { return false; }
