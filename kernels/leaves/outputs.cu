// The table of leaf values for several outputs. Each output is averaged as in means.cu or classes.cu.
//
// Threads  One per position, or in the last kernel one per value.
// Sums     (n_leaves, width) start as zeros, and end as the bits of the float64 values.
#include "leaves/leaves.cuh"

// Writes   ranges  (n_leaves, n_outputs), which start as zeros
extern "C" __global__ void measure_outputs(Batch batch, Leaves leaves, Extremes* ranges) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    for (int output = 0; output < batch.n_outputs; ++output) {
        const TargetKey key = ordered_bits(batch.targets[(i64)member.row.index * batch.n_outputs + output]);
        const Extremes part = {member.greatest(~key), member.greatest(key)};
        if (member.leads) widen_atomically(ranges[(i64)member.leaf * batch.n_outputs + output], part);
    }
}

// Writes   leaves.weights, and sums
extern "C" __global__ void sum_outputs(Batch batch, Leaves leaves, const Extremes* ranges, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const double units = member.add_weight(batch, leaves);
    for (int output = 0; output < batch.n_outputs; ++output) {
        const i64 cell = (i64)member.leaf * batch.n_outputs + output;
        const TargetKey key = ordered_bits(batch.targets[(i64)member.row.index * batch.n_outputs + output]);
        member.add_to(sums + cell, (u64)(units * rescaled(ranges[cell], key, 0)));
    }
}

// Reads    starts  (n_outputs + 1,) as `Trees.output_starts`
// Writes   leaves.weights, and sums
extern "C" __global__ void sum_output_classes(Batch batch, Leaves leaves, const i64* starts, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const u64 weight = member.add_weight(batch, leaves);
    for (int output = 0; output < batch.n_outputs; ++output) {
        const u32 label = batch.labels[(i64)member.row.index * batch.n_outputs + output];
        member.add_to_class(sums + member.leaf * starts[batch.n_outputs] + starts[output], label, weight);
    }
}

// Reads    ranges  null for classes
extern "C" __global__ void average_outputs(Leaves leaves, const Extremes* ranges, u64* sums, int width) {
    const i64 cell = thread_in_grid(), leaf = cell / width;
    if (leaf >= leaves.n_leaves) return;
    const double share = (double)sums[cell] / (double)leaves.weights[leaf];
    sums[cell] = __double_as_longlong(ranges ? unscaled(ranges[cell], share) : share);
}
