// What a leaf adds to a prediction. Its vote is a class, or ~(row of its tree's values).

#include "common.cuh"

constexpr int NO_VOTE = MAX_CLASSES;  // for a class that cannot exist, so it adds zeros

// What the leaves' votes refer to: class shares, or means as a single column.
struct LeafValues {
    const double* values;  // (n_value_rows, width)
    const i64* starts;  // (n_trees + 1,) each tree's first row
    int width;
};

// The values of a negative vote.
__device__ inline const double* values_of(const LeafValues& leaves, int tree, int vote) {
    return leaves.values + (leaves.starts[tree] + ~vote) * leaves.width;
}

__device__ inline int first_maximum(const double* shares, int width) {
    int best = 0;
    for (int column = 1; column < width; column++)
        if (shares[column] > shares[best]) best = column;
    return best;
}
