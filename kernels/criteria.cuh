// Scores and gains of cuts. docs/algorithm.md fixes the order of every operation.
#include "scales.cuh"

// Two criteria compare the sides' mean targets; the others add a term for each class.
constexpr bool BY_MEANS = CRITERION == SQUARED_ERROR || CRITERION == TWO_CLASS_GINI;

// A sum over some thousands of rows. Only weight times target can outgrow 32 bits.
#if WEIGHTED && REGRESSION
typedef u64 Sum;
#else
typedef u32 Sum;
#endif

constexpr double NO_SCORE = -1e300;
constexpr double SCORE_PER_LACK = -0x1p60;  // below any valid score

// x * log2(x) for a whole number x, by a series, since library logarithms differ in the last bit.
__device__ inline double x_log_x(double x) {
    if (x == 0) return 0;
    const i64 bits = __double_as_longlong(x);
    // x = m * 2^exponent, with m in [0.75, 1.5).
    const i64 exponent = ((bits + (1ll << 51)) >> 52) - 1023;
    const double m = __longlong_as_double(bits - (exponent << 52));
    const double s = (m - 1) / (m + 1), z = s * s;
    constexpr double TWO_OVER_LN_2 = 2.8853900817779268;
    double p = TWO_OVER_LN_2 / 21;
#pragma unroll
    for (int i = 9; i >= 0; --i) p = p * z + TWO_OVER_LN_2 / (2 * i + 1);
    return x * ((int)exponent + s * p);
}

__device__ inline double class_term(double weight) {
    return CRITERION == ENTROPY ? x_log_x(weight) : weight * weight;
}

// One side of a cut, or a whole node.
struct Side {
    double weight = 0;
    double sum = 0;  // of weight times target, or of the classes' terms

    __device__ void add_class(double class_weight) {
        weight += class_weight;
        sum += class_term(class_weight);
    }
};

// Neither side is empty.
__device__ inline double score_cut(Side left, Side right) {
    if (BY_MEANS) {
        const double d = left.sum * (left.weight + right.weight) - (left.sum + right.sum) * left.weight;
        return (d * d) / (left.weight * right.weight);
    }
    if (CRITERION == GINI)
        return (left.sum * right.weight + right.sum * left.weight) / (left.weight * right.weight);
    return (left.sum + right.sum) - (x_log_x(left.weight) + x_log_x(right.weight));
}

// The fall in weight times impurity, in the units of the real weights and targets.
__device__ inline double gain_of(double score, Side node, const Scale& scale) {
#if REGRESSION
    const double step = power_of_two(range_exponent(scale.extremes) - TARGET_BITS);
    const double gain = ((score / node.weight) * step) * step;
#else
    const double uncut = CRITERION == GINI ? node.sum / node.weight : node.sum - x_log_x(node.weight);
    const double gain = BY_MEANS ? (score / node.weight) * 2 : score > uncut ? score - uncut : 0;
#endif
    return gain * power_of_two(scale.unit_exponent);
}
