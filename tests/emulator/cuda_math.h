// CUDA's arithmetic functions. `log`, `exp` and their kin are left out on purpose: their last bit
// differs between devices, so no kernel may use them.
#pragma once

#define EMULATOR_MIN_MAX(Result, A, B)                                                  \
    inline Result min(A a, B b) { return (Result)b < (Result)a ? (Result)b : (Result)a; } \
    inline Result max(A a, B b) { return (Result)b > (Result)a ? (Result)b : (Result)a; }
#define EMULATOR_INTEGERS(T)                                  \
    EMULATOR_MIN_MAX(T, T, T)                                 \
    EMULATOR_MIN_MAX(unsigned T, unsigned T, unsigned T)      \
    EMULATOR_MIN_MAX(unsigned T, T, unsigned T)               \
    EMULATOR_MIN_MAX(unsigned T, unsigned T, T)               \
    inline T abs(T a) { return a < 0 ? -a : a; }
EMULATOR_INTEGERS(int) EMULATOR_INTEGERS(long) EMULATOR_INTEGERS(long long)
inline long long llabs(long long a) { return abs(a); }
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }

// `name` for both widths, and `name`f. Parameters call the width T.
#define EMULATOR_MATH(name, parameters, arguments)                                                \
    namespace emulator::f32 {                                                                     \
    using T = float;                                                                              \
    inline auto name parameters { return __builtin_##name##f arguments; }                         \
    inline auto name##f parameters { return __builtin_##name##f arguments; }                      \
    }                                                                                             \
    namespace emulator::f64 {                                                                     \
    using T = double;                                                                             \
    inline auto name parameters { return __builtin_##name arguments; }                            \
    }                                                                                             \
    using emulator::f32::name, emulator::f32::name##f, emulator::f64::name;
#define EMULATOR_UNARY(name) EMULATOR_MATH(name, (T a), (a))
#define EMULATOR_BINARY(name) EMULATOR_MATH(name, (T a, T b), (a, b))
EMULATOR_UNARY(sqrt) EMULATOR_UNARY(fabs) EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil)
EMULATOR_UNARY(trunc) EMULATOR_UNARY(rint) EMULATOR_UNARY(nearbyint) EMULATOR_UNARY(round)
EMULATOR_UNARY(llrint) EMULATOR_UNARY(llround) EMULATOR_UNARY(ilogb)
EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax) EMULATOR_BINARY(fmod)
EMULATOR_BINARY(copysign) EMULATOR_BINARY(nextafter)
EMULATOR_MATH(fma, (T a, T b, T c), (a, b, c))
EMULATOR_MATH(ldexp, (T a, int exponent), (a, exponent))
EMULATOR_MATH(scalbn, (T a, int exponent), (a, exponent))
EMULATOR_MATH(frexp, (T a, int* exponent), (a, exponent))

#define EMULATOR_FLOAT_MIN_MAX(Result, A, B)                            \
    inline Result min(A a, B b) { return fmin(Result(a), Result(b)); }  \
    inline Result max(A a, B b) { return fmax(Result(a), Result(b)); }
#define EMULATOR_FLOATS(T)                                       \
    EMULATOR_FLOAT_MIN_MAX(T, T, T)                              \
    inline T abs(T a) { return fabs(a); }                        \
    inline bool isnan(T a) { return __builtin_isnan(a); }        \
    inline bool isinf(T a) { return __builtin_isinf(a); }        \
    inline bool isfinite(T a) { return __builtin_isfinite(a); }  \
    inline bool signbit(T a) { return __builtin_signbit(a); }
EMULATOR_FLOATS(float) EMULATOR_FLOATS(double)
EMULATOR_FLOAT_MIN_MAX(double, float, double) EMULATOR_FLOAT_MIN_MAX(double, double, float)

// Bits.
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

inline unsigned long long __brevll(unsigned long long a) {
    unsigned long long reversed = 0;
    for (int bit = 0; bit < 64; bit++) reversed |= (a >> bit & 1) << (63 - bit);
    return reversed;
}
inline unsigned __brev(unsigned a) { return __brevll(a) >> 32; }

// The place of the `offset`-th set bit from `base`, which counts; downwards if it is negative.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
    if (offset == 0) return mask >> base & 1 ? base : ~0u;
    int remaining = abs(offset);
    for (unsigned bit = base; bit < 32; bit += offset > 0 ? 1 : -1)
        if (mask >> bit & 1 && --remaining == 0) return bit;
    return ~0u;
}

namespace emulator {
inline u64 join(u32 low, u32 high) { return u64(high) << 32 | low; }
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned bytes = 0;
    for (int i = 0; i < 4; i++)
        bytes |= (emulator::join(low, high) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return bytes;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) { return emulator::join(low, high) << min(n, 32u) >> 32; }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) { return emulator::join(low, high) >> min(n, 32u); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return __funnelshift_lc(low, high, n % 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return __funnelshift_rc(low, high, n % 32); }

// Two 16-bit halves at once.
#define EMULATOR_HALVES(name, result)                                                     \
    inline unsigned name(unsigned first, unsigned second) {                               \
        auto half = [](unsigned a, unsigned b) { return (result) & 0xffffu; };            \
        return half(first & 0xffff, second & 0xffff) | half(first >> 16, second >> 16) << 16; \
    }
EMULATOR_HALVES(__vminu2, min(a, b)) EMULATOR_HALVES(__vmaxu2, max(a, b))
EMULATOR_HALVES(__vadd2, a + b) EMULATOR_HALVES(__vsub2, a - b)

#define EMULATOR_BIT_CAST(name, To, From) inline To name(From a) { return __builtin_bit_cast(To, a); }
EMULATOR_BIT_CAST(__float_as_int, int, float) EMULATOR_BIT_CAST(__int_as_float, float, int)
EMULATOR_BIT_CAST(__float_as_uint, unsigned, float) EMULATOR_BIT_CAST(__uint_as_float, float, unsigned)
EMULATOR_BIT_CAST(__double_as_longlong, long long, double)
EMULATOR_BIT_CAST(__longlong_as_double, double, long long)
inline int __double2hiint(double a) { return __double_as_longlong(a) >> 32; }
inline int __double2loint(double a) { return __double_as_longlong(a); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double(emulator::join(low, high)); }

// Directed rounding.
namespace emulator {

enum Rounding { rn, rd, ru, rz };  // as x86 numbers them

template <class T>
EMULATOR_INLINE T pinned(T value) {
    asm volatile("" : "+m"(value));
    return value;
}

// `compute` must pin its operands, so that g++ cannot move it away from the change of mode.
template <class Compute>
EMULATOR_INLINE auto rounded(Rounding mode, Compute compute) {
    if (mode == rn) return compute();
    const u32 mxcsr = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mxcsr | mode << 13);
    const auto result = pinned(compute());
    __builtin_ia32_ldmxcsr(mxcsr);
    return result;
}

// Conversions to integers saturate. NaN gives the top bit alone, or 0 from 32 bits to 32 bits.
template <class To, class From>
inline To to_integer(Rounding mode, From from) {
    const To top_bit = To(1) << (8 * sizeof(To) - 1), lowest = To(-1) < 0 ? top_bit : 0;
    const double a = from;
    if (isnan(a)) return sizeof(To) + sizeof(From) == 8 ? 0 : top_bit;
    const double whole = mode == rn ? rint(a) : mode == rd ? floor(a) : mode == ru ? ceil(a) : trunc(a);
    return whole <= double(lowest) ? lowest : whole >= double(~lowest) ? ~lowest : To(whole);
}

}  // namespace emulator

#define EMULATOR_MODES(DEFINE, ...) \
    DEFINE(rn, __VA_ARGS__) DEFINE(rd, __VA_ARGS__) DEFINE(ru, __VA_ARGS__) DEFINE(rz, __VA_ARGS__)
#define EMULATOR_ROUNDED(mode, name, parameters, result)                                       \
    inline auto name##_##mode parameters {                                                     \
        using emulator::pinned;                                                                \
        return emulator::rounded(emulator::mode, [=] { return result; });                      \
    }
#define EMULATOR_TO_INTEGER(mode, name, To, From) \
    inline To name##_##mode(From a) { return emulator::to_integer<To>(emulator::mode, a); }
#define EMULATOR_CONVERSIONS(name, T)                                                  \
    EMULATOR_MODES(EMULATOR_TO_INTEGER, __float2##name, T, float)                      \
    EMULATOR_MODES(EMULATOR_TO_INTEGER, __double2##name, T, double)                    \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##name##2float, (T a), float(pinned(a)))        \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##name##2double, (T a), double(pinned(a)))
#define EMULATOR_ARITHMETIC(letter, fused, T)                                          \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##add, (T a, T b), pinned(a) + pinned(b)) \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##sub, (T a, T b), pinned(a) - pinned(b)) \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##mul, (T a, T b), pinned(a) * pinned(b)) \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##div, (T a, T b), pinned(a) / pinned(b)) \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##rcp, (T a), 1 / pinned(a))            \
    EMULATOR_MODES(EMULATOR_ROUNDED, __##letter##sqrt, (T a), sqrt(pinned(a)))         \
    EMULATOR_MODES(EMULATOR_ROUNDED, fused, (T a, T b, T c), fma(pinned(a), b, c))
EMULATOR_CONVERSIONS(int, int) EMULATOR_CONVERSIONS(uint, unsigned)
EMULATOR_CONVERSIONS(ll, long long) EMULATOR_CONVERSIONS(ull, unsigned long long)
EMULATOR_MODES(EMULATOR_ROUNDED, __double2float, (double a), float(pinned(a)))
EMULATOR_ARITHMETIC(f, __fmaf, float) EMULATOR_ARITHMETIC(d, __fma, double)
