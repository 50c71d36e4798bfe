// The splits of a forest, as the SHAP kernels keep them.
//
// A link is a split, or ~leaf, both counted through the whole forest. An edge is 2 * split + side,
// or NO_EDGE. Children change places where needed, so that a lone leaf is the first child.

#include "common.cuh"
#include "values.cuh"

constexpr int NO_EDGE = -1;
constexpr u64 MISSING_KEY = ~0ull;
// A split's flags. With the first, NaN's key wraps round to 0 and the others keep their order.
constexpr int MISSING_LEFT = 1, REVERSED = 2, RANKED = 4, FLAG_BITS = 3;

struct alignas(16) Split {
    u64 limit;  // the last key to go left + MISSING_LEFT; left is first unless it is REVERSED
    int feature;
    int height_and_flags;  // the height is 0 if both children are leaves
    int first;
    int second;
    int parent;  // an edge
    int previous;  // 2 * height + side, of the path's last edge on the same column; or NO_EDGE
};

__device__ inline int height_of(const Split& split) { return split.height_and_flags >> FLAG_BITS; }

// What is known of a split only until its chances are filled in.
struct Trace {
    double weight;
    double first_share;
    double second_share;
    double cover;  // z
    int previous;  // an edge
    int n_columns;  // distinct ones, from the root to here
};
