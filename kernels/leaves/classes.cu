// The class of each pure leaf, and the class shares of each mixed one.
#include "leaves/leaves.cuh"

// Threads  One per leaf, and one more.
// Writes   is_mixed  (n_leaves + 1,) a zero, and then each leaf's flag
extern "C" __global__ void find_mixed_leaves(Leaves leaves, int* is_mixed) {
    const i64 place = thread_in_grid();
    if (place <= leaves.n_leaves) is_mixed[place] = place && !is_pure(leaves.extremes[place - 1]);
}

// Reads    mixed  (n_leaves + 1,) the running total of `is_mixed`: the mixed leaves before each
// Writes   leaves.weights, and sums (n_mixed, n_classes), which start as zeros
extern "C" __global__ void sum_leaf_classes(Batch batch, Leaves leaves, const int* mixed, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const u64 weight = member.add_weight(batch, leaves);
    const i64 first = (i64)mixed[member.leaf] * batch.n_classes;
    member.add_to_class(sums + first, is_pure(leaves.extremes[member.leaf]) ? NO_LABEL : member.row.target, weight);
}

// Threads  One per leaf.
// Writes   classes  (n_leaves,) a pure leaf's class, or ~(its row in its tree's shares)
//          sums     each replaced by the bits of its float64 share; zeros are the same in both
extern "C" __global__ void classify_leaves(Batch batch, Leaves leaves, const int* mixed, int* classes, u64* sums) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    const Extremes extremes = leaves.extremes[leaf];
    if (is_pure(extremes)) {
        classes[leaf] = extremes.high;
        return;
    }
    const int first_leaf = leaves.first_leaves[tree_of(batch, leaves.first_leaves, leaf)];
    const i64 row = mixed[leaf];
    classes[leaf] = ~(row - mixed[first_leaf]);
    for (u32 label = low_of(extremes); label <= extremes.high; ++label) {
        u64& sum = sums[row * batch.n_classes + label];
        sum = __double_as_longlong((double)sum / (double)leaves.weights[leaf]);
    }
}
