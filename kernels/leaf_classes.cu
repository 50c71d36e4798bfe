// The class of each pure leaf, and the class shares of each mixed one.
#include "leaves.cuh"

// Reads    mixed   (n_leaves,) the running total of `is_mixed`
// Writes   shares  (n_mixed, n_classes) weights, which start as zeros
extern "C" __global__ void sum_classes(Batch batch, Leaves leaves, const int* mixed, double* shares) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    constexpr u32 DONE = ~0u;
    u32 waiting = range_of(leaves.ranges[member.leaf]).is_pure() ? DONE : member.row.target;
    for (u32 label; (label = warp_min(waiting)) != DONE;) {
        const u32 weight = member.sum(waiting == label ? (u32)member.row.weight : 0);
        if (member.leads && weight)
            atomicAdd(shares + (i64)(mixed[member.leaf] - 1) * batch.n_classes + label, (double)weight);
        if (waiting == label) waiting = DONE;
    }
}

// Threads  One per leaf.
// Writes   classes       (n_leaves,) a pure leaf's class, or ~(its row in its tree's shares)
//          shares        divided by the leaf's weight
extern "C" __global__ void classify_leaves(
    Leaves leaves, const int* mixed, const int* first_leaves, int* classes, double* shares,
    int n_trees, int n_classes) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    const TargetRange range = range_of(leaves.ranges[leaf]);
    if (range.is_pure()) {
        classes[leaf] = range.low;
        return;
    }
    const int first_leaf = first_leaves[tree_of(first_leaves, n_trees, leaf)];
    const i64 row = mixed[leaf] - 1;
    classes[leaf] = ~(row - (first_leaf ? mixed[first_leaf - 1] : 0));
    for (u32 label = range.low; label <= range.high; ++label) shares[row * n_classes + label] /= leaves.weights[leaf];
}
