// The mean target of each leaf, by fixed-point sums over the leaf's own range.
#include "leaves/leaves.cuh"

// Writes   leaves.weights, and sums (n_leaves,), which start as zeros
extern "C" __global__ void sum_targets(Batch batch, Leaves leaves, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const double share = rescaled(leaves.extremes[member.leaf], target_key(batch, member.row), 0);
    member.add_to(sums + member.leaf, (u64)(member.add_weight(batch, leaves) * share));
}

// Threads  One per leaf.
extern "C" __global__ void average_targets(Leaves leaves, const u64* sums, double* means) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    means[leaf] = unscaled(leaves.extremes[leaf], (double)sums[leaf] / (double)leaves.weights[leaf]);
}
