// Scores and gains of cuts. docs/internals/specification.md fixes the order of every operation.
//
// Macros   SHORT_TOTALS  whether a node weighs less than SHORT_SUM: it has one warp and no weights
//          Total         the type of a sum over a node's rows: u64 for large nodes, else that of Sum
//          Terms         what a Side adds up: double for channels, and for class terms that need it, else Total
#include "grow/medians.cuh"

// Most criteria compare the sides' mean targets; these two add a term for each class.
constexpr bool BY_MEANS = SEVERAL || (CRITERION != GINI && CRITERION != ENTROPY);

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

constexpr double LN_2 = 0.6931471805599453;
constexpr double NO_SCORE = -1e300;
constexpr double SCORE_PER_LACK = -0x1p60;  // below any valid score

__device__ inline double warp_best(double score) { return from_ordered_bits(warp_max(ordered_bits(score))); }

// x * log2(x) for x of 0 or from 1 up, by a series, since library logarithms differ in the last bit.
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

__device__ inline double entropy_term(const Batch& batch, Total weight) {
    return SHORT_TOTALS ? __ldg(batch.entropy_terms + weight) : x_log_x(weight);
}

__device__ inline Terms class_term(const Batch& batch, Total weight) {
    if (CRITERION != ENTROPY) return (Terms)weight * (Terms)weight;
    return entropy_term(batch, weight);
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

// For criteria BY_MEANS: above 0 if the left side has the greater mean.
__device__ inline double excess(Side left, Side whole) {
    return (Product)left.sum * (Product)whole.weight - (Product)whole.sum * (Product)left.weight;
}

// Each criterion defines two functions:
//
// score_cut  of two sides, neither of them empty; SCORE_PER_LACK if the criterion forbids the cut
// fall_of    the fall in weight times impurity for the winning score, in the search's weights
#if SEVERAL

// The left side's `sum` adds up a `channel_term` for each channel, from its sums on the left and in all.
__device__ inline double entropy_change(const Batch& batch, Total left, Total whole) {
    return (entropy_term(batch, left) + entropy_term(batch, whole - left)) - entropy_term(batch, whole);
}

__device__ inline double poisson_term(Total sum, Total weight) {
    return weight * x_log_x(((double)sum / (double)weight) * power_of_two(MEAN_BITS));
}

__device__ inline double channel_term(const Batch& batch, Total left, Total whole, Total left_weight, Total weight) {
    if (CRITERION == ENTROPY) return entropy_change(batch, left, whole);
    if (CRITERION != POISSON) {
        const double d = (Product)left * (Product)weight - (Product)whole * (Product)left_weight;
        return d * d;
    }
    if (left == 0 || left == whole) return whole ? NO_SCORE : 0;
    return (poisson_term(left, left_weight) + poisson_term(whole - left, weight - left_weight)) - poisson_term(whole, weight);
}

__device__ inline double score_cut(const Batch& batch, const Scale&, Side left, Side right, Side whole) {
    if (CRITERION == ENTROPY) return left.sum - batch.gain_divisor * entropy_change(batch, left.weight, whole.weight);
    if (CRITERION == POISSON) return fmax(left.sum, SCORE_PER_LACK);
    return left.sum / (double)((Product)left.weight * (Product)right.weight);
}

__device__ inline double fall_of(const Batch& batch, const Scale& scale, double score, Side node) {
    const double step = power_of_two(step_exponent(scale.extremes));
    if (CRITERION == ENTROPY) return fmax(score, 0.0) / batch.gain_divisor;
    if (CRITERION == POISSON) return ((fmax(score, 0.0) * LN_2) * (step * power_of_two(-MEAN_BITS))) / batch.gain_divisor;
    return (((score / (double)node.weight) * step) * step) / batch.gain_divisor;
}

#elif CRITERION == SQUARED_ERROR || CRITERION == TWO_CLASS_GINI || CRITERION == ABSOLUTE_ERROR

__device__ inline double score_cut(const Batch&, const Scale&, Side left, Side right, Side whole) {
    const double weights = (Product)left.weight * (Product)right.weight, d = excess(left, whole);
    return (d * d) / weights;
}

__device__ inline double fall_of(const Batch&, const Scale& scale, double score, Side node) {
#if CRITERION == ABSOLUTE_ERROR
    return scale.deviation;  // leaves/medians.cu subtracts the children's
#elif REGRESSION
    const double step = power_of_two(range_exponent(scale.extremes) - TARGET_BITS);
    return ((score / (double)node.weight) * step) * step;
#else
    return (score / (double)node.weight) * 2;
#endif
}

#elif CRITERION == GINI

__device__ inline double score_cut(const Batch&, const Scale&, Side left, Side right, Side) {
    const double weights = (Product)left.weight * (Product)right.weight;
    return (double)((Product)left.sum * (Product)right.weight + (Product)right.sum * (Product)left.weight) / weights;
}

__device__ inline double fall_of(const Batch&, const Scale&, double score, Side node) {
    const double uncut = node.sum / (double)node.weight;
    return score > uncut ? score - uncut : 0;
}

#elif CRITERION == ENTROPY || CRITERION == TWO_CLASS_ENTROPY

__device__ inline double class_terms(const Batch& batch, Side side) {
    return BY_MEANS ? entropy_term(batch, side.weight - side.sum) + entropy_term(batch, side.sum) : side.sum;
}

__device__ inline double score_cut(const Batch& batch, const Scale&, Side left, Side right, Side) {
    return (class_terms(batch, left) + class_terms(batch, right)) -
           (entropy_term(batch, left.weight) + entropy_term(batch, right.weight));
}

__device__ inline double fall_of(const Batch& batch, const Scale&, double score, Side node) {
    const double uncut = class_terms(batch, node) - entropy_term(batch, node.weight);
    return score > uncut ? score - uncut : 0;
}

#elif CRITERION == POISSON

// The node's least target in the units of a mean. Rescaling took it away.
__device__ inline double full_offset(const Scale& scale) {
    const double low = from_ordered_bits(low_of(scale.extremes));
    return (low * power_of_two(TARGET_BITS - range_exponent(scale.extremes))) * power_of_two(MEAN_BITS);
}

__device__ inline double mean_of(const Scale& scale, Side side) {
    const double least = from_ordered_bits(low_of(scale.extremes)) > 0;
    const double offset = fmin(fmax(full_offset(scale), least), power_of_two(OFFSET_BITS));
    return ((double)side.sum / (double)side.weight) * power_of_two(MEAN_BITS) + offset;
}

__device__ inline double score_cut(const Batch&, const Scale& scale, Side left, Side right, Side) {
    const double left_mean = mean_of(scale, left), right_mean = mean_of(scale, right);
    if (left_mean == 0 || right_mean == 0) return SCORE_PER_LACK;
    return left.weight * x_log_x(left_mean) + right.weight * x_log_x(right_mean);
}

__device__ inline double fall_of(const Batch&, const Scale& scale, double score, Side node) {
    const double fall = fmax(score - node.weight * x_log_x(mean_of(scale, node)), 0.0);
    const double share = power_of_two(OFFSET_BITS) / fmax(full_offset(scale), power_of_two(OFFSET_BITS));
    return ((fall * LN_2) * share) * power_of_two(range_exponent(scale.extremes) - TARGET_BITS - MEAN_BITS);
}

#endif

// That fall in the units of the real weights.
__device__ inline double gain_of(const Batch& batch, double score, Side node, const Scale& scale) {
    return fall_of(batch, scale, score, node) * power_of_two(scale.unit_exponent);
}

// Whether pruning would remove the split, so that the node may as well be a leaf now.
__device__ inline bool gains_little(const Batch& batch, const Node& node, double score, Side whole, const Scale& scale) {
    return MIN_GAINS && gain_of(batch, score, whole, scale) < batch.min_gains[node.tree];
}

// Whether a cut's means run against the monotonic constraint on its column.
__device__ inline bool goes_against(const Batch& batch, u32 feature, Side left, Side whole) {
    return batch.directions[feature] * excess(left, whole) > 0;
}
