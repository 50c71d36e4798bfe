// Scores and gains of cuts. docs/internals/specification.md fixes the order of every operation.
//
// Macros   SHORT_TOTALS  whether a node weighs less than SHORT_SUM: it has one warp and no weights
//          Total         the type of a sum over a node's rows: u64 for large nodes, else that of Sum
//          Terms         what a Side adds up: double for class terms that need it, else Total
#include "grow/scales.cuh"

// Two criteria compare the sides' mean targets; the others add a term for each class.
constexpr bool BY_MEANS = CRITERION == SQUARED_ERROR || CRITERION == TWO_CLASS_GINI;

// A sum over some thousands of rows. Only weight times target can outgrow 32 bits.
#if WEIGHTED && REGRESSION
typedef u64 Sum;
#else
typedef u32 Sum;
#endif

// Products of short totals are exact in float64, so integers give the same bits, and most GPUs
// multiply those far faster.
#if SHORT_TOTALS
typedef i64 Product;
#else
typedef double Product;
#endif

constexpr double NO_SCORE = -1e300;
constexpr double SCORE_PER_LACK = -0x1p60;  // below any valid score

__device__ inline double warp_best(double score) { return from_ordered_bits(warp_max(ordered_bits(score))); }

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

__device__ inline Terms class_term(const Batch& batch, Total weight) {
    if (CRITERION != ENTROPY) return (Terms)weight * (Terms)weight;
    return SHORT_TOTALS ? __ldg(batch.entropy_terms + weight) : x_log_x(weight);
}

// One side of a cut, or a whole node.
struct Side {
    Total weight;
    Terms sum;  // of weight times target, or of the classes' terms
};

__device__ inline void add_class(const Batch& batch, Side& side, Total weight) {
    side.weight += weight;
    side.sum += class_term(batch, weight);
}

// Neither side is empty.
__device__ inline double score_cut(const Batch& batch, Side left, Side right, Side whole) {
    if (CRITERION == ENTROPY)
        return (left.sum + right.sum) - (class_term(batch, left.weight) + class_term(batch, right.weight));
    const double weights = (Product)left.weight * (Product)right.weight;
    if (CRITERION == GINI)
        return (double)((Product)left.sum * (Product)right.weight + (Product)right.sum * (Product)left.weight) / weights;
    const double d = (Product)left.sum * (Product)whole.weight - (Product)whole.sum * (Product)left.weight;
    return (d * d) / weights;
}

// The fall in weight times impurity, in the units of the real weights and targets.
__device__ inline double gain_of(const Batch& batch, double score, Side node, const Scale& scale) {
    const double weight = node.weight;
#if REGRESSION
    const double step = power_of_two(range_exponent(scale.extremes) - TARGET_BITS);
    const double gain = ((score / weight) * step) * step;
#else
    const double uncut = CRITERION == GINI ? node.sum / weight : node.sum - class_term(batch, node.weight);
    const double gain = BY_MEANS ? (score / weight) * 2 : score > uncut ? score - uncut : 0;
#endif
    return gain * power_of_two(scale.unit_exponent);
}
