// The weighted median of each leaf, whose rows are in order of target, and the gains that follow.
#include "leaves/leaves.cuh"

// Writes   leaves.weights, and units (n_positions,): each row's weight in its leaf's units
extern "C" __global__ void list_weights(Batch batch, Leaves leaves, u64* units) {
    if (!warp_has_rows(batch)) return;
    const u64 weight = Member(batch, leaves).add_weight(batch, leaves);
    if (thread_in_grid() < batch.n_positions) units[thread_in_grid()] = weight;
}

// Threads  One per leaf.
// Reads    running  the running total of `units`, which may wrap round
extern "C" __global__ void find_leaf_medians(Batch batch, Leaves leaves, const u64* running, double* medians) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    const int start = leaves.starts[leaf];
    const u64 before = start ? running[start - 1] : 0, weight = leaves.weights[leaf];
    const auto reaching = [&](u64 needed) {
        int low = start, high = leaves.starts[leaf + 1] - 1;
        while (low < high) {
            const int middle = low + (high - low) / 2;
            if (running[middle] - before >= needed) high = middle;
            else low = middle + 1;
        }
        return batch.targets[rows_at(batch, leaves.buffers[leaf], low)[0].index];
    };
    medians[leaf] = (reaching((weight + 1) / 2) + reaching(weight / 2 + 1)) * 0.5;
}

// Writes   sums  (n_leaves,), which start as zeros
extern "C" __global__ void sum_leaf_deviations(Batch batch, Leaves leaves, const double* medians, u64* sums) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const double gap = fabs(batch.targets[member.row.index] - medians[member.leaf]);
    const double share = gap * power_of_two(-range_exponent(leaves.extremes[member.leaf]));
    member.add_to(sums + member.leaf, (u64)(member.weight * power_of_two(-unit_exponent(batch, leaves, member.leaf)) * share));
}

// Threads  One per leaf. It takes the split on the leaf's left.
// Reads    deviations  (n_splits,) of each split's node
// Writes   gains       those, less their children's
extern "C" __global__ void subtract_deviations(
    Batch batch, Leaves leaves, const u64* sums, const int* children, const double* deviations, double* gains) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    const int tree = tree_of(batch, leaves.first_leaves, leaf), first_leaf = leaves.first_leaves[tree];
    if (leaf == first_leaf) return;
    const auto deviation = [&](int link) {
        if (link >= 0) return deviations[first_leaf - tree + link];
        const int child = first_leaf + ~link;
        return (sums[child] * power_of_two(unit_exponent(batch, leaves, child))) * power_of_two(range_exponent(leaves.extremes[child]));
    };
    const i64 split = leaf - tree - 1;
    gains[split] = fmax(deviations[split] - (deviation(children[2 * split]) + deviation(children[2 * split + 1])), 0.0);
}
