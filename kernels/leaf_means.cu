// The mean target of each leaf, by fixed-point sums over the leaf's own range.
#include "leaves.cuh"

__device__ inline FixedPoint leaf_scale(const Leaves& leaves, int leaf) {
    const int weight_bits = 32 - __clz((int)leaves.weights[leaf]);
    return FixedPoint(range_of(leaves.ranges[leaf]), LEAF_SUM_BITS - weight_bits);
}

// Writes   sums  (n_leaves,), which start as zeros
extern "C" __global__ void sum_targets(Batch batch, Leaves leaves, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const u64 steps = leaf_scale(leaves, member.leaf).steps(target_key(batch, member.row));
    const u64 sum = member.sum(member.row.weight * steps);
    if (member.leads && sum) atomicAdd(sums + member.leaf, sum);
}

// Threads  One per leaf.
extern "C" __global__ void average_targets(Leaves leaves, const u64* sums, double* means) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    const FixedPoint scale = leaf_scale(leaves, leaf);
    means[leaf] = scale.low + ((double)sums[leaf] / leaves.weights[leaf]) * scale.step();
}
